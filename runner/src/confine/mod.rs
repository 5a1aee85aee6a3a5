//! Runs commands and gates in a sandbox, and says what a command changed.

mod cgroup;
mod dir;
mod fill;
mod harvest;
mod hint;
mod ignored;
mod index;
mod job;
mod notable;
mod plan;
mod ready;
mod supervise;
mod survey;
mod toolchains;
mod view;
mod watch;
mod workspace;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use policy::brief::Gate;
use policy::command::Allowed;
use policy::{Base, Policy, Refusal, RelPath, Sha256, refuse};

use self::dir::Dir;
use self::job::Job;
use self::ready::Yard;
use self::survey::Survey;
use self::workspace::{Workspace, layer_failure};

/// Starts the names of this process's layers. Any other name is left over from an earlier one.
static THIS_START: LazyLock<String> = LazyLock::new(|| wire::random::<4>().to_string());

const IDLE_GATE_WORKSPACES: usize = 4;

/// Where one project is.
#[derive(Clone, PartialEq)]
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

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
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

/// The sandboxes of one project. [`Self::gate`] and [`Self::command`] block; the rest return at once.
pub struct Confiner {
    project: Arc<Project>,
    dispatches: Mutex<HashMap<String, Arc<Mutex<Option<Workspace>>>>>,
    for_gates: Mutex<Vec<Workspace>>,
}

/// What the workspaces of a project share.
struct Project {
    host: Host,
    survey: OnceLock<Mutex<Survey>>,
    yard: Arc<Yard>,
}

impl Confiner {
    pub fn new(host: Host) -> Self {
        let project = Arc::new(Project { host, survey: OnceLock::new(), yard: Arc::default() });
        if let Ok(layers) = Dir::open(&project.host.layers) {
            let project = project.clone();
            in_background(move || {
                let names = layers.list("".as_ref()).into_iter().flatten().map(|(name, _)| name);
                names
                    .filter(|name| !name.to_string_lossy().starts_with(&*THIS_START))
                    .for_each(|name| project.discard(&name));
            });
        }
        Self { project, dispatches: Mutex::default(), for_gates: Mutex::default() }
    }

    /// Gets ready, in the background, for a first command or gate. Call it when an agent that has some is dispatched.
    pub fn warm(&self, policy: &Arc<Policy>) {
        let (project, policy) = (self.project.clone(), policy.clone());
        in_background(move || {
            project.yard.base(policy.site());
            project.yard.stock();
            // A failure comes up again when it matters.
            let _ = project.survey().refresh();
        });
    }

    /// Runs a gate on the candidate `content` for `path`.
    pub fn gate(
        &self,
        policy: &Policy,
        gate: &Gate,
        path: &RelPath,
        content: &[u8],
        cancel: &Cancel,
    ) -> Result<Ended, Refusal> {
        let job = Job::gate(policy, gate, path, &self.project.host.path)?;
        let idle = locked(&self.for_gates).pop();
        let mut workspace = idle.map_or_else(|| Workspace::create(&self.project), Ok).map_err(layer_failure)?;
        let ended = workspace.gate(&job, path, content, cancel).map_err(layer_failure)?;
        let mut idle = locked(&self.for_gates);
        if idle.len() < IDLE_GATE_WORKSPACES {
            idle.push(workspace);
        }
        ended
    }

    /// Runs a command on the project with `view` laid over it. A dispatch runs one at a time.
    pub fn command(
        &self,
        policy: &Arc<Policy>,
        dispatch: &str,
        allowed: &Allowed,
        stdin: Option<&[u8]>,
        view: &[Overlaid],
        cancel: &Cancel,
    ) -> Result<Ran, Refusal> {
        let job = Job::command(policy, allowed, stdin, &self.project.host.path)?;
        let slot = locked(&self.dispatches).entry(dispatch.into()).or_default().clone();
        let mut slot = locked(&slot);
        let mut workspace = slot.take().map_or_else(|| Workspace::create(&self.project), Ok).map_err(layer_failure)?;
        let ran = workspace.command(policy, allowed, &job, view, cancel).map_err(layer_failure)?;
        *slot = Some(workspace);
        ran
    }

    /// For a dry run: checks what [`Self::command`] would before it starts. A program in the project passes unseen,
    /// because the dispatch's caches may have it.
    pub fn check(&self, policy: &Policy, allowed: &Allowed, view: &[Overlaid]) -> Result<(), Refusal> {
        let job = Job::command(policy, allowed, None, &self.project.host.path)?;
        let in_cwd =
            |it: &Overlaid| it.new.is_some() && it.path.parents().any(|dir| policy.site().root.join(dir) == job.cwd);
        if !job.cwd.is_dir() && !view.iter().any(in_cwd) {
            refuse!("{} is not a directory; give a cwd that exists in the project", job.cwd.display());
        }
        Ok(())
    }

    /// Frees a dispatch's layers, caches and ready sandbox, in the background.
    pub fn end(&self, dispatch: &str) {
        if let Some(slot) = locked(&self.dispatches).remove(dispatch) {
            in_background(move || drop(slot));
        }
    }
}

impl Drop for Confiner {
    fn drop(&mut self) {
        let workspaces = (std::mem::take(&mut self.dispatches), std::mem::take(&mut self.for_gates));
        let project = self.project.clone();
        in_background(move || drop((workspaces, project)));
    }
}

impl Project {
    fn survey(&self) -> MutexGuard<'_, Survey> {
        locked(self.survey.get_or_init(|| Survey::new(&self.host.root, self.host.git_dir.clone()).into()))
    }

    fn new_layer_path(&self) -> PathBuf {
        self.host.layers.join(format!("{}-{}", *THIS_START, wire::random::<8>()))
    }

    fn discard(&self, name: &OsStr) {
        if let Err(error) = Dir::open(&self.host.layers).and_then(|layers| layers.remove(name.as_ref())) {
            tracing::warn!("cannot remove {}: {error}", self.host.layers.join(name).display());
        }
    }
}

/// If no thread can be started the work is dropped, which is all that it needs to be safe.
fn in_background(work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name("layers".into()).spawn(work);
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The keys at or below `top`. Paths sort by component, so they follow one another.
fn below<'a, T>(map: &'a BTreeMap<PathBuf, T>, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    let from_top = map.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    from_top.map(|(path, _)| path).take_while(move |path| path.starts_with(top))
}
