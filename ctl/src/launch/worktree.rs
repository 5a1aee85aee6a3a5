//! A linked work tree is served under the approval of the project that it belongs to.

use std::path::Path;

use anyhow::{Result, ensure};
use wire::enrolment::read_policy;
use wire::{Enrolment, Places, ProjectId, git, owned};

use crate::enrol::Candidate;

/// Enrols `root` if it is such a work tree, and follows its parent when both have moved on to a new policy.
pub fn enrol_if_linked(places: &Places, root: &Path) -> Result<()> {
    let is_settled = |own: Enrolment| own.parent.is_none() || read_policy(&own.brief).is_ok_and(|it| it == own.policy);
    if Enrolment::load(places, root)?.is_some_and(is_settled) {
        return Ok(());
    }
    let Some(parent) = parent(places, root) else { return Ok(()) };
    let own_brief = parent.brief.strip_prefix(&parent.root).map(|inside| root.join(inside));
    let brief = own_brief.ok().filter(|path| path.exists()).unwrap_or_else(|| parent.brief.clone());
    let differs = |what| {
        let parent = parent.root.display();
        format!(
            "this work tree's {what} differs from the one approved for {parent}; review it with `agentteams-ctl init`"
        )
    };
    ensure!(read_policy(&brief)? == parent.policy, differs("policy"));
    if let Some(confined) = &parent.confined {
        owned::write_json(&places.confined(&ProjectId::of(root)), confined)?;
    }
    let mut candidate = Candidate::new(places, root, &brief)?;
    let own = &mut candidate.enrolment;
    ensure!(own.policy == parent.policy && own.confined == parent.confined, differs("policy"));
    ensure!(own.pins.iter().all(|(name, hash)| parent.pins.get(name) == Some(hash)), differs("server"));
    (own.path, own.parent) = (parent.path, Some(parent.root.clone()));
    candidate.commit(places)?;
    crate::bus::reload(places, root);
    eprintln!("Enrolled this work tree with the policy of {}, its own ledger and no grants.", parent.root.display());
    Ok(())
}

/// Any folder can claim to be a work tree, so the repository must know it as one.
fn parent(places: &Places, root: &Path) -> Option<Enrolment> {
    let own = git::directory(root).filter(|own| git::linked_root(own).as_deref() == Some(root))?;
    let shared = own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?;
    Enrolment::all(places).into_iter().find(|other| {
        let is_top = other.parent.is_none() && other.root.join(".git").exists();
        is_top && other.git_dir.as_deref().is_some_and(|it| git::common_directory(it) == shared)
    })
}
