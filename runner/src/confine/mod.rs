//! Runs commands and gates in a sandbox, and says what a command changed.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use policy::brief::Gate;
use policy::command::Allowed;
use policy::{Base, Policy, Refusal, RelPath, Sha256, refuse};

/// Where one project is.
pub struct Host {
    pub root: PathBuf,
    pub git_dir: Option<PathBuf>,
    /// Ours alone. What an earlier start left there is discarded.
    pub layers: PathBuf,
    /// The operator's PATH.
    pub path: String,
}

/// One staged change in a command's view.
pub struct Overlaid {
    pub path: RelPath,
    /// `None` for a delete.
    pub new: Option<Sha256>,
    /// `None` leaves the mode as it is on disk.
    pub executable: Option<bool>,
    /// Called only if the view does not hold this content yet.
    pub content: Box<dyn Fn() -> Result<Vec<u8>, Refusal> + Send>,
}

/// Ends a command or gate from any thread.
#[derive(Clone, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// 128 + N after signal N.
    Exited(i32),
    TimedOut,
    Cancelled,
    DiskFull,
}

#[derive(Debug)]
pub struct Ended {
    pub ending: Ending,
    pub duration: Duration,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    /// If the sandbox probably caused a failure: what is hidden or off, and which key of the brief opens it.
    pub hint: Option<String>,
}

#[derive(Debug)]
pub struct Ran {
    pub ended: Ended,
    /// Empty unless the command exited by itself and the next two are empty.
    pub outputs: Vec<Output>,
    /// Changed paths that the command may not change.
    pub undeclared: Vec<String>,
    /// A sentence for each output that cannot be staged.
    pub refused: Vec<String>,
}

#[derive(Debug)]
pub struct Output {
    pub path: RelPath,
    /// What the view held when the command started. If the real file changed meanwhile, a hash that no file has.
    pub base: Base,
    /// `None` for a delete.
    pub content: Option<Vec<u8>>,
    pub executable: bool,
}

/// The sandboxes of one project.
pub struct Confiner;

impl Confiner {
    pub fn new(_: Host) -> Self {
        Self
    }

    /// Gets ready, in the background, for a first command or gate. Call it when an agent that has some is dispatched.
    pub fn warm(&self, _: &Arc<Policy>) {}

    /// Runs a gate on the candidate `content` for `path`.
    pub fn gate(&self, _: &Policy, _: &Gate, _: &RelPath, _: &[u8], _: &Cancel) -> Result<Ended, Refusal> {
        refuse!("this build cannot run gates")
    }

    /// Runs a command on the project with `view` laid over it. A dispatch runs one at a time.
    pub fn command(
        &self,
        _: &Arc<Policy>,
        _dispatch: &str,
        _: &Allowed,
        _stdin: Option<&[u8]>,
        _view: &[Overlaid],
        _: &Cancel,
    ) -> Result<Ran, Refusal> {
        refuse!("this build cannot run commands")
    }

    /// For a dry run: checks what [`Self::command`] would before it starts.
    pub fn check(&self, _: &Policy, _: &Allowed) -> Result<(), Refusal> {
        refuse!("this build cannot run commands")
    }

    /// Frees a dispatch's layers, caches and ready sandbox, in the background.
    pub fn end(&self, _dispatch: &str) {}
}
