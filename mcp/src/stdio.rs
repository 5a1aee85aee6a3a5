//! The protocol's lines on standard input and output.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rmcp::model::{CallToolRequest, JsonRpcRequest, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use rustix::fs::FileType;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, Empty};
use tokio::net::unix::pipe;

/// rmcp's own reader drops a line that it cannot parse, such as one with half an emoji. The model would wait for ever.
pub struct Stdio {
    input: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    line: Vec<u8>,
    output: AsyncRwTransport<RoleServer, Empty, Box<dyn AsyncWrite + Send + Unpin>>,
}

/// Skipping a value is more lenient than reading it, so this much can be had from most broken calls.
#[derive(Deserialize)]
struct Call {
    id: RequestId,
}

/// Pipes and sockets are polled, because the hand-overs to tokio's helper threads would double a call's time.
pub fn transport() -> Stdio {
    let input = pollable(io::stdin()).and_then(|it| pipe::Receiver::from_owned_fd_unchecked(it).ok());
    let output = pollable(io::stdout()).and_then(|it| pipe::Sender::from_owned_fd_unchecked(it).ok());
    let input = input.map_or_else(|| Box::new(tokio::io::stdin()) as _, |it| Box::new(it) as _);
    let output = output.map_or_else(|| Box::new(tokio::io::stdout()) as _, |it| Box::new(it) as _);
    Stdio {
        input: BufReader::with_capacity(1 << 16, input),
        line: Vec::new(),
        output: AsyncRwTransport::new(tokio::io::empty(), output),
    }
}

fn pollable(stream: impl AsFd) -> Option<OwnedFd> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(&stream).ok()?.st_mode);
    (kind.is_fifo() || kind.is_socket()).then(|| rustix::io::ioctl_fionbio(&stream, true).ok())??;
    stream.as_fd().try_clone_to_owned().ok()
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: TxJsonRpcMessage<RoleServer>) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    /// It may be dropped at any wait, so a partial line is kept in `self`.
    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        while self.input.read_until(b'\n', &mut self.line).await.ok()? > 0 {
            let line = std::mem::take(&mut self.line);
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            // The general parser tries each kind of message in turn, copying the arguments each time.
            if let Ok(JsonRpcRequest::<CallToolRequest> { id, request, .. }) = serde_json::from_slice(line) {
                return Some(RxJsonRpcMessage::<RoleServer>::request(request.into(), id));
            }
            let error = match serde_json::from_slice(line) {
                Ok(message) => return Some(message),
                Err(error) => error,
            };
            if let Ok(Call { id }) = serde_json::from_slice(line) {
                let words = format!("the call cannot be read: {error}; send whole characters in valid JSON");
                tokio::spawn(
                    self.send(TxJsonRpcMessage::<RoleServer>::error(ErrorData::invalid_request(words, None), Some(id))),
                );
            }
        }
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}
