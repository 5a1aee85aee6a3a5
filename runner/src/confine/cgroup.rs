//! Limits the memory of all commands together, where systemd has delegated that controller to the service.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const TASKS: u32 = 16_384;

/// The cgroup for sandboxes, made on first use.
pub fn for_commands() -> Option<PathBuf> {
    static MADE: OnceLock<Option<PathBuf>> = OnceLock::new();
    MADE.get_or_init(make).clone()
}

fn make() -> Option<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new("/sys/fs/cgroup").join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    // Started by hand, the runner shares a cgroup that is not its to rearrange.
    let controllers = fs::read_to_string(own.join("cgroup.controllers")).ok()?;
    if !own.ends_with("agentteams-runner.service") || !controllers.contains("memory") {
        return None;
    }
    // A cgroup that hands out controllers may hold no process itself.
    let (runner, commands) = (own.join("runner"), own.join("commands"));
    [&runner, &commands].into_iter().try_for_each(fs::create_dir_all).ok()?;
    fs::write(runner.join("cgroup.procs"), "0").ok()?;
    fs::write(own.join("cgroup.subtree_control"), "+memory").ok()?;
    let host = rustix::system::sysinfo();
    let memory = host.totalram as u64 * u64::from(host.mem_unit);
    fs::write(commands.join("memory.max"), (memory / 4 * 3).to_string()).ok()?;
    // Each sandbox has a limit on processes in any case.
    let _ = fs::write(own.join("cgroup.subtree_control"), "+pids")
        .and_then(|()| fs::write(commands.join("pids.max"), TASKS.to_string()));
    Some(commands)
}
