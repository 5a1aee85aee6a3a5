//! git's index, which tells the sandbox what is tracked.
#![no_main]

#[path = "../../runner/src/confine/index.rs"]
mod index;

use std::path::Path;

use index::{Index, Tracked};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let git = tempfile::tempdir_in("/dev/shm").unwrap();
    std::fs::write(git.path().join("index"), bytes).unwrap();
    // A file that counts as tracked is shown to commands, so its name must at least be spelt from the index's bytes.
    if Tracked::read(git.path()).has(Path::new(".env")) {
        assert!(b".env".iter().all(|byte| bytes.contains(byte)));
    }
    if let Some(copy) = Index::read(git.path(), "index").unwrap().assuming_unchanged(&[Path::new("src/a")]) {
        assert_eq!(copy.len(), bytes.len());
        assert!(copy.iter().zip(bytes).rev().skip(20).all(|(new, old)| new | 0x80 == old | 0x80));
    }
});
