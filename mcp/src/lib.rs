//! The keyless MCP server through which agents read and ask.

pub mod read;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
