//! `install-service`: the systemd user unit and its D-Bus activation.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use wire::{LedgerKey, Places, owned};

use crate::context::Context;
use crate::enrol::sibling;
use crate::{Outcome, bus};

pub const UNIT: &str = "agentteams-runner.service";
/// Where the files in `units/` expect the runner, as a package installs it.
const PACKAGED: &str = "/usr/bin/agentteams-runner";

/// The unit and the activation file in the user's own directories.
pub fn files(places: &Places) -> [PathBuf; 2] {
    let base = |variable, default| {
        std::env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute()).unwrap_or(places.home.join(default))
    };
    [
        base("XDG_CONFIG_HOME", ".config").join("systemd/user").join(UNIT),
        base("XDG_DATA_HOME", ".local/share").join(format!("dbus-1/services/{}.service", wire::bus::NAME)),
    ]
}

pub fn install(context: &Context) -> Outcome {
    let (places, runner) = (Places::from_env()?, sibling("agentteams-runner")?);
    LedgerKey::create(&places)?;
    let [unit, activation] = files(&places);
    if runner == Path::new(PACKAGED) && Path::new("/usr/lib/systemd/user").join(UNIT).exists() {
        // A copy of ours would hide the package's, and its upgrades.
        [unit, activation].iter().for_each(|file| drop(std::fs::remove_file(file)));
    } else {
        let path = runner.to_str().filter(|path| !path.contains(['"', '\'', '\\', '$', '\n']));
        let quoted = format!(
            "\"{}\"",
            path.with_context(|| format!(
                "systemd cannot start {}; install it under a plainer path",
                runner.display()
            ))?
        );
        let text = include_str!("../../units/agentteams-runner.service").replace(PACKAGED, &quoted.replace('%', "%%"));
        owned::write(&unit, text.as_bytes(), 0o644)?;
        owned::write(
            &activation,
            include_str!("../../units/dev.agentteams.Runner1.service").replace(PACKAGED, &quoted).as_bytes(),
            0o644,
        )?;
    }
    systemctl(&["daemon-reload"])
        .context("the unit is written, but no user manager answers (without one, run `agentteams-runner` yourself)")?;
    bus::on_bus(async |bus| Ok(zbus::fdo::DBusProxy::new(bus).await?.reload_config().await?));
    systemctl(&["enable", "--now", UNIT])
        .context("the service did not start; `journalctl --user-unit agentteams-runner` says why")?;
    context.report(&json!({"unit": UNIT, "runner": runner, "enabled": true}), || {
        format!("{UNIT} is enabled and running. To keep it up while you are logged out: loginctl enable-linger")
    })
}

pub fn systemctl(arguments: &[&str]) -> Result<()> {
    let output = Command::new("systemctl").arg("--user").args(arguments).output().context("cannot run systemctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
