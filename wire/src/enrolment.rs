//! What the operator has approved for one project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use policy::{Brief, Policy, Refusal, Sha256, json, limits, refusal, refuse};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::places::BIN;
use crate::{Places, ProjectId, owned, pins};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub version: u32,
    pub root: PathBuf,
    /// For a linked work tree this is its own directory inside the main repository's.
    pub git_dir: Option<PathBuf>,
    pub brief: PathBuf,
    /// The brief's policy keys.
    pub policy: Value,
    /// The operator's `confined/ID.json`.
    pub confined: Option<Value>,
    /// The files in `.agentteams/bin/`.
    pub pins: BTreeMap<String, Sha256>,
    /// The operator's PATH, on which programs are found.
    pub path: String,
    /// Grants whose id does not name this project, by the hash of what they sign.
    pub adopted_grants: BTreeMap<String, Sha256>,
    /// The project whose approval a linked work tree was enrolled under.
    pub parent: Option<PathBuf>,
}

impl Enrolment {
    pub const VERSION: u32 = 1;

    pub fn id(&self) -> ProjectId {
        ProjectId::of(&self.root)
    }

    /// The enrolment of the project at the real path `root`, if it has one.
    pub fn load(places: &Places, root: &Path) -> Result<Option<Self>, Refusal> {
        Self::load_file(places, &places.enrolment(&ProjectId::of(root)))
    }

    pub fn load_file(places: &Places, file: &Path) -> Result<Option<Self>, Refusal> {
        let Some(value) = owned::read_json::<Value>(file)? else { return Ok(None) };
        if value["version"].as_u64() > Some(Self::VERSION.into()) {
            refuse!("{} was written by a later release; upgrade agentteams-runner", file.display());
        }
        let damaged =
            |fault| refusal!("{}: {fault}; remove it and run `agentteams-ctl init` in the project", file.display());
        let enrolment: Self = json::shape(value).map_err(damaged)?;
        if places.enrolment(&enrolment.id()) != file {
            return Err(damaged(refusal!("it is the enrolment of {}", enrolment.root.display())));
        }
        Ok(Some(enrolment))
    }

    /// The files of all enrolments, sorted.
    pub fn files(places: &Places) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(places.enrolments()).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.map(|it| it.path()).filter(|it| it.extension().is_some_and(|end| end == "json")).collect();
        files.sort();
        files
    }

    /// Every enrolment that can be read.
    pub fn all(places: &Places) -> Vec<Self> {
        Self::files(places).iter().filter_map(|file| Self::load_file(places, file).ok().flatten()).collect()
    }

    pub fn save(&self, places: &Places) -> Result<(), Refusal> {
        owned::write_json(&places.enrolment(&self.id()), self)
    }

    /// Refuses while the brief, the `confined/` file or a pinned server is not what was approved.
    pub fn check_unchanged(&self, places: &Places) -> Result<(), Refusal> {
        let compare = || {
            if read_policy(&self.brief)? != self.policy {
                refuse!("the policy in {} differs from the approved one", self.brief.display());
            }
            let confined = places.confined(&self.id());
            if owned::read_json(&confined)? != self.confined {
                refuse!("{} differs from the approved one", confined.display());
            }
            match pins::read(&self.root)?.into_iter().find(|(name, hash)| self.pins.get(name) != Some(hash)) {
                Some((name, _)) if self.pins.contains_key(&name) => refuse!("{BIN}/{name} differs from its pin"),
                Some((name, _)) => refuse!("{BIN}/{name} has no pin"),
                None => Ok(()),
            }
        };
        compare().map_err(|fault: Refusal| {
            refusal!("{fault}; the operator can undo that, or review it with `agentteams-ctl reload`")
        })
    }

    /// Refuses if the agents of another enrolled project could change this one.
    pub fn check_out_of_reach(&self, places: &Places) -> Result<(), Refusal> {
        let outer = self.root.ancestors().skip(1).filter_map(|folder| Self::load(places, folder).ok().flatten());
        outer.into_iter().try_for_each(|outer| outer.check_cannot_reach(self, places))
    }

    pub fn check_cannot_reach(&self, other: &Self, places: &Places) -> Result<(), Refusal> {
        if self.approved(places).is_ok_and(|policy| policy.reaches_into(&other.root)) {
            refuse!(
                "the agents of {} could write in the project {}; add it to their protected_paths, or forget one of the two",
                self.root.display(),
                other.root.display()
            );
        }
        Ok(())
    }

    /// The approved policy.
    pub fn approved(&self, places: &Places) -> Result<Policy, Refusal> {
        Policy::new(&self.policy, self.confined.as_ref(), places.site(&self.root, &self.brief))
    }
}

/// The policy keys of the brief at `path` as it is now.
pub fn read_policy(path: &Path) -> Result<Value, Refusal> {
    let read = || match path.metadata()? {
        // Reading a FIFO would never end.
        file if !file.is_file() => Err(std::io::Error::other("not a file")),
        file if file.len() > limits::BRIEF_BYTES as u64 => {
            Err(std::io::Error::other(format!("it is larger than {} MiB; shorten it", limits::BRIEF_BYTES >> 20)))
        }
        _ => std::fs::read(path),
    };
    let bytes = read().map_err(|error| refusal!("the brief {} cannot be read: {error}", path.display()))?;
    Brief::policy_keys(&bytes).map_err(|fault| refusal!("{}: {fault}", path.display()))
}
