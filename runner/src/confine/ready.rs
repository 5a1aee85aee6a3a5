//! Builds sandboxes before they are needed.
//!
//! A project keeps one *spare*, which has its namespaces and system mounts. A workspace keeps one that is *ready*: a
//! spare with the rest mounted and all privilege dropped. Nothing has looked into its overlays yet, so the kernel has
//! cached nothing about them, and it will show the layers as they are when its program starts.

use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use policy::Site;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandbox::{Limits, Mount, Mounts, Problem, Sandbox, Spec};

use super::dir::Dir;
use super::{cgroup, locked, plan};

/// A sandbox that is not claimed within this time is given up.
const PATIENCE: Duration = Duration::from_secs(300);
const READY_AT_MOST: usize = 32;
const PROCESSES: u64 = 4096;

/// A sandbox that a thread of its own builds and then holds.
pub struct Ahead {
    claim: mpsc::Sender<()>,
    thread: JoinHandle<Option<Sandbox>>,
}

impl Ahead {
    fn build(token: Arc<()>, build: impl FnOnce() -> Option<Sandbox> + Send + 'static) -> Option<Self> {
        let (claim, claimed) = mpsc::channel();
        let hold = move || {
            let _counted = token;
            build().filter(|_| claimed.recv_timeout(PATIENCE).is_ok())
        };
        thread::Builder::new().name("sandbox".into()).spawn(hold).ok().map(|thread| Self { claim, thread })
    }

    /// `None` if it has failed, been killed or been given up.
    pub fn claim(self) -> Option<Sandbox> {
        let _ = self.claim.send(());
        let is_silent = |it: &Sandbox| poll(&mut [PollFd::new(it, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
        self.thread.join().ok().flatten().filter(is_silent)
    }
}

#[derive(Default)]
pub struct Yard {
    base: OnceLock<Mounts>,
    spare: Mutex<Option<Ahead>>,
    /// Each thread that holds a sandbox has a clone.
    holders: Arc<()>,
}

/// A workspace's next sandbox.
pub struct Ready {
    pub plan: plan::Plan,
    pub sandbox: Ahead,
}

impl Yard {
    pub fn base(&self, site: &Site) -> &Mounts {
        self.base.get_or_init(|| plan::base(site))
    }

    fn spec(&self, network: bool) -> Spec {
        let limits = Some(Limits { processes: PROCESSES, cgroup: cgroup::for_commands() });
        Spec { mounts: self.base.get().cloned().unwrap_or_default(), network, terminal: false, limits }
    }

    /// Has a spare built, unless one is waiting.
    pub fn stock(&self) {
        let mut spare = locked(&self.spare);
        if spare.as_ref().is_none_or(|it| it.thread.is_finished()) {
            let spec = self.spec(false);
            *spare = Ahead::build(self.holders.clone(), move || Sandbox::start(&spec).ok());
        }
    }

    /// No earlier sandbox may still have these overlays mounted.
    pub fn build(&self, mounts: &Mounts, network: bool) -> Result<Sandbox, Problem> {
        let spare = if network { None } else { locked(&self.spare).take() };
        let sandbox = spare.and_then(Ahead::claim).map_or_else(|| Sandbox::start(&self.spec(network)), Ok)?;
        for mount in mounts.values() {
            // After a volatile mount the kernel refuses the work directory until this mark is gone. If it cannot be
            // removed, the mount fails and says so.
            if let Mount::Overlay { upper: Some(upper), .. } = mount {
                // A sandbox that was ended while it mounted has left the directory with mode 000.
                let clear =
                    |work: Dir| work.unlock("work".as_ref()).and_then(|()| work.remove("work/incompat".as_ref()));
                let _ = Dir::open(&upper.work).and_then(clear);
            }
        }
        sandbox.seal(mounts)?;
        Ok(sandbox)
    }

    /// Lets the used sandbox finish ending, then builds one like it, all in the background.
    pub fn replace(self: &Arc<Self>, used: Sandbox, plan: plan::Plan) -> Option<Ready> {
        let (yard, mounts, wanted) =
            (self.clone(), plan.mounts.clone(), Arc::strong_count(&self.holders) <= READY_AT_MOST);
        let sandbox = Ahead::build(self.holders.clone(), move || {
            drop(used);
            let next = wanted.then(|| yard.build(&mounts, false).ok()).flatten();
            yard.stock();
            next
        })?;
        Some(Ready { plan, sandbox })
    }
}
