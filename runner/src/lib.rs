//! The service that holds the ledger key, checks requests and lands changes.

pub mod confine;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
