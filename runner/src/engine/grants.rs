//! Keeps the ledger in step with the operator's files, and decides which writes are direct.

use jiff::Timestamp;
use policy::brief::Approval;
use policy::grant::Verified;
use policy::{Refusal, Sha256, json, refusal};
use wire::grants::Judged;
use wire::ledger::{Row, action};

use super::dispatch::Sender;
use super::door::Draft;
use super::{Engine, Turn};
use crate::project::Approved;

impl Engine {
    /// Verifies the grants, and records what the operator has approved, issued or revoked since the last time.
    pub fn adopt(&mut self, approved: &Approved) {
        let (enrolment, known, mut rows) = (&approved.enrolment, &self.state.grants, Vec::new());
        let hash =
            Some(Sha256::of(json::compact(&json::value((&enrolment.policy, &enrolment.confined, &enrolment.pins)))));
        if hash != self.state.approved {
            rows.push(Row { approved: hash, ..Row::new(action::APPROVE_POLICY) });
        }
        let revoked = approved.grants.iter().flat_map(|files| &files.revoked).filter(|id| !known.revoked.contains(*id));
        rows.extend(revoked.map(|id| Row {
            grant: Some(id.clone()),
            agent: known.issued.get(id).cloned().flatten(),
            ..Row::new(action::REVOKE_GRANT)
        }));
        self.grants = match &approved.grants {
            Ok(files) => files.judge(enrolment, approved.policy.brief(), known, Timestamp::now()),
            Err(fault) => vec![Judged { record: serde_json::Value::Null, verdict: Err(fault.clone()) }],
        };
        let (mut active, mut problems) = (Vec::new(), Vec::new());
        for grant in &self.grants {
            match grant.verdict.as_ref().map(Verified::terms) {
                Err(fault) => problems.push(format!("{}: {fault}", grant.field("agent"))),
                Ok(terms) => {
                    active.push(terms.grant_id.clone());
                    rows.extend((!known.issued.contains_key(&terms.grant_id)).then(|| Row {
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

    /// The id of the grant under which these drafts land, or why they are staged. `None` if nobody expects a grant.
    pub(super) fn direct(&self, turn: &Turn<'_>, sender: &Sender, drafts: &[Draft]) -> Option<Result<String, Refusal>> {
        let agent = sender.agent.as_str();
        let Some(grant) = self.grants.iter().find(|grant| grant.record["agent"] == agent || grant.record.is_null())
        else {
            let wanted = turn.approved.ok()?.policy.brief().mcp_grants.get(agent)?.approval == Approval::Direct;
            return wanted.then(|| Err(refusal!("{agent} has no grant: none was issued, or it was revoked")));
        };
        Some(match (grant.in_force(&self.state.grants, turn.now), drafts) {
            (Err(why), _) => Err(refusal!("{agent}'s grant is not in force: {why}")),
            (
                Ok(id),
                [Draft { after: Some(_), row: Row { executable: None, mode: None, moved_from: None, .. }, .. }],
            ) => Ok(id.into()),
            _ => Err(refusal!("deletes, moves and changes of mode are always staged")),
        })
    }
}
