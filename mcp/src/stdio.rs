//! Standard input and output without tokio's helper threads, whose hand-overs would double a call's time.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::FileType;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

pub fn transport() -> (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>) {
    let input = pollable(std::io::stdin()).and_then(|it| pipe::Receiver::from_owned_fd_unchecked(it).ok());
    let output = pollable(std::io::stdout()).and_then(|it| pipe::Sender::from_owned_fd_unchecked(it).ok());
    (
        input.map_or_else(|| Box::new(tokio::io::stdin()) as _, |it| Box::new(it) as _),
        output.map_or_else(|| Box::new(tokio::io::stdout()) as _, |it| Box::new(it) as _),
    )
}

/// Harnesses give pipes or sockets. A terminal or a file is left as it is.
fn pollable(stream: impl AsFd) -> Option<OwnedFd> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(&stream).ok()?.st_mode);
    (kind.is_fifo() || kind.is_socket()).then(|| rustix::io::ioctl_fionbio(&stream, true).ok())??;
    stream.as_fd().try_clone_to_owned().ok()
}
