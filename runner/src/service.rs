//! The process: key custody, systemd's notifications, signals, and the watch on enrolments.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use inotify::{Inotify, WatchMask};
use policy::text;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use sd_notify::NotifyState;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use wire::{LedgerKey, Places, owned, places};

use crate::fleet::Fleet;
use crate::journal::{Journal, States};
use crate::project::Shared;

const PULSE: Duration = Duration::from_secs(5);
const SIGNALS_BUFFERED: usize = 1024;

pub fn run() -> Result<()> {
    // Before the key is read: no core dump, and no other process of this user can read our memory.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let places = Places::from_env()?;
    let key = LedgerKey::load(&places)?;
    let only_runner = lock(&places)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(places, key))?;
    // Closing is not enough while a launcher that is being started shares the descriptor.
    Ok(only_runner.unlock()?)
}

/// Two runners on one state directory would fork its ledgers. A project's own lock is lost to `git clean`.
fn lock(places: &Places) -> Result<File> {
    let path = places.home.join(places::STATE);
    let directory = owned::make_directory(&path).and_then(|()| File::open(&path));
    let directory = directory.with_context(|| format!("cannot open {}", path.display()))?;
    // A runner that was just killed may still be leaving.
    for _ in 0..100 {
        if directory.try_lock().is_ok() {
            return Ok(directory);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    bail!("another agentteams-runner is serving this user's projects; stop it first")
}

async fn serve(places: Places, key: LedgerKey) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut enrolments = watch_enrolments(&places).context("cannot watch the enrolments")?;
    let ((signals, rows), (states, mut state)) = (mpsc::channel(SIGNALS_BUFFERED), watch::channel(States::new()));
    let fleet = Arc::new(Fleet::new(Shared { places, key, journal: Journal { signals, states } }));
    fleet.reconcile();
    let (tried, bus_tried) = oneshot::channel();
    tokio::spawn(crate::bus::serve(fleet.clone(), rows, tried));
    let _ = tokio::join!(fleet.report(None, None), tokio::time::timeout(PULSE, bus_tried));
    notify(&[NotifyState::Ready, NotifyState::Status(&describe(&state.borrow()))]);
    tracing::info!("agentteams-runner {} is ready: {}", env!("CARGO_PKG_VERSION"), describe(&state.borrow()));

    let pulse = sd_notify::watchdog_enabled().map_or(PULSE, |limit| PULSE.min(limit / 3));
    let mut events = [0; 4096];
    loop {
        let leaving = fleet.reconcile();
        notify(&[NotifyState::Watchdog, NotifyState::Status(&describe(&state.borrow_and_update()))]);
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = state.changed() => {}
            () = tokio::time::sleep(if leaving { Duration::from_millis(20) } else { pulse }) => {}
            read = enrolments.read(&mut events) => drop(read?),
        }
    }
    notify(&[NotifyState::Stopping]);
    fleet.stop();
    Ok(())
}

/// Only that there are events matters, so they are read as plain bytes.
fn watch_enrolments(places: &Places) -> std::io::Result<pipe::Receiver> {
    owned::make_directory(&places.enrolments())?;
    let inotify = Inotify::init()?;
    inotify.watches().add(places.enrolments(), WatchMask::MOVE | WatchMask::DELETE | WatchMask::CLOSE_WRITE)?;
    pipe::Receiver::from_owned_fd_unchecked(inotify.into())
}

/// Does nothing outside systemd.
fn notify(states: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(states);
}

fn describe(states: &States) -> String {
    let paused: Vec<_> = states.iter().filter(|(_, serving)| !**serving).map(|(id, _)| id).collect();
    let serving = format!("serving {}", text::count(states.len() - paused.len(), "project"));
    if paused.is_empty() { serving } else { format!("{serving}; paused: {}", text::list(paused)) }
}
