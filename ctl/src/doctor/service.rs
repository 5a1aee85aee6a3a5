//! Whether the user's systemd will keep the runner going.

use std::path::Path;
use std::process::Command;

use super::{Finding, Subject};
use crate::service::UNIT;

/// What the program printed, if it succeeded.
fn ask(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

pub fn manager(_: &Subject) -> Vec<Finding> {
    let user = ask("id", &["-un"]).unwrap_or_else(|| "$USER".into());
    let bus = match ask("busctl", &["--user", "status", "org.freedesktop.systemd1"]) {
        Some(_) => Finding::good("bus", "the user's D-Bus and systemd answer"),
        None => Finding::fault(
            "bus",
            "the user's D-Bus does not answer, so the runner serves only if started by hand",
            "install dbus-user-session and log in again; after su or sudo: export XDG_RUNTIME_DIR=/run/user/$(id -u)",
        ),
    };
    let unit = |question| ask("systemctl", &["--user", question, UNIT]).is_some();
    let unit = if !unit("is-enabled") {
        Finding::fault("unit", format!("{UNIT} is not enabled"), "agentteams-ctl install-service")
    } else if !unit("is-active") {
        let fix = format!("systemctl --user start {UNIT}; if it fails: journalctl --user-unit {UNIT}");
        Finding::fault("unit", format!("{UNIT} is enabled, but not running"), fix)
    } else {
        Finding::good("unit", format!("{UNIT} is enabled and running"))
    };
    let lingering = if Path::new("/var/lib/systemd/linger").join(&user).exists() {
        Finding::good("lingering", "the runner outlives your last session")
    } else {
        Finding::advice("lingering", "the runner stops when you log out", format!("loginctl enable-linger {user}"))
    };
    vec![bus, unit, lingering]
}
