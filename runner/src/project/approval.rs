//! What the operator has approved for a project, read again whenever one of the files behind it changes.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::{Policy, Refusal, Sha256, refusal, refuse};
use rustix::fs::{Mode, OFlags};
use wire::grants::GrantFiles;
use wire::places::{BIN, MCP_SERVER};
use wire::{Enrolment, Places};

use super::folders;
use crate::storage::{Stamp, Tree};

pub struct Approved {
    pub enrolment: Enrolment,
    pub policy: Arc<Policy>,
    pub grants: Result<GrantFiles, Refusal>,
}

impl Approved {
    /// The checked-out branch, `HEAD` if there is none, or `None` without git.
    pub fn branch(&self) -> Option<String> {
        let head = self.enrolment.git_dir.clone().unwrap_or_else(|| self.enrolment.root.join(".git")).join("HEAD");
        let file = rustix::fs::open(head, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let mut text = String::with_capacity(256);
        File::from(file).take(1024).read_to_string(&mut text).ok()?;
        Some(text.trim_end().strip_prefix("ref: refs/heads/").unwrap_or("HEAD").to_owned())
    }
}

pub struct Approval {
    /// Each was stamped before it was read, so no change can fall between.
    sources: Sources,
    /// The enrolment, if it loads, even when its policy does not.
    pub enrolment: Option<Enrolment>,
    pub approved: Result<Approved, Refusal>,
    /// Why the project is paused although `approved` loaded.
    drift: Option<Refusal>,
}

#[derive(Default)]
struct Sources {
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    unsure: bool,
}

impl Sources {
    fn add(&mut self, path: PathBuf) -> &Path {
        let stamp = Stamp::at(&path);
        self.unsure |= stamp.is_some_and(|stamp| stamp.is_fresh());
        &self.stamps.push_mut((path, stamp)).0
    }
}

impl Approval {
    pub fn load(places: &Places, file: &Path) -> Self {
        let mut sources = Sources::default();
        sources.add(places.enrolments());
        let enrolment = Enrolment::load_file(places, sources.add(file.into()))
            .and_then(|found| found.ok_or_else(|| refusal!("the project is not enrolled; run `agentteams-ctl init`")));
        let approve = |enrolment: Enrolment| {
            let policy =
                enrolment.approved(places).map_err(|fault| refusal!("{fault}; then run `agentteams-ctl reload`"))?;
            let grants = GrantFiles::read(places, &enrolment.id(), |path| _ = sources.add(path));
            Ok(Approved { grants, policy: policy.into(), enrolment })
        };
        let approved = enrolment.clone().and_then(approve);
        let drift =
            approved.as_ref().ok().and_then(|approved| compare(places, &approved.enrolment, &mut sources).err());
        Self { sources, enrolment: enrolment.ok(), approved, drift }
    }

    /// Costs one `stat` for each file.
    pub fn is_current(&self) -> bool {
        !self.sources.unsure && self.sources.stamps.iter().all(|(path, stamp)| Stamp::at(path) == *stamp)
    }

    pub fn in_force(&self) -> Result<&Approved, &Refusal> {
        self.drift.as_ref().map_or(self.approved.as_ref(), Err)
    }
}

fn compare(places: &Places, enrolment: &Enrolment, sources: &mut Sources) -> Result<(), Refusal> {
    let restored = restore_servers(places, enrolment);
    sources.add(enrolment.brief.clone());
    sources.add(places.confined(&enrolment.id()));
    for server in fs::read_dir(sources.add(enrolment.root.join(BIN))).into_iter().flatten().flatten() {
        sources.add(server.path());
    }
    enrolment.check_unchanged(places)?;
    enrolment.check_out_of_reach(places)?;
    sources.unsure |= restored.is_err();
    restored
}

/// Brings the pinned servers back after `git clean`.
fn restore_servers(places: &Places, enrolment: &Enrolment) -> Result<(), Refusal> {
    let missing = |path: PathBuf| path.symlink_metadata().is_err();
    if !missing(enrolment.root.join(MCP_SERVER)) {
        return Ok(());
    }
    let tree = Tree::open(&enrolment.root)?;
    for (name, hash) in enrolment.pins.iter().filter(|(name, _)| missing(enrolment.root.join(BIN).join(name))) {
        let copy = fs::read(places.pinned_copy(&enrolment.id(), hash)).ok().filter(|bytes| Sha256::of(bytes) == *hash);
        let Some(bytes) = copy else { refuse!("{BIN}/{name} and its copy are missing; run `agentteams-ctl init`") };
        let install = || {
            folders::put(tree.make_directory(BIN, 0o700)?, name, &bytes)?.set_permissions(Permissions::from_mode(0o755))
        };
        install().map_err(|error| refusal!("{BIN}/{name} cannot be restored: {error}; run `agentteams-ctl init`"))?;
    }
    Ok(())
}
