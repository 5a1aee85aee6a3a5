//! The service that holds the ledger key, checks requests and lands changes.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
