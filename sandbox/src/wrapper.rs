//! The profile for a harness that has no sandbox of its own.

use std::path::Path;

use crate::{Mount, Mounts, Spec};

/// Where hosts keep their sockets, which a read-only mount does not close below Landlock ABI 9.
const PRIVATE: [&str; 3] = ["/run", "/tmp", "/dev/shm"];
const PRIVATE_BYTES: u64 = 4 << 30;

impl Spec {
    /// The whole host read-only, with its network and the caller's terminal. `needed` are real paths that stay
    /// visible even if they lie in one of the directories that become private.
    pub fn wrapper<'a>(needed: impl IntoIterator<Item = &'a Path>) -> Self {
        let fixed = [("/", Mount::ReadOnly), ("/dev", Mount::Devices), ("/proc", Mount::Proc)];
        let private = PRIVATE.map(|path| (path, Mount::Temporary { bytes: PRIVATE_BYTES }));
        let mut mounts: Mounts = fixed.into_iter().chain(private).map(|(path, mount)| (path.into(), mount)).collect();
        let resolver = Path::new("/etc/resolv.conf").canonicalize();
        for path in needed.into_iter().map(Path::to_owned).chain(resolver) {
            if PRIVATE.iter().any(|top| path.starts_with(top)) {
                mounts.entry(path).or_insert(Mount::ReadOnly);
            }
        }
        Self { mounts, network: true, terminal: true, limits: None }
    }
}
