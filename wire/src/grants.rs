//! A project's grants as the runner and `agentteams-ctl` both judge them: from the operator's files and the ledger.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use jiff::Timestamp;
use policy::grant::{self, Facts, Verified};
use policy::{Brief, Refusal, refusal, text};
use serde_json::Value;

use crate::ledger::{Row, action};
use crate::status::GrantStatus;
use crate::{Enrolment, Places, ProjectId, owned};

pub struct GrantFiles {
    pub records: Vec<Value>,
    pub revoked: BTreeSet<String>,
    /// PEM text by key id.
    pub keys: BTreeMap<String, Result<String, Refusal>>,
}

impl GrantFiles {
    /// `about_to_read` hears of every path that the result depends on, before it is read.
    pub fn read(places: &Places, project: &ProjectId, mut about_to_read: impl FnMut(PathBuf)) -> Result<Self, Refusal> {
        let (file, revoked, mut keys) = (places.grants(project), places.revoked(project), BTreeMap::new());
        [file.with_file_name(""), file.clone(), revoked.clone()].into_iter().for_each(&mut about_to_read);
        let records: Vec<Value> = owned::read_json(&file)?.unwrap_or_default();
        for id in records.iter().filter_map(|record| record["key_id"].as_str()).filter(|id| !id.contains(['/', '\0'])) {
            let path = places.verify_key(id);
            [places.verify_keys(), path.clone()].into_iter().for_each(&mut about_to_read);
            let pem = owned::read(&path)
                .and_then(|pem| pem.ok_or_else(|| refusal!("its verify key {} is missing", path.display())));
            keys.insert(id.into(), pem.map(|pem| String::from_utf8_lossy(&pem).into()));
        }
        Ok(Self { records, revoked: owned::read_json(&revoked)?.unwrap_or_default(), keys })
    }

    pub fn judge(&self, enrolment: &Enrolment, brief: &Brief, history: &History, now: Timestamp) -> Vec<Judged> {
        let facts = Facts {
            brief,
            project: &enrolment.id().to_string(),
            keys: &|id| self.keys.get(id).cloned().unwrap_or_else(|| Err(refusal!("it names no verify key"))),
            pinned: &enrolment.pins.values().copied().collect(),
            adopted: &enrolment.adopted_grants,
            revoked: &|id| history.revoked.contains(id) || self.revoked.contains(id),
            recovered: history.recovered,
            now,
        };
        let verdicts = grant::judge(&self.records, &facts);
        self.records.iter().cloned().zip(verdicts).map(|(record, verdict)| Judged { record, verdict }).collect()
    }
}

/// What the ledger says of grants.
#[derive(Default)]
pub struct History {
    /// The agent of each grant, by its id.
    pub issued: HashMap<String, Option<String>>,
    pub revoked: HashSet<String>,
    /// The last `direct-grants-loaded` row's ids and problems.
    pub loaded: (Vec<String>, Vec<String>),
    spent: HashMap<String, u32>,
    recovered: Option<Timestamp>,
}

impl History {
    /// The actions that can void a grant.
    pub const ACTIONS: [&str; 3] = [action::APPLY_DIRECT, action::REVOKE_GRANT, action::RECOVER];

    pub fn apply(&mut self, row: &Row) {
        let grant = || row.grant.clone().unwrap_or_default();
        match row.action.as_str() {
            action::APPLY_DIRECT => *self.spent.entry(grant()).or_default() += 1,
            action::ISSUE_GRANT => drop(self.issued.insert(grant(), row.agent.clone())),
            action::REVOKE_GRANT => drop(self.revoked.insert(grant())),
            action::DIRECT_GRANTS_LOADED => {
                self.loaded = (row.active.clone().unwrap_or_default(), row.problems.clone().unwrap_or_default())
            }
            action::RECOVER => self.recovered = row.instant(),
            _ => {}
        }
    }

    fn spent(&self, grant_id: &str) -> u32 {
        self.spent.get(grant_id).copied().unwrap_or(0)
    }
}

/// A record of the grants file with its verdict.
pub struct Judged {
    pub record: Value,
    pub verdict: Result<Verified, Refusal>,
}

impl Judged {
    /// A text field, as far as a record that may be anything has it.
    pub fn field(&self, key: &str) -> String {
        text::shorten(self.record[key].as_str().unwrap_or("?"), 200).into()
    }

    /// The grant's id, if one more write may land under it.
    pub fn in_force(&self, history: &History, now: Timestamp) -> Result<&str, Refusal> {
        let grant = self.verdict.as_ref().map_err(Refusal::clone)?;
        let id = grant.terms().grant_id.as_str();
        grant.admits(history.spent(id), now).map(|()| id)
    }

    pub fn status(&self, history: &History, now: Timestamp) -> GrantStatus {
        let (grant_id, reason) = (self.field("grant_id"), self.in_force(history, now).err().map(|why| why.0));
        let max_writes = self.record["max_writes"].as_u64().and_then(|it| u32::try_from(it).ok()).unwrap_or(0);
        let writes_left = max_writes.saturating_sub(history.spent(&grant_id));
        let (agent, expires) = (self.field("agent"), self.field("expires"));
        GrantStatus { grant_id, agent, active: reason.is_none(), reason, max_writes, writes_left, expires }
    }
}
