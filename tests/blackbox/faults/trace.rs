//! Runs the runner under strace, which lists its storage steps and makes chosen ones fail.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process_group};

use super::disk::Effect;
use crate::support::{World, binary, skip, wait_for};

/// Those with `?` exist on some architectures only.
const CALLS: &str = "?open,openat,write,pwrite64,ftruncate,fchmod,fsync,fdatasync,\
                     ?rename,?renameat,renameat2,linkat,?unlink,unlinkat,?mkdir,mkdirat";

/// One system call.
#[derive(Clone)]
pub struct Call {
    pub name: String,
    /// Its number among the thread's calls of this name, which is how strace aims.
    pub ordinal: usize,
    pub path: PathBuf,
    pub effect: Option<Effect>,
    pub injected: bool,
}

pub struct Traced {
    strace: Child,
    output: PathBuf,
}

/// The runner is not dumpable, so only a user namespace lets a normal user read its calls' arguments.
fn strace(command: impl Fn(&str) -> Command) -> Command {
    if rustix::process::getuid().is_root() {
        return command("strace");
    }
    let mut unshare = command("unshare");
    unshare.args(["--map-root-user", "strace"]);
    unshare
}

/// Skips the test if not.
pub fn is_available() -> bool {
    let works = strace(|name| Command::new(name)).arg("true").output().is_ok_and(|ran| ran.status.success());
    if !works {
        skip("strace is missing, or this user may not trace in a user namespace");
    }
    works
}

impl Traced {
    /// Each of `injections` is an expression for strace's `--inject`.
    pub fn start(world: &World, injections: &[String]) -> Self {
        let output = world.outside("trace");
        let _ = fs::remove_dir_all(&output);
        fs::create_dir(&output).unwrap();
        let mut command = strace(|name| world.command(name));
        command.args(["-ff", "-b", "execve", "-qq", "-y", "-xx", "-s", "1000000", "-o"]).arg(output.join("thread"));
        command.arg(format!("--trace={CALLS}")).args(injections.iter().map(|it| format!("--inject={it}")));
        command.arg(binary("agentteams-runner")).stderr(File::create(world.outside("runner.log")).unwrap());
        Self { strace: command.process_group(0).spawn().unwrap(), output }
    }

    pub fn has_ended(&mut self) -> bool {
        self.strace.try_wait().unwrap().is_some()
    }

    /// Stops the runner, and says whether it left cleanly. strace ignores the signal and ends after it.
    pub fn stop(&mut self) -> bool {
        self.signal(Signal::TERM)
    }

    /// Repeated, because an injected error can hit the handler's own write.
    fn signal(&mut self, signal: Signal) -> bool {
        let mut sent = None::<Instant>;
        let ended = wait_for("the traced runner to end", || {
            let ended = self.strace.try_wait().unwrap();
            if ended.is_none() && sent.is_none_or(|at| at.elapsed().as_secs() > 0) {
                let _ = kill_process_group(Pid::from_child(&self.strace), signal);
                sent = Some(Instant::now());
            }
            ended
        });
        ended.success()
    }

    /// What strace has written so far, for each thread.
    pub fn output(&self) -> impl Iterator<Item = String> {
        fs::read_dir(&self.output).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
    }

    pub fn threads(&self) -> Vec<Vec<Call>> {
        let thread = |text: String| {
            let mut calls = Vec::<Call>::new();
            for mut call in text.lines().filter_map(parse) {
                // An answer's file may be made ahead of time. Its descriptor never shows the name that it gets.
                let nameless = call.path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"#"));
                if let Some(link) = calls.iter().rfind(|it| nameless && it.name == "linkat") {
                    call.path = link.path.clone();
                }
                let ordinal = calls.iter().rfind(|it| it.name == call.name).map_or(1, |last| last.ordinal + 1);
                calls.push(Call { ordinal, ..call });
            }
            calls
        };
        self.output().map(thread).collect()
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// With `-xx` every byte of a string or a descriptor's path is escaped, so no punctuation is ambiguous.
fn unescape(argument: &str) -> Vec<u8> {
    argument.split("\\x").skip(1).map(|byte| u8::from_str_radix(&byte[..2], 16).unwrap()).collect()
}

fn parse(line: &str) -> Option<Call> {
    let ((name, arguments), result) = line
        .rsplit_once(" = ")
        .and_then(|(call, result)| Some((call.trim_end().strip_suffix(')')?.split_once('(')?, result)))?;
    let arguments: Vec<_> = arguments.split(", ").collect();
    let path_at = |index: usize| PathBuf::from(OsStr::from_bytes(&unescape(arguments[index])));
    // The calls that end in `at` take a directory before each name.
    let named = |index: usize| match name.trim_end_matches('2').ends_with("at") {
        true => path_at(2 * index).join(path_at(2 * index + 1)),
        false => path_at(index),
    };
    let (last, path) = (arguments[arguments.len() - 1], named(usize::from(name == "linkat")));
    let (mode, number) = (|| u32::from_str_radix(last, 8).unwrap(), || last.parse().unwrap());
    let effect = match name {
        _ if arguments[0].ends_with("(deleted)") && name != "write" => None,
        "fsync" | "fdatasync" => Some(if result == "0" { Effect::Sync } else { Effect::FailedSync }),
        _ if result.starts_with(['-', '?']) => None,
        "open" | "openat" => line.contains("O_CREAT").then(|| Effect::Create(mode())),
        "linkat" => Some(Effect::Create(0o600)),
        "write" => Some(Effect::Write(None, unescape(arguments[1]))),
        "pwrite64" => Some(Effect::Write(Some(number()), unescape(arguments[1]))),
        "ftruncate" => Some(Effect::Truncate(number())),
        "fchmod" => Some(Effect::SetMode(mode())),
        "mkdir" | "mkdirat" => Some(Effect::MakeDirectory),
        "unlink" | "unlinkat" => Some(Effect::Remove),
        _ => Some(Effect::Rename { to: named(1), exchange: last == "RENAME_EXCHANGE" }),
    };
    Some(Call { name: name.into(), ordinal: 0, path, effect, injected: result.ends_with("(INJECTED)") })
}
