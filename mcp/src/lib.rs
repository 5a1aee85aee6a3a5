//! The keyless MCP server through which agents read and ask.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
