use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// Tells cheaply whether a file changed. No program can set its change time back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    identity: (u64, u64),
    pub size: u64,
    changed: Duration,
}

impl Stamp {
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }

    /// Whether a further change could get the same time, because older kernels stamp files from a coarse clock.
    pub fn is_fresh(&self) -> bool {
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(self.changed) < Duration::from_millis(20))
    }
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let changed = Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
        Self { identity: (file.dev(), file.ino()), size: file.len(), changed }
    }
}
