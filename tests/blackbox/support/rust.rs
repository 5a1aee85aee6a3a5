//! The host's Rust toolchain, installed by rustup in a test's home.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{World, run, sha256, skip};

/// The toolchain may be in a home that other users cannot enter, so tests get it by hard links elsewhere.
fn lent() -> PathBuf {
    let test = format!("{} {:?}", env!("CARGO_MANIFEST_DIR"), std::thread::current().name());
    format!("/var/tmp/agentteams-test-rust-{}", &sha256(test)[..12]).into()
}

/// Lets `test`, or the process of another user that it starts, call [`World::install_rust`].
pub fn with_rust(test: impl FnOnce()) {
    struct Remove;
    impl Drop for Remove {
        fn drop(&mut self) {
            let _ = fs::remove_dir_all(lent());
        }
    }
    if std::env::var_os("AGENTTEAMS_TEST_INSIDE").is_some() {
        return test();
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let Some(rustup) = std::env::split_paths(&path).map(|it| it.join("rustup")).find(|it| it.exists()) else {
        return skip("rustup is not installed");
    };
    drop(Remove);
    let (_remove, toolchain) = (Remove, lent().join("toolchains/lent"));
    fs::create_dir_all(&toolchain).unwrap();
    let sysroot = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    for (from, into) in [(sysroot.join("bin"), &toolchain), (sysroot.join("lib"), &toolchain), (rustup, &lent())] {
        let copy = |how: &str| run(Command::new("cp").arg(how).args([&from, into]), b"");
        if copy("-RLl").code != 0 {
            copy("-RL").ok();
        }
    }
    fs::write(lent().join("settings.toml"), "version = \"12\"\ndefault_toolchain = \"lent\"\n").unwrap();
    test();
}

impl World {
    pub fn install_rust(&mut self) {
        let bin = self.home.join(".cargo/bin");
        fs::create_dir_all(&bin).unwrap();
        symlink(lent(), self.home.join(".rustup")).unwrap();
        for program in ["rustup", "cargo", "rustc", "rustdoc"] {
            symlink(lent().join("rustup"), bin.join(program)).unwrap();
        }
        self.add_to_path(&bin);
    }
}
