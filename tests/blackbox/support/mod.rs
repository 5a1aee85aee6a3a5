//! A scratch home and project, and the ways to reach the product in them.

mod mcp;
mod queue;
mod registry;
mod rust;
pub mod session;
mod shell;
mod terminal;
mod world;

use std::time::{Duration, Instant};

pub use mcp::Mcp;
pub use queue::{Sent, unseal};
pub use registry::{npm_registry, publish_tar, registry};
pub use rust::with_rust;
#[allow(unused_imports, reason = "for tests/install")]
pub use session::around_user_manager;
pub use session::{as_normal_user, skip, under_user_manager, with_own_mounts};
use sha2::Digest;
pub use shell::{Shell, allow, brief_running};
pub use terminal::Terminal;
pub use world::{Ran, World, binary, run};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha2::Sha256::digest(bytes))
}

/// Polls until `probe` gives something. The limit only turns a hang into a failure.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "timed out waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_micros(50), Duration::from_millis(20)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}

/// The string at `key`.
#[track_caller]
pub fn text(value: &serde_json::Value, key: &str) -> String {
    value[key].as_str().unwrap_or_else(|| panic!("no string {key:?} in {value}")).to_owned()
}

/// A field of `/proc/PID/status`, such as `VmRSS`, in MiB.
pub fn memory(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}
