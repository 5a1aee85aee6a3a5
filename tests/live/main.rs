//! The real Claude Code, Codex and Goose against the real runner, driven by a scripted model. Run `tests/live/run`.

mod agent_files;
mod broken;
mod getting_started;
mod harness;
mod model;
mod promises;
mod stage;
#[allow(dead_code, unused_imports)]
#[path = "../blackbox/support/mod.rs"]
mod support;
