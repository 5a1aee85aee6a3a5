//! Staged changes as clients see them.

use jiff::Timestamp;
use policy::{Base, RelPath, Sha256, Slug, limits};
use serde::{Deserialize, Serialize};

use crate::ledger::{GateResult, Row};
use crate::{DispatchId, Sid, is_default};

/// Where content lies in the runner's store: pack, offset and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stored(pub u64, pub u64, pub u32);

/// Stored content. The runner gives it only to one who knows its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob(pub Sha256, pub Stored);

impl Blob {
    pub fn new(hash: Option<Sha256>, stored: Option<Stored>) -> Option<Self> {
        Some(Self(hash?, stored?))
    }

    pub fn size(&self) -> usize {
        self.1.2 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub sid: Sid,
    pub row: u64,
    pub dispatch_id: DispatchId,
    pub agent: Slug,
    pub kind: Kind,
    pub path: RelPath,
    pub bytes: u64,
    /// The file on disk that the change starts from.
    pub base_sha256: Base,
    pub content_sha256: Option<Sha256>,
    pub gates: Vec<GateResult>,
    pub rationale: String,
    pub expires: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<Stored>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_stored: Option<Stored>,
    /// Set if the change sets or clears the execute bit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executable: Option<bool>,
    /// The mode that a moved file brings along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<RelPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<RelPath>,
    /// Whether a command wrote it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Other dispatches that have staged the same path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlaps: Vec<DispatchId>,
    /// What became of it, if it is no longer waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<Settled>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[serde(rename = "change-proposal")]
    Change,
    #[serde(rename = "delete-proposal")]
    Delete,
}

impl Kind {
    pub fn of(new: Option<Sha256>) -> Self {
        if new.is_some() { Self::Change } else { Self::Delete }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settled {
    pub action: String,
    pub reason: Option<String>,
}

impl Entry {
    /// The change that the `stage-proposal` row with this number staged.
    pub fn from_row(number: u64, row: &Row) -> Option<Self> {
        Some(Self {
            sid: row.sid?,
            row: number,
            dispatch_id: row.dispatch_id?,
            agent: row.agent.as_ref()?.parse().ok()?,
            kind: Kind::of(row.new),
            path: row.path.as_ref()?.parse().ok()?,
            bytes: row.bytes?,
            base_sha256: row.base?,
            content_sha256: row.new,
            gates: row.gates.clone()?,
            rationale: row.rationale.clone()?,
            expires: policy::grant::time(row.instant()? + limits::STAGED_LIFE),
            stored: row.stored,
            base_stored: row.base_stored,
            executable: row.executable,
            mode: row.mode,
            moved_from: row.moved_from.clone(),
            moved_to: row.moved_to.clone(),
            output: row.output,
            branch: row.branch.clone(),
            overlaps: Vec::new(),
            settled: None,
        })
    }

    pub fn before(&self) -> Option<Blob> {
        Blob::new(self.base_sha256.hash(), self.base_stored)
    }

    pub fn after(&self) -> Option<Blob> {
        Blob::new(self.content_sha256, self.stored)
    }

    /// `None` leaves it as it is on disk.
    pub fn execute_bit(&self) -> Option<bool> {
        self.executable.or(self.mode.map(|mode| mode & 0o100 != 0))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.parse::<Timestamp>().is_ok_and(|expires| now >= expires)
    }

    /// The other half of a move.
    pub fn partner(&self) -> Option<&RelPath> {
        self.moved_from.as_ref().or(self.moved_to.as_ref())
    }
}

/// One dispatch's staged changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Set {
    pub dispatch_id: DispatchId,
    pub agent: Slug,
    pub digest: Sha256,
    pub files: usize,
    pub last_run: Option<LastRun>,
    /// Why the set that this one reworks was rejected.
    pub rework_reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    pub argv: Vec<String>,
    /// `None` if it was stopped.
    pub exit: Option<i32>,
    /// The row at which it started. It did not see changes staged after that.
    pub row: u64,
}

/// The result of `list-staged` and `list-view`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub staged: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<Set>,
    /// More follow after the last entry's row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: bool,
}

/// Names exactly these changes. A sid is never used twice, so any later write gives another digest.
pub fn digest(sids: impl IntoIterator<Item = Sid>) -> Sha256 {
    let mut sids: Vec<_> = sids.into_iter().map(|sid| sid.0).collect();
    sids.sort_unstable();
    Sha256::of(sids.concat())
}
