//! The keyless launcher that confines commands and gates.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
