//! A grant names the pinned server's hash, so an upgrade voids it. This offers to sign what is left of it again.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use wire::diff::{Line, Style};
use wire::{Enrolment, Places};

use super::{Issuer, Standing, server_pin, statuses};
use crate::context::Context;
use crate::enrol::Candidate;
use crate::signing::Signer;

pub struct Renewal {
    grant_ids: BTreeSet<String>,
    signer: Option<Signer>,
}

impl Renewal {
    /// Call it before the candidate is in force, so that only a grant that holds is ever signed again, and so that
    /// a mistyped passphrase costs no grant.
    pub fn prepare(places: &Places, candidate: &Candidate, key: Option<&Path>) -> Result<Self> {
        let grant_ids = outdated(places, candidate).unwrap_or_default();
        let signer = key.filter(|_| !grant_ids.is_empty()).map(|key| Signer::load(places, Some(key))).transpose()?;
        Ok(Self { grant_ids, signer })
    }

    /// Offers each grant again, with the same expiry and the writes that are left.
    pub fn offer(self, places: &Places, enrolment: &Enrolment, yes: bool, context: &Context) -> Result<()> {
        if self.grant_ids.is_empty() {
            return Ok(());
        }
        let signer = self.signer.map_or_else(|| Signer::load(places, None), Ok)?;
        let issuer = Issuer { places, enrolment, signer, yes, context };
        let note = |words: String| context.tell(&[Line::new(Style::Note, words)]);
        // Counted only now, when the runner has seen that the old grants are void.
        let old = statuses(places, enrolment)?.into_iter();
        for grant in old.filter(|it| it.writes_left > 0 && self.grant_ids.contains(&it.grant_id)) {
            let (agent, expires) = (&grant.agent, grant.expires.parse()?);
            note(format!("The new server voids {agent}'s grant. It can be signed again."))?;
            if let Err(fault) = issuer.issue(agent.parse()?, grant.writes_left, |_| expires) {
                note(format!("{agent}'s writes are staged from now on: {fault:#}"))?;
            }
        }
        Ok(())
    }
}

/// The grants that hold now and that nothing but the new server would void. None is carried over to wider scopes.
fn outdated(places: &Places, candidate: &Candidate) -> Option<BTreeSet<String>> {
    let new = &candidate.enrolment;
    let old = candidate.old.as_ref().filter(|old| server_pin(old) != server_pin(new))?;
    let standing = Standing::read(places, old).ok()?;
    let valid = |enrolment: &Enrolment| {
        let judged = standing.judge(places, enrolment).ok()?;
        let valid = judged.into_iter().filter_map(|grant| grant.verdict.ok());
        Some(valid.map(|grant| grant.terms().grant_id.clone()).collect::<BTreeSet<_>>())
    };
    let with_old_server = Enrolment { pins: old.pins.clone(), ..new.clone() };
    Some(&(&valid(old)? & &valid(&with_old_server)?) - &valid(new)?)
}
