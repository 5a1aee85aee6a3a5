//! The keyless launcher that confines commands and gates.

mod spec;

pub use spec::{Limits, Mount, Mounts, Program, Spec, Upper};

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
