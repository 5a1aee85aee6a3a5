//! Takes over what the Python runner left: its ledger and its grants.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use policy::{Sha256, grant, text};
use serde_json::Value;
use wire::ledger::{Files, Tip};
use wire::{Enrolment, LedgerKey, Places, ProjectId, owned, places};

/// Starts a newly enrolled project's ledger, as a copy of the one in the project if there is one. Gives notes.
pub fn ledger(places: &Places, key: &LedgerKey, root: &Path) -> Result<Vec<String>> {
    let (ours, theirs) =
        (Files::in_directory(&places.state(&ProjectId::of(root))), Files::in_directory(&root.join(".agentteams")));
    // The rows are written first, so an empty file alone is a start that was interrupted.
    if ours.head.exists()
        || ours
            .rows
            .metadata()
            .is_ok_and(|rows| rows.len() > 0 && fs::read(&theirs.rows).ok() != fs::read(&ours.rows).ok())
    {
        return Ok(vec!["The project's earlier ledger goes on.".into()]);
    }
    if !theirs.head.exists() && theirs.rows.metadata().ok().is_none_or(|rows| rows.len() == 0) {
        return Ok(ours.create(key, b"", Tip::default()).map(|()| Vec::new())?);
    }
    let lock = File::open(root.join(places::RUNNER_LOCK));
    if lock.as_ref().is_ok_and(|lock| lock.try_lock().is_err()) {
        bail!("another runner is serving this project and writing its ledger; stop it, then run this again");
    }
    let unfit = |problem: &dyn std::fmt::Display| {
        anyhow!(
            "the ledger in .agentteams/ does not verify: {problem}. To continue it, put the key that signed it in {}; \
             to start a new one, move its two files elsewhere",
            places.ledger_key().display()
        )
    };
    let mut rows = Vec::new();
    let walk = theirs
        .snapshot(key)
        .and_then(|it| it.walk(key, |_, line| rows.extend(line.iter().chain(b"\n"))))
        .map_err(|it| unfit(&it))?;
    if let Some(problem) = &walk.tampering {
        return Err(unfit(problem));
    }
    ours.create(key, &rows[..walk.length as usize], walk.tip)?;
    let mut notes =
        vec![format!("Adopted the ledger in .agentteams/ ({} rows). Its nonces no longer hold.", walk.tip.count)];
    notes.extend(walk.torn.map(|problem| format!("Left behind what a crash tore: {problem}.")));
    let waiting =
        fs::read_dir(root.join(".agentteams/staged")).into_iter().flatten().flatten().map(|entry| entry.path());
    let waiting = waiting.filter(|path| path.extension().is_some_and(|end| end == "json"));
    notes.extend(waiting.map(|path| format!("Still waiting, and not carried over: {}", path.display())));
    Ok(notes)
}

/// Lists in `enrolment` the grants whose id names no project, and describes each for the operator.
pub fn grants(places: &Places, enrolment: &mut Enrolment) -> Result<Vec<String>> {
    let records: Vec<Value> = owned::read_json(&places.grants(&enrolment.id()))?.unwrap_or_default();
    let projects: Vec<_> = Enrolment::all(places).iter().chain([&*enrolment]).map(Enrolment::id).collect();
    let mut described = Vec::new();
    for (terms, _) in records.iter().filter_map(|record| grant::parse(record).ok()) {
        let hash = Sha256::of(terms.payload());
        if !projects.iter().any(|project| grant::id_belongs_to(&terms.grant_id, project.as_str()))
            && enrolment.adopted_grants.insert(terms.grant_id.clone(), hash) != Some(hash)
        {
            let (scopes, grant::Terms { grant_id, agent, max_writes, expires, .. }) =
                (text::list(&terms.write_scopes), terms);
            described.push(format!(
                "Grant {grant_id} lets {agent} make {max_writes} writes to {scopes} without approval, until {expires}."
            ));
        }
    }
    Ok(described)
}
