//! The caller's side of a sandbox.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use serde::Serialize;

use crate::channel::{self, Report};
use crate::problem::During;
use crate::{Mounts, Problem, Program, Spec, lock, sys};

/// A launcher and all that runs under it. They end when this is dropped or its process dies, whichever thread made it.
///
/// No step waits for the launcher. If one fails there, [`Self::wait`] says so.
pub struct Sandbox {
    launcher: Child,
    socket: UnixStream,
}

impl Sandbox {
    /// Executes the `agentteams-sandbox` beside the running program, which makes the namespaces and first mounts.
    pub fn start(spec: &Spec) -> Result<Self, Problem> {
        let abi = lock::required_abi(spec.network || spec.terminal)?;
        // Only the directory is used: the name gains " (deleted)" when an upgrade replaces the file.
        let path = std::env::current_exe().during("find the running program")?.with_file_name("agentteams-sandbox");
        let (socket, theirs) = UnixStream::pair().during("make a socket pair")?;
        let mut command = Command::new(&path);
        command.env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let launcher = command.spawn().map_err(|cause| Problem::Launcher { path, cause: cause.to_string() })?;
        drop(command);
        let sandbox = Self { launcher, socket };
        sandbox.send(&(spec, abi), &[])?;
        Ok(sandbox)
    }

    /// Adds the last mounts, over the first, and gives up all privilege.
    pub fn seal(&self, mounts: &Mounts) -> Result<(), Problem> {
        self.send(mounts, &[])
    }

    /// Starts the program. `outputs` are its standard output and error. Without `input` it reads `/dev/null`.
    pub fn run(
        &self,
        program: &Program,
        input: Option<BorrowedFd<'_>>,
        outputs: [BorrowedFd<'_>; 2],
    ) -> Result<(), Problem> {
        self.send(program, &outputs.into_iter().chain(input).collect::<Vec<_>>())
    }

    /// The program's exit status, 128 + N after signal N. By then every process that it started has ended.
    pub fn wait(&self) -> Result<i32, Problem> {
        channel::receive::<Report>(&self.socket).during("hear from agentteams-sandbox, which was killed or crashed")?.0
    }

    /// Ends every process, and returns when they and the mounts are gone.
    pub fn end(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.launcher.wait();
    }

    fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<(), Problem> {
        match channel::send(&self.socket, message, descriptors) {
            // The launcher has given up, and its report says why.
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(()),
            sent => sent.during("instruct agentteams-sandbox"),
        }
    }
}

/// Becomes readable when [`Sandbox::wait`] would not block.
impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}

/// Runs a program on the caller's own standard streams. From here on, Ctrl-C and Ctrl-\ do not end the caller.
pub fn interact(spec: &Spec, program: &Program) -> Result<i32, Problem> {
    sys::ignore_keyboard_signals();
    let sandbox = Sandbox::start(spec)?;
    sandbox.seal(&Mounts::new())?;
    sandbox.run(program, Some(io::stdin().as_fd()), [io::stdout().as_fd(), io::stderr().as_fd()])?;
    sandbox.wait()
}
