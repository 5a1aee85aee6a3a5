//! One row. `docs/protocol.md` says which fields each action has.

use jiff::Timestamp;
use policy::{Base, RelPath, Sha256, command, text};
use serde::{Deserialize, Serialize};

use crate::staged::{Blob, Entry, Kind, Stored};
use crate::{DispatchId, RequestId, Sid, is_default};

/// The actions that this runner writes, apart from `<kind>-refused`. An adopted ledger may have others.
pub mod action {
    pub const ISSUE_DISPATCH: &str = "issue-dispatch";
    pub const END_DISPATCH: &str = "end-dispatch";
    pub const STAGE_PROPOSAL: &str = "stage-proposal";
    pub const REJECT_STAGED: &str = "reject-staged";
    pub const EXPIRE_STAGED: &str = "expire-staged";
    pub const WITHDRAW_STAGED: &str = "withdraw-staged";
    pub const WRITE_START: &str = "write-start";
    pub const WRITE_ABORT: &str = "write-abort";
    pub const APPLY_PROPOSAL: &str = "apply-proposal";
    pub const DELETE_PROPOSAL: &str = "delete-proposal";
    pub const APPLY_STAGED: &str = "apply-staged";
    pub const APPLY_DIRECT: &str = "apply-direct";
    pub const UNDO: &str = "undo";
    pub const RUN_REQUEST_START: &str = "run-request-start";
    pub const RUN_REQUEST: &str = "run-request";
    pub const RUN_REQUEST_TIMEOUT: &str = "run-request-timeout";
    pub const RUN_REQUEST_STOPPED: &str = "run-request-stopped";
    pub const ISSUE_GRANT: &str = "issue-grant";
    pub const REVOKE_GRANT: &str = "revoke-grant";
    pub const DIRECT_GRANTS_LOADED: &str = "direct-grants-loaded";
    pub const APPROVE_POLICY: &str = "approve-policy";
    pub const PAUSE: &str = "pause";
    pub const RESUME: &str = "resume";
    pub const AUDIT: &str = "audit";
    pub const REPAIR: &str = "repair";
    pub const RECOVER: &str = "recover";
    pub const REFUSALS_OMITTED: &str = "refusals-omitted";

    /// The actions that say that a file changed.
    pub const LANDED: [&str; 5] = [APPLY_PROPOSAL, DELETE_PROPOSAL, APPLY_STAGED, APPLY_DIRECT, UNDO];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateResult {
    pub gate: String,
    pub exit: i32,
    pub duration_ms: u64,
}

/// Declares a struct whose fields are all left out of JSON when they have their default value.
macro_rules! sparse {
    ($(#[$about:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $kind:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $kind,)*
        }
    };
}

sparse! {
    /// A row without its `prev` and `mac`.
    pub struct Row {
        pub action: String,
        pub time: String,
        /// The request that it answers.
        pub request: Option<RequestId>,
        /// The next row belongs with this one. A group is kept whole or not at all.
        pub more: bool,
        /// Dispatches and staged changes from before this row number are all settled.
        pub live_from: Option<u64>,
        pub agent: Option<String>,
        pub dispatch_id: Option<DispatchId>,
        /// It takes one of its dispatch's uses.
        pub spends: bool,
        pub nonce_mac: Option<Sha256>,
        /// The changes that a reviewer's dispatch sees.
        pub view: Option<Vec<Entry>>,
        pub path: Option<String>,
        pub base: Option<Base>,
        pub new: Option<Sha256>,
        pub bytes: Option<u64>,
        pub sid: Option<Sid>,
        pub kind: Option<Kind>,
        pub gates: Option<Vec<GateResult>>,
        pub grant: Option<String>,
        pub rationale: Option<String>,
        pub reason: Option<String>,
        pub stored: Option<Stored>,
        pub base_stored: Option<Stored>,
        pub executable: Option<bool>,
        pub mode: Option<u32>,
        pub base_mode: Option<u32>,
        /// How many of the path's directories did not exist.
        pub made_directories: usize,
        pub moved_from: Option<RelPath>,
        pub moved_to: Option<RelPath>,
        /// A command wrote it.
        pub output: bool,
        pub branch: Option<String>,
        pub undoes: Option<u64>,
        /// In `write-start`: the action of the rows that follow once `files` have landed.
        pub then: Option<String>,
        pub files: Vec<Row>,
        pub argv: Option<Vec<String>>,
        pub purpose: Option<String>,
        pub exit: Option<i32>,
        pub duration_ms: Option<u64>,
        pub undeclared_writes: Option<Vec<String>>,
        /// The ids of the grants in force.
        pub active: Option<Vec<String>>,
        pub problems: Option<Vec<String>>,
        pub expires: Option<String>,
        /// The hash of the enrolment's policy and pins.
        pub approved: Option<Sha256>,
        /// Findings of an audit, writes of a grant, or refusals left out.
        pub count: Option<u64>,
    }
}

impl Row {
    pub fn new(action: &str) -> Self {
        Self { action: action.into(), ..Self::default() }
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    /// A line's action without parsing the rest. Keys are sorted, so it comes first.
    pub fn action_of(line: &[u8]) -> &[u8] {
        let rest = line.strip_prefix(br#"{"action": ""#).unwrap_or_default();
        &rest[..memchr::memchr(b'"', rest).unwrap_or(0)]
    }

    pub fn instant(&self) -> Option<Timestamp> {
        self.time.parse().ok()
    }

    pub fn has_landed(&self) -> bool {
        action::LANDED.contains(&self.action.as_str())
    }

    pub fn is_refusal(&self) -> bool {
        self.action.ends_with("-refused")
    }

    /// The content that the row replaced or would replace.
    pub fn before(&self) -> Option<Blob> {
        Blob::new(self.base.and_then(Base::hash), self.base_stored)
    }

    /// What the row is about, on one safe line. A reason's later lines are left out, because they may quote a file.
    pub fn summary(&self) -> String {
        let subject = match (&self.path, &self.argv, self.files.as_slice()) {
            (Some(path), ..) if self.kind == Some(Kind::Delete) => Some(format!("{path} (delete)")),
            (Some(path), ..) | (_, _, [Row { path: Some(path), .. }]) => Some(path.clone()),
            (_, Some(argv), _) => Some(command::words(argv)),
            (_, _, [_, ..]) => Some(text::count(self.files.len(), "file")),
            _ => self.dispatch_id.map(|id| format!("dispatch {id}")),
        };
        let reason = self.reason.as_ref().and_then(|reason| reason.lines().next());
        let parts = [
            subject.filter(|subject| !reason.is_some_and(|reason| reason.starts_with(subject))),
            self.exit.map(|exit| format!("exit {exit}")),
            self.undoes.map(|row| format!("undoes row {row}")),
            self.grant.as_ref().map(|grant| format!("grant {grant}")),
            self.active.as_ref().map(|active| format!("in force: {}", text::list(active))),
            self.count.map(|count| format!("count {count}")),
            reason.map(String::from),
        ];
        text::visible(&text::shorten(&parts.into_iter().flatten().collect::<Vec<_>>().join(" · "), 600)).into()
    }
}
