//! `uninstall`: removes the service and all that can be rebuilt. Ledgers, stored content, grants and keys stay.

mod folders;
mod settings;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use wire::{Enrolment, Places, ProjectId, places};

use self::folders::Sorted;
use crate::context::Context;
use crate::{Outcome, bus, service};

/// In each project's state directory.
const CACHES: [&str; 2] = ["layers", "pinned"];
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(Args { dry_run }: Args, context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let roots = roots(&places, context)?;
    let settings = settings::find(&places.home, &roots);
    context.tell(&settings::lines(&settings))?;

    let mut sweep = Sweep { dry_run, removed: Vec::new(), faults: Vec::new() };
    let unit_files = service::installed_files(&places);
    if !dry_run && (!unit_files.is_empty() || bus::runner_is_up(&places)) {
        // Without a user manager there is nothing to stop, and the files go all the same.
        let _ = service::systemctl(&["stop", service::UNIT]);
    }
    sweep.remove(unit_files);
    if !dry_run && !sweep.removed.is_empty() {
        let _ = service::reload_units();
    }
    // A runner that was started by hand lets a project go with its enrolment. Until then it would rebuild the folders.
    sweep.remove(Enrolment::files(&places));
    let by_hand = !dry_run && bus::runner_is_up(&places);
    let patience = Instant::now() + if by_hand { PATIENCE } else { Duration::ZERO };
    let mut kept = Vec::new();
    for root in &roots {
        let is_shared =
            if dry_run { is_locked(root) && !bus::runner_is_up(&places) } else { stays_locked(root, patience) };
        let Sorted { ours, others } = folders::sort(root, is_shared);
        sweep.remove(ours);
        kept.extend(others);
    }
    let state = places.home.join(places::STATE);
    let projects = fs::read_dir(&state).into_iter().flatten().flatten();
    let caches = projects.flat_map(|project| CACHES.map(|name| project.path().join(name)));
    sweep.remove(caches.filter(|cache| cache.exists()));
    kept.extend([places.config(), state].into_iter().filter(|path| path.exists()));

    let Sweep { removed, faults, .. } = sweep;
    ensure!(faults.is_empty(), "all else is removed, but:\n{}", faults.join("\n"));
    let [removed, kept] =
        [removed, kept].map(|paths| paths.iter().map(|it| it.display().to_string()).collect::<Vec<_>>());
    let result =
        json!({"dry_run": dry_run, "settings": settings, "removed": removed, "kept": kept, "still_running": by_hand});
    context.report(&result, || {
        let list = |title: &str, paths: &[String]| match paths {
            [] => format!("{title}: nothing\n"),
            _ => format!("{title}:\n  {}\n", paths.join("\n  ")),
        };
        let (removes, keeps) = if dry_run { ("Would remove", "Would keep") } else { ("Removed", "Kept") };
        let runner = if by_hand { "A runner that systemd did not start is still up, and idle. Stop it.\n" } else { "" };
        let hooks = if settings.is_empty() {
            ""
        } else {
            "A hook whose program is gone blocks every tool call, so edit the files above first.\n"
        };
        let last = "The programs go with `cargo uninstall agentteams-runner` or `apt remove agentteams-runner`.";
        [&list(removes, &removed), &list(keeps, &kept), runner, hooks, last].concat()
    })
}

/// The enrolled projects, and the present one if it ever was: `forget` leaves a project's folders.
fn roots(places: &Places, context: &Context) -> Result<BTreeSet<PathBuf>> {
    let here = Some(context.root()?).filter(|root| places.state(&ProjectId::of(root)).exists());
    Ok(Enrolment::all(places).into_iter().map(|enrolment| enrolment.root).chain(here).collect())
}

fn is_locked(root: &Path) -> bool {
    let lock = root.join(places::RUNNER_LOCK);
    lock.is_file() && File::open(lock).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// Whether a runner still serves the project when ours has had the time to leave.
fn stays_locked(root: &Path, patience: Instant) -> bool {
    while is_locked(root) && Instant::now() < patience {
        std::thread::sleep(Duration::from_millis(5));
    }
    is_locked(root)
}

/// Goes on after a fault, because a second run would no longer know the projects.
struct Sweep {
    dry_run: bool,
    removed: Vec<PathBuf>,
    faults: Vec<String>,
}

impl Sweep {
    fn remove(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            let done = if self.dry_run { Ok(()) } else { remove(&path) };
            match done.with_context(|| format!("remove {} yourself", path.display())) {
                Ok(()) => self.removed.push(path),
                Err(fault) => self.faults.push(format!("{fault:#}")),
            }
        }
    }
}

/// Follows no link.
fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    // An overlay's work directory has mode 000, and a command may have closed others.
    fs::remove_dir_all(path).or_else(|_| {
        Command::new("chmod").args(["-R", "u+rwX"]).arg(path).output()?;
        fs::remove_dir_all(path)
    })
}
