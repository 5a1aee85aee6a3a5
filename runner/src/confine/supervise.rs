//! Sees one program through in a sandbox: its input, its output, its time and the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use policy::{Refusal, limits, refusal, refuse};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, OFlags, SealFlags};

use sandbox::{Problem, Program, Sandbox};

use super::{Cancel, Ended, Ending};

/// The longest wait before a cancel is noticed.
const TICK: Duration = Duration::from_millis(50);
/// The disk is checked often enough for a program that writes this many bytes a second.
const WRITE_RATE: f64 = 8e9;
const FILES_RESERVED: u64 = 10_000;
/// Each of head and tail, leaving room for the line between them.
const HALF: usize = limits::OUTPUT_BYTES / 2 - 64;

pub fn refusal_for(problem: Problem) -> Refusal {
    match problem {
        Problem::Directory { .. } => refusal!("{problem}; give a cwd that exists in the project"),
        Problem::Program { .. } => {
            refusal!(
                "{problem}; it and its interpreter must be executable, and in the project, a toolchain or an `exec` path"
            )
        }
        Problem::Landlock { needed: sandbox::ABI_SCOPES, found } if found >= sandbox::ABI_NEEDED => refusal!(
            "\"network\": true is refused, because the host's abstract sockets would be within reach: {problem}; \
             use Linux 6.12 or later, or remove `network` from the entry"
        ),
        _ => refusal!(
            "nothing was run, because no sandbox could be built: {problem}; `agentteams-ctl doctor` gives the fix"
        ),
    }
}

pub fn run(
    sandbox: &mut Sandbox,
    mut program: Program,
    stdin: Option<&[u8]>,
    time: Duration,
    disk: &Path,
    cancel: &Cancel,
) -> Result<Ended, Refusal> {
    let failed = |error: io::Error| refusal!("cannot start the program: {error}; try again");
    let Some(mut room) = room_on(disk) else {
        refuse!("the disk of {} is nearly full, and the ledger needs what is left; free some space", disk.display());
    };
    // No single file can outrun the checks below.
    program.file_bytes = Some(room);
    let input = stdin.map(sealed_file).transpose().map_err(failed)?;
    let ((out, out_end), (err, err_end)) = (Stream::open().map_err(failed)?, Stream::open().map_err(failed)?);
    let started = Instant::now();
    sandbox.run(&program, input.as_ref().map(AsFd::as_fd), [out_end.as_fd(), err_end.as_fd()]).map_err(refusal_for)?;
    // Our own writing ends stay open, so the pipes never hang up and only the report ends the wait.
    let (mut streams, mut checked) = ([out, err], started);
    let ending = loop {
        let pause = Duration::from_secs_f64(room as f64 / WRITE_RATE).clamp(Duration::from_millis(1), TICK);
        let mut events = [sandbox.as_fd(), streams[0].pipe.as_fd(), streams[1].pipe.as_fd()]
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        let _ = poll(&mut events, pause.try_into().ok().as_ref());
        let [reported, readable @ ..] = events.map(|it| !it.revents().is_empty());
        if reported {
            let status = sandbox.wait().map_err(refusal_for)?;
            break if room_on(disk).is_some() { Ending::Exited(status) } else { Ending::DiskFull };
        }
        for (stream, _) in streams.iter_mut().zip(readable).filter(|(_, readable)| *readable) {
            stream.read();
        }
        if checked.elapsed() >= pause {
            let Some(left) = room_on(disk) else { break Ending::DiskFull };
            (room, checked) = (left, Instant::now());
        }
        if cancel.is_cancelled() {
            break Ending::Cancelled;
        }
        if started.elapsed() >= time {
            break Ending::TimedOut;
        }
    };
    if !matches!(ending, Ending::Exited(_)) {
        sandbox.end();
    }
    let duration = started.elapsed();
    let [(stdout, cut_out), (stderr, cut_err)] = streams.map(Stream::finish);
    Ok(Ended { ending, duration, stdout, stderr, truncated: cut_out || cut_err, hint: None })
}

/// How many bytes may still be written. `None` once the reserve of bytes or of inodes is reached.
fn room_on(disk: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(disk).ok()?;
    disk.f_favail.checked_sub(FILES_RESERVED.min(disk.f_files / 20))?;
    (disk.f_bavail * disk.f_frsize)
        .checked_sub(limits::disk_reserve(disk.f_blocks * disk.f_frsize))
        .filter(|it| *it > 0)
}

fn sealed_file(content: &[u8]) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("stdin", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all_at(content, 0)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::GROW | SealFlags::SHRINK | SealFlags::WRITE)?;
    Ok(file)
}

/// The head and the tail of what a program prints.
struct Stream {
    pipe: PipeReader,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Stream {
    fn open() -> io::Result<(Self, io::PipeWriter)> {
        let (pipe, end) = io::pipe()?;
        rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        Ok((Self { pipe, head: Vec::new(), tail: VecDeque::new(), left_out: 0 }, end))
    }

    /// Whether there was anything.
    fn read(&mut self) -> bool {
        let mut block = [0; 64 << 10];
        let length = self.pipe.read(&mut block).unwrap_or(0);
        let (head, tail) = block[..length].split_at(length.min(HALF - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(limits::OUTPUT_BYTES - HALF);
        self.left_out += self.tail.drain(..excess).len();
        length > 0
    }

    fn finish(mut self) -> (String, bool) {
        while self.read() {}
        let cut = self.left_out > 0;
        if cut {
            self.left_out += self.tail.drain(..self.tail.len() - HALF).len();
            self.head.extend(format!("\n[… {} bytes left out …]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        (String::from_utf8_lossy(&self.head).into_owned(), cut)
    }
}
