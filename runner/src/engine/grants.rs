//! Keeps the ledger in step with the operator's files, and decides which writes are direct.

use jiff::Timestamp;
use policy::brief::Approval;
use policy::grant::{self, Facts, Verified};
use policy::{Refusal, Sha256, json, refusal};
use serde_json::Value;
use wire::ledger::{Row, action};
use wire::status::GrantStatus;

use super::dispatch::Sender;
use super::door::Draft;
use super::{Engine, Turn};
use crate::project::Approved;

fn field(record: &Value, key: &str) -> String {
    policy::text::shorten(record[key].as_str().unwrap_or("?"), 80).into()
}

impl Engine {
    /// Verifies the grants, and records what the operator has approved, issued or revoked since the last time.
    pub fn adopt(&mut self, approved: &Approved) {
        let (enrolment, known, mut rows) = (&approved.enrolment, &self.state.grants, Vec::new());
        let hash = Some(Sha256::of(json::compact(&json::value((&enrolment.policy, &enrolment.confined, &enrolment.pins)))));
        if hash != self.state.approved {
            rows.push(Row { approved: hash, ..Row::new(action::APPROVE_POLICY) });
        }
        let revoked = approved.grants.iter().flat_map(|files| &files.revoked).filter(|id| !known.revoked.contains(*id));
        rows.extend(revoked.map(|id| Row { grant: Some(id.clone()), ..Row::new(action::REVOKE_GRANT) }));
        self.grants = match &approved.grants {
            Err(fault) => vec![(Value::Null, Err(fault.clone()))],
            Ok(files) => {
                let facts = Facts {
                    brief: approved.policy.brief(),
                    project: &enrolment.id().to_string(),
                    keys: &|id| files.keys.get(id).cloned().unwrap_or_else(|| Err(refusal!("it names no verify key"))),
                    pinned: &enrolment.pins.values().copied().collect(),
                    adopted: &enrolment.adopted_grants,
                    revoked: &|id| known.revoked.contains(id) || files.revoked.contains(id),
                    recovered: self.state.recovered,
                    now: Timestamp::now(),
                };
                files.records.iter().cloned().zip(grant::judge(&files.records, &facts)).collect()
            }
        };
        let (mut active, mut problems) = (Vec::new(), Vec::new());
        for (record, verdict) in &self.grants {
            match verdict.as_ref().map(Verified::terms) {
                Err(fault) => problems.push(format!("{}: {fault}", field(record, "agent"))),
                Ok(terms) => {
                    active.push(terms.grant_id.clone());
                    rows.extend((!known.issued.contains(&terms.grant_id)).then(|| Row {
                        agent: Some(terms.agent.to_string()),
                        grant: Some(terms.grant_id.clone()),
                        count: Some(terms.max_writes.into()),
                        expires: Some(terms.expires.clone()),
                        ..Row::new(action::ISSUE_GRANT)
                    }));
                }
            }
        }
        if (&active, &problems) != (&known.loaded.0, &known.loaded.1) {
            rows.push(Row { active: Some(active), problems: Some(problems), ..Row::new(action::DIRECT_GRANTS_LOADED) });
        }
        self.record(None, rows);
    }

    fn spent(&self, grant_id: &str) -> u32 {
        self.state.grants.spent.get(grant_id).copied().unwrap_or(0)
    }

    fn in_force<'a>(&self, verdict: &'a Result<Verified, Refusal>, now: Timestamp) -> Result<&'a str, Refusal> {
        let grant = verdict.as_ref().map_err(Refusal::clone)?;
        grant.admits(self.spent(&grant.terms().grant_id), now).map(|()| grant.terms().grant_id.as_str())
    }

    /// The id of the grant under which these drafts land, or why they are staged. `None` if nobody expects a grant.
    pub(super) fn direct(&self, turn: &Turn<'_>, sender: &Sender, drafts: &[Draft]) -> Option<Result<String, Refusal>> {
        let agent = sender.agent.as_str();
        let Some((_, verdict)) = self.grants.iter().find(|(record, _)| record["agent"] == agent || record.is_null()) else {
            let wanted = turn.approved.ok()?.policy.brief().mcp_grants.get(agent)?.approval == Approval::Direct;
            return wanted.then(|| Err(refusal!("{agent} has no grant: none was issued, or it was revoked")));
        };
        Some(match (self.in_force(verdict, turn.now), drafts) {
            (Err(why), _) => Err(refusal!("{agent}'s grant is not in force: {why}")),
            (Ok(id), [Draft { after: Some(_), row: Row { executable: None, mode: None, moved_from: None, .. }, .. }]) => Ok(id.into()),
            _ => Err(refusal!("deletes, moves and changes of mode are always staged")),
        })
    }

    pub(super) fn grant_statuses(&self, now: Timestamp) -> Vec<GrantStatus> {
        let status = |(record, verdict): &(Value, _)| {
            let (grant_id, reason) = (field(record, "grant_id"), self.in_force(verdict, now).err().map(|why| why.0));
            let max_writes = record["max_writes"].as_u64().and_then(|it| u32::try_from(it).ok()).unwrap_or(0);
            let writes_left = max_writes.saturating_sub(self.spent(&grant_id));
            let (agent, expires) = (field(record, "agent"), field(record, "expires"));
            GrantStatus { grant_id, agent, active: reason.is_none(), reason, max_writes, writes_left, expires }
        };
        self.grants.iter().map(status).collect()
    }
}
