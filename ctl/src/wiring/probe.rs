//! Tries each limit of the boundary from where it runs. It opens files without reading or writing them.

use std::fs::File;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use policy::text::count;
use policy::wiring::{Access, Boundary, Host};
use serde::Serialize;
use serde_json::{Value, json};
use wire::Request;
use wire::client::Queue;

use super::{Machine, WRAPPED};
use crate::Outcome;
use crate::context::Context;

/// The keys lie this far below the configuration's folder, and a ledger below the state's.
const DEPTH: u8 = 2;

#[derive(Serialize)]
struct Trial {
    what: String,
    ok: bool,
}

pub fn run(context: &Context, boundary: Boundary) -> Outcome {
    let boundary = if Machine.variable(WRAPPED).is_some() { boundary.wrapped() } else { boundary };
    let mut trials = Vec::new();
    for rule in boundary.limits() {
        let shown = boundary.shown(&rule.path);
        if rule.access == Access::Hidden {
            trials.push(Trial { what: format!("{shown} cannot be read"), ok: !can_read(&boundary, &rule.path, DEPTH) });
        }
        trials.push(Trial { what: format!("{shown} cannot be changed"), ok: !can_change(&boundary, &rule.path) });
    }
    trials.push(Trial { what: "the user's bus and manager cannot be reached".into(), ok: !can_reach_bus() });
    let answer = Queue::orchestrator(&boundary.root).ask::<Value>(&Request::Status {});
    let cause = answer.as_ref().err().map(|refusal| format!(" ({refusal})")).unwrap_or_default();
    trials.push(Trial { what: format!("a request gets through to the runner{cause}"), ok: answer.is_ok() });

    let failed: Vec<_> = trials.iter().filter(|trial| !trial.ok).collect();
    context.report(&json!({"ok": failed.is_empty(), "trials": trials}), || match failed.len() {
        0 => format!("The boundary holds in all {}.", count(trials.len(), "trial")),
        number => {
            let lines: String = failed.iter().map(|trial| format!("FAILED: {}\n", trial.what)).collect();
            let all = count(trials.len(), "trial");
            format!("{lines}{number} of {all} failed. Start the harness with `agentteams-ctl launch`.")
        }
    })?;
    Ok(ExitCode::from(u8::from(!failed.is_empty())))
}

fn can_read(boundary: &Boundary, path: &Path, depth: u8) -> bool {
    if path.is_file() {
        return path.metadata().is_ok_and(|found| found.len() > 0) && File::open(path).is_ok();
    }
    let is_closed = |entry: &&PathBuf| boundary.openings().all(|opening| opening != *entry);
    depth > 0 && Machine.list(path).iter().filter(is_closed).any(|entry| can_read(boundary, entry, depth - 1))
}

/// Whether the path can be written or, if it is missing, made.
fn can_change(boundary: &Boundary, path: &Path) -> bool {
    match path.ancestors().find(|above| above.exists()) {
        // The file has no name, so nothing is left behind.
        Some(folder) if folder.is_dir() => !is_cover(boundary, folder) && tempfile::tempfile_in(folder).is_ok(),
        Some(file) if file == path && file.is_file() => File::options().write(true).open(file).is_ok(),
        _ => false,
    }
}

/// Claude Code hides a folder under a writable one in memory, from which nothing reaches the real one.
fn is_cover(boundary: &Boundary, folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    let top = boundary.limits().find(|rule| rule.access == Access::Hidden && folder.starts_with(&rule.path));
    let in_memory = rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == 0x0102_1994);
    in_memory && top.and_then(|rule| rule.path.parent()).is_some_and(|above| device(above) != device(folder))
}

fn can_reach_bus() -> bool {
    let standard = format!("/run/user/{}", rustix::process::getuid().as_raw());
    let folders = Machine.variable("XDG_RUNTIME_DIR").into_iter().chain([standard]);
    let sockets = folders.flat_map(|folder| ["bus", "systemd/private"].map(|name| Path::new(&folder).join(name)));
    let address = Machine.variable("DBUS_SESSION_BUS_ADDRESS").unwrap_or_default();
    let named = address.split([':', ',', ';']).filter_map(|part| match part.split_once('=')? {
        ("path", path) => Some(SocketAddr::from_pathname(path)),
        ("abstract", name) => Some(SocketAddr::from_abstract_name(name)),
        _ => None,
    });
    sockets.map(SocketAddr::from_pathname).chain(named).flatten().any(|it| UnixStream::connect_addr(&it).is_ok())
}
