//! The runner's name on the user's D-Bus. `units/dev.agentteams.Runner1.xml` describes the interface.

use zbus::connection::Builder;

pub const NAME: &str = "dev.agentteams.Runner1";
pub const OBJECT: &str = "/dev/agentteams/Runner1";

/// The user's bus, if the environment names one. Guessing it would let a scratch HOME reach the real service.
pub fn builder<'a>() -> Option<Builder<'a>> {
    ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
        .then(Builder::session)
}

/// No call starts the service: an operator who stopped it to halt the agents must be able to look.
#[zbus::proxy(
    interface = "dev.agentteams.Runner1",
    default_service = "dev.agentteams.Runner1",
    default_path = "/dev/agentteams/Runner1"
)]
pub trait Runner {
    #[zbus(no_autostart)]
    fn status(&self) -> zbus::Result<String>;

    #[zbus(no_autostart)]
    fn reload(&self, project: &str) -> zbus::Result<String>;

    #[zbus(no_autostart)]
    fn report_audit(&self, project: &str, findings: u64) -> zbus::Result<()>;
}
