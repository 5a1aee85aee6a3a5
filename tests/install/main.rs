//! Each way to install, then the main job on the installed programs under a real user manager.
//!
//! Run `cargo test --test install`. The builds use that command's profile and target directory.

mod deb;
mod job;
#[allow(dead_code, unused_imports)]
#[path = "../blackbox/support/mod.rs"]
mod support;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use support::{around_user_manager, binary, run};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const PROFILE: &str = if cfg!(debug_assertions) { "dev" } else { "release" };
const PROGRAMS: [&str; 4] = ["agentteams-ctl", "agentteams-mcp", "agentteams-runner", "agentteams-sandbox"];

/// Each build replaces the programs in the target directory, so the tests take turns.
fn take_turn() -> File {
    let turn = File::create(Path::new(SCRATCH).join("install.lock")).unwrap();
    turn.lock().unwrap();
    turn
}

/// A program that builds in the sources.
fn builder(program: &str) -> Command {
    let mut command = Command::new(program);
    // Build scripts that watch the variables which `cargo test` has set would run again.
    let set_by_cargo = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars().map(|(name, _)| name).filter(set_by_cargo).for_each(|name| _ = command.env_remove(name));
    command.env("CARGO_TARGET_DIR", Path::new(SCRATCH).parent().unwrap()).current_dir(SOURCES);
    command
}

/// `source` gives the options that say what `cargo install` is to install.
fn by_cargo(source: impl FnOnce() -> [String; 2]) {
    around_user_manager(
        |session| {
            let _turn = take_turn();
            let open = Permissions::from_mode(0o755);
            let root = tempfile::Builder::new().prefix("agentteams 100% ").permissions(open).tempdir_in("/var/tmp");
            let (root, mut cargo) = (root.unwrap(), builder(env!("CARGO")));
            cargo.args(["install", "--locked", "--profile", PROFILE, "--root"]).arg(root.path()).args(source());
            run(&mut cargo, b"").ok();
            let bin = root.path().join("bin");
            let mut brought: Vec<_> = fs::read_dir(&bin).unwrap().map(|it| it.unwrap().file_name()).collect();
            brought.sort();
            assert_eq!(brought, PROGRAMS);
            // From git, cargo moves the programs out of the target directory.
            let moved = PROGRAMS.into_iter().filter(|name| !binary(name).exists());
            moved.for_each(|name| _ = fs::copy(bin.join(name), binary(name)).unwrap());
            run(Command::new("chmod").args(["-R", "go+rX"]).arg(&bin), b"").ok();
            session(&[], &["env", &format!("AGENTTEAMS_TEST_BIN={}", bin.display())]);
        },
        || job::uninstall(&job::main_job()),
    );
}

#[test]
fn from_a_path() {
    by_cargo(|| ["--path".into(), SOURCES.into()]);
}

#[test]
fn from_a_git_url() {
    by_cargo(|| {
        // A repository of the files as they are now: the checkout may be shallow, or have changes.
        let repository = format!("{SCRATCH}/sources.git");
        let git = |arguments: &[&str]| {
            let mut git = builder("git");
            git.env("GIT_CONFIG_GLOBAL", "/dev/null").args([
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@example.com",
            ]);
            run(git.args(["--git-dir", &repository]).args(arguments), b"")
        };
        git(&["init", "--bare"]).ok();
        git(&["--work-tree", SOURCES, "add", "--all"]).ok();
        if git(&["--work-tree", SOURCES, "diff", "--cached", "--quiet"]).code != 0 {
            git(&["--work-tree", SOURCES, "commit", "--message", "The sources"]).ok();
        }
        ["--git".into(), format!("file://{repository}")]
    });
}
