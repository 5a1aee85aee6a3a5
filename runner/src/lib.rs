//! The service that holds the ledger key, checks requests and lands changes.

mod bus;
mod confine;
mod engine;
mod fleet;
mod journal;
mod project;
mod service;
mod storage;

use std::process::ExitCode;

const USAGE: &str = "Usage: agentteams-runner

Serves every project that `agentteams-ctl init` has enrolled, until SIGTERM or SIGINT.
`agentteams-ctl install-service` makes it a systemd user service.";

/// sysexits' EX_CONFIG. The unit does not restart on it, because a restart would fail the same way.
const MISCONFIGURED: u8 = 78;

pub fn main() -> ExitCode {
    match std::env::args_os().nth(1).as_ref().map(|argument| argument.to_str()) {
        None => {}
        Some(Some("-h" | "--help")) => return print(USAGE),
        Some(Some("-V" | "--version")) => return print(concat!("agentteams-runner ", env!("CARGO_PKG_VERSION"))),
        Some(_) => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    journal::start();
    service::run().map_or_else(
        |error| {
            tracing::error!("{error:#}");
            if error.is::<policy::Refusal>() { MISCONFIGURED.into() } else { ExitCode::FAILURE }
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print(text: &str) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}
