//! What the operator has approved for one project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use policy::{Policy, Refusal, Sha256, json, refusal, refuse};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Places, ProjectId, owned};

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

    /// The approved policy.
    pub fn approved(&self, places: &Places) -> Result<Policy, Refusal> {
        Policy::new(&self.policy, self.confined.as_ref(), places.site(&self.root, &self.brief))
    }
}
