//! The decisions of agentteams-runner. Every function here takes values, the time among them, and does no I/O.

pub mod brief;
pub mod command;
pub mod draft;
pub mod edit;
pub mod grant;
pub mod hook;
pub mod json;
pub mod limits;
pub mod lockfile;
mod name;
pub mod output;
pub mod path;
pub mod redact;
mod refusal;
mod rules;
pub mod scope;
pub mod team;
pub mod text;
mod tool;
pub mod wiring;
pub mod write_policy;

pub use brief::Brief;
pub use name::{Base, Hex, Sha256, Slug};
pub use path::RelPath;
pub use refusal::Refusal;
pub use rules::{Policy, Site, Writable};
pub use tool::Tool;
