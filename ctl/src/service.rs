//! `install-service`: the systemd user unit and its D-Bus activation.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use wire::{LedgerKey, Places, owned};

use crate::context::Context;
use crate::enrol::sibling;
use crate::{Outcome, bus};

pub const UNIT: &str = "agentteams-runner.service";
/// Where the files in `units/` expect the runner, as a package installs it.
const PACKAGED: &str = "/usr/bin/agentteams-runner";

/// The unit, the activation file and the link that enables the unit, in the user's own directories.
fn files(places: &Places) -> [PathBuf; 3] {
    let base = |variable, default| {
        std::env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute()).unwrap_or(places.home.join(default))
    };
    let units = base("XDG_CONFIG_HOME", ".config").join("systemd/user");
    [
        units.join(UNIT),
        base("XDG_DATA_HOME", ".local/share").join(format!("dbus-1/services/{}.service", wire::bus::NAME)),
        units.join("default.target.wants").join(UNIT),
    ]
}

/// Those that are there.
pub fn installed_files(places: &Places) -> Vec<PathBuf> {
    files(places).into_iter().filter(|file| file.symlink_metadata().is_ok()).collect()
}

pub fn install(context: &Context) -> Outcome {
    let (places, runner) = (Places::from_env()?, sibling("agentteams-runner")?);
    LedgerKey::create(&places)?;
    let [unit, activation, link] = files(&places);
    let before = fs::read(&unit).ok();
    if runner == Path::new(PACKAGED) && Path::new("/usr/lib/systemd/user").join(UNIT).exists() {
        // A copy of ours would hide the package's, and its upgrades.
        [&unit, &activation, &link].iter().for_each(|file| drop(fs::remove_file(file)));
    } else {
        let path = runner.to_str().filter(|path| !path.contains(['"', '\'', '\\', '$', '\n']));
        let unfit = || format!("systemd cannot start {}; install it under a plainer path", runner.display());
        let quoted = format!("\"{}\"", path.with_context(unfit)?);
        let text = include_str!("../../units/agentteams-runner.service").replace(PACKAGED, &quoted.replace('%', "%%"));
        owned::write(&unit, text.as_bytes(), 0o644)?;
        let text = include_str!("../../units/dev.agentteams.Runner1.service").replace(PACKAGED, &quoted);
        owned::write(&activation, text.as_bytes(), 0o644)?;
    }
    reload_units()
        .context("the unit is written, but no user manager answers (without one, run `agentteams-runner` yourself)")?;
    let was_running = systemctl(&["is-active", UNIT]).is_ok();
    let restart = was_running && (before != fs::read(&unit).ok() || is_older_than(&runner));
    systemctl(&["enable", UNIT])
        .and_then(|_| systemctl(&[if restart { "restart" } else { "start" }, UNIT]))
        .context("the service did not start; `journalctl --user-unit agentteams-runner` says why")?;
    context.report(&json!({"unit": UNIT, "runner": runner, "enabled": true, "restarted": restart}), || match restart {
        true => format!("{UNIT} was restarted on the new programs.\nNext: agentteams-ctl reload --all"),
        false => {
            format!("{UNIT} is enabled and running. To keep it up while you are logged out: loginctl enable-linger")
        }
    })
}

/// Whether the service started before `program` was installed. dpkg keeps a file's mtime, so the ctime decides.
fn is_older_than(program: &Path) -> bool {
    let compare = || {
        let shown = systemctl(&["show", "--value", "--timestamp=us+utc", "--property=ExecMainStartTimestamp", UNIT])?;
        let started = jiff::civil::DateTime::strptime("%a %F %T%.f UTC", shown.trim())?;
        let file = program.metadata()?;
        let installed = Timestamp::new(file.ctime(), file.ctime_nsec().try_into()?)?;
        anyhow::Ok(jiff::tz::Offset::UTC.to_timestamp(started)? < installed)
    };
    compare().unwrap_or(true)
}

/// Has the user's manager and bus read their files again.
pub fn reload_units() -> Result<()> {
    systemctl(&["daemon-reload"])?;
    bus::on_bus(async |bus| Ok(zbus::fdo::DBusProxy::new(bus).await?.reload_config().await?));
    Ok(())
}

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new("systemctl").arg("--user").args(arguments).output().context("cannot run systemctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
