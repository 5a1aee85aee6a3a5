//! Runs one test again in a process of its own, as an unprivileged user.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::{assert_has, binary, run};

const INSIDE: &str = "AGENTTEAMS_TEST_INSIDE";
pub const USER_MANAGER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/with-user-systemd");

/// Whether this process was started by [`rerun`].
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Says that the current test cannot run on this host. With `CI=true` that is a failure.
pub fn skip(why: &str) {
    let line = format!("SKIPPED {}: {why}", std::thread::current().name().unwrap_or_default());
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{line}");
    // Not `eprintln!`, whose output the test harness hides.
    std::io::stderr().write_all((line + "\n").as_bytes()).unwrap();
}

/// Runs `test` as a throw-away user with a real `systemd --user`, bus and journal. Use [`super::World::in_session`].
pub fn under_user_manager(test: impl FnOnce()) {
    around_user_manager(|session| session(&[], &[]), test);
}

/// Like [`under_user_manager`], with `outside` run once around the session. It starts the session with two command
/// prefixes: one for the whole session, and one for the test in it.
pub fn around_user_manager(outside: impl FnOnce(&dyn Fn(&[&str], &[&str])), test: impl FnOnce()) {
    if is_inside() {
        return test();
    }
    outside(&|before, after| again(&[before, &[USER_MANAGER], after].concat()));
}

/// Runs `test` without root's privileges.
pub fn as_normal_user(test: impl FnOnce()) {
    if !rustix::process::getuid().is_root() {
        return test();
    }
    again(&["setpriv", "--reuid=50001", "--regid=50001", "--clear-groups"]);
}

/// Runs `test` as the root of a user and mount namespace, where its mounts are seen by nobody else.
pub fn with_own_mounts(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    if run(Command::new("unshare").args(["-Urm", "true"]), b"").code != 0 {
        return skip("this user cannot make a mount namespace");
    }
    again(&["unshare", "-Urm"]);
}

fn again(wrapper: &[&str]) {
    let printed = rerun(wrapper, &["--exact", "--include-ignored", std::thread::current().name().unwrap()]);
    printed.inspect(|printed| assert_has(printed, "1 passed"));
}

/// Runs this program under `wrapper` and gives its output. `None` if the host cannot do that.
pub fn rerun(wrapper: &[&str], args: &[&str]) -> Option<String> {
    // The build directory may be closed to other users.
    let bin = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in("/var/tmp").unwrap();
    let share = |from: &Path, name: &str| {
        let to = bin.path().join(name);
        let copy = || run(Command::new("install").arg("-m755").args([from, &to]), b"").ok();
        fs::hard_link(from, &to).unwrap_or_else(|_| drop(copy()));
    };
    share(&std::env::current_exe().unwrap(), "tests");
    for name in ["agentteams-ctl", "agentteams-mcp", "agentteams-runner", "agentteams-sandbox"] {
        share(&binary(name), name);
    }
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(bin.path().join("tests"));
    command.args(args);
    let ran = run(command.env(INSIDE, "1").env("AGENTTEAMS_TEST_BIN", bin.path()).current_dir("/"), b"");
    if ran.code == 125 {
        skip(ran.stderr.trim());
        return None;
    }
    std::io::stderr().write_all(ran.stderr.as_bytes()).unwrap();
    Some(ran.ok())
}
