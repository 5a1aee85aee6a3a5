//! The three processes of `agentteams-sandbox`.
//!
//! The *keeper* stays outside the PID namespace and ends it when the caller hangs up. *Init* is process 1 inside,
//! builds the file system and reaps. Its child locks itself down, waits for the program and becomes it.

use std::convert::Infallible;
use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use crate::channel::{self, Report};
use crate::problem::During;
use crate::root::Root;
use crate::{Mounts, Problem, Program, Spec, lock, sys};

/// Roomy, yet far below the caller's own limit, up to which some programs close descriptors one by one.
const OPEN_FILES: u64 = 8192;

pub fn main() -> ExitCode {
    sys::close_inherited();
    let socket = std::io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
    let Some(socket) = socket.ok().filter(|socket| std::env::args_os().len() == 1 && socket.peer_addr().is_ok()) else {
        let version = env!("CARGO_PKG_VERSION");
        println!("agentteams-sandbox {version}\nagentteams-runner starts this. To test it, run: agentteams-ctl doctor");
        let asked = std::env::args_os().any(|word| ["--version", "-V", "--help", "-h"].iter().any(|it| word == *it));
        return ExitCode::from(if asked { 0 } else { 2 });
    };
    sys::ignore_keyboard_signals();
    // A failure in any of the three processes returns here. The caller takes the first report.
    let Err(problem) = keep(&socket) else { return ExitCode::SUCCESS };
    let _ = channel::send(&socket, &Report::Err(problem), &[]);
    ExitCode::FAILURE
}

fn keep(socket: &UnixStream) -> Result<(), Problem> {
    let after_upgrade = "understand the caller (after an upgrade, restart agentteams-runner)";
    let ((spec, abi), _) = channel::receive::<(Spec, u8)>(socket).during(after_upgrade)?;
    if let Some(cgroup) = spec.limits.as_ref().and_then(|limits| limits.cgroup.as_ref()) {
        fs::write(cgroup.join("cgroup.procs"), "0").during("join the cgroup that limits memory")?;
    }
    enter_user_namespace().map_err(|cause| Problem::Namespaces(cause.to_string()))?;
    let Some(init) = sys::fork().during("start the sandbox's first process")? else {
        return be_init(socket, &spec, abi);
    };
    let ended = process::pidfd_open(init, PidfdFlags::empty()).during("watch the sandbox")?;
    let mut either = [PollFd::new(socket, PollFlags::RDHUP), PollFd::new(&ended, PollFlags::IN)];
    let _ = retry_on_intr(|| poll(&mut either, None));
    // The kernel ends everything in the namespace before it lets process 1 be reaped.
    let _ = process::kill_process(init, Signal::KILL);
    retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty())).map(drop).during("end the sandbox")
}

/// The user keeps their own ids, so files look as they do outside.
fn enter_user_namespace() -> std::io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWPID)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn be_init(socket: &UnixStream, spec: &Spec, abi: u8) -> Result<(), Problem> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).during("tie the sandbox to its keeper")?;
    let network = if spec.network { UnshareFlags::empty() } else { UnshareFlags::NEWNET };
    sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | network)
        .map_err(|cause| Problem::Namespaces(cause.to_string()))?;
    if !spec.network {
        sys::raise_loopback().during("bring up the private loopback")?;
    }
    let mut root = Root::new(abi)?;
    root.add(&spec.mounts)?;
    // What needs no mount is done while the caller may still be busy with something else.
    lock::prepare()?;
    root.add(&channel::receive::<Mounts>(socket).during("receive the last mounts")?.0)?;
    let writable = root.enter()?;
    // Else the program could reach the launcher's own file on the host through /proc/1/exe.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during("close /proc/1")?;
    lock::drop_capabilities()?;
    let Some(program) = sys::fork().during("start the program's process")? else {
        // Init stays outside the Landlock domain, where the program can neither trace nor signal it.
        lock::restrict(spec, abi, &writable)?;
        return become_program(socket, spec).map(|never| match never {});
    };
    channel::send(socket, &Report::Ok(reap(program)?), &[]).during("report the exit status")
}

/// Waits for the program, then ends and reaps all that it left behind.
fn reap(program: Pid) -> Result<i32, Problem> {
    let next = || retry_on_intr(|| process::wait(WaitOptions::empty()));
    let status = loop {
        match next().during("wait for the program")? {
            Some((pid, status)) if pid == program => break status,
            _ => {}
        }
    };
    sys::kill_namespace();
    while next().is_ok() {}
    Ok(status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0)))
}

fn become_program(socket: &UnixStream, spec: &Spec) -> Result<Infallible, Problem> {
    if !spec.terminal {
        process::setsid().during("leave the caller's session")?;
    }
    if let Some(limits) = &spec.limits {
        lower_limit(Resource::Nproc, limits.processes)?;
        lower_limit(Resource::Core, 0)?;
        let files = process::getrlimit(Resource::Nofile);
        let current = files.maximum.map(|most| most.min(OPEN_FILES));
        process::setrlimit(Resource::Nofile, Rlimit { current, ..files }).during("limit open files")?;
    }
    sys::reset_signals();
    let (program, stdio) = channel::receive::<Program>(socket).during("receive the program")?;
    // The sandbox's own /dev/null, not the host's, whose mode root could change through the descriptor.
    let mut stdio = stdio.into_iter().map(Stdio::from);
    let [stdout, stderr, stdin] = std::array::from_fn(|_| stdio.next().unwrap_or_else(Stdio::null));
    if let Some(bytes) = program.file_bytes {
        lower_limit(Resource::Fsize, bytes)?;
    }
    process::chdir(&program.cwd).map_err(|cause| Problem::Directory { path: program.cwd, cause: cause.to_string() })?;
    let mut command = Command::new(&program.path);
    let cause = command.args(program.args).envs(program.env).stdin(stdin).stdout(stdout).stderr(stderr).exec();
    Err(Problem::Program { path: program.path, cause: cause.to_string() })
}

fn lower_limit(resource: Resource, to: u64) -> Result<(), Problem> {
    let limit = Some(process::getrlimit(resource).maximum.map_or(to, |most| most.min(to)));
    process::setrlimit(resource, Rlimit { current: limit, maximum: limit }).during("set a resource limit")
}
