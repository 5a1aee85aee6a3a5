//! What the runner says of a project.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{DispatchId, ProjectId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProjectStatus {
    pub id: ProjectId,
    pub root: PathBuf,
    pub state: State,
    /// Why it is not serving, with the remedy.
    pub reason: Option<String>,
    /// `None` where the ledger could not be read.
    #[serde(flatten)]
    pub activity: Option<Activity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Serving,
    Paused,
    /// The runner is there, but this project did not answer in time.
    Busy,
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub queued: usize,
    pub running: Vec<Running>,
    pub dispatches: usize,
    pub staged: usize,
    pub grants: Vec<GrantStatus>,
    pub ledger: LedgerStatus,
    pub audit: Option<Audit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub agent: String,
    pub dispatch_id: DispatchId,
    pub argv: Vec<String>,
    pub since: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GrantStatus {
    pub grant_id: String,
    pub agent: String,
    pub active: bool,
    /// Why writes are staged in spite of it.
    pub reason: Option<String>,
    pub max_writes: u32,
    pub writes_left: u32,
    pub expires: String,
}

/// A ledger that verified when it was opened and that only the runner has written since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerStatus {
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    pub findings: u64,
    pub time: String,
}
