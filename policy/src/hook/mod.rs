//! What the PreToolUse hook decides: which role may call which tool, and which shell commands need a question first.

mod args;
mod code;
mod programs;
mod role;
mod rules;
mod shell;
mod syntax;
mod word;
mod wrappers;

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

pub use self::role::{Harness, gate, needs_policy};
pub use self::shell::judge;
pub use self::syntax::is_shallow;
use crate::{Refusal, refuse, text};

/// A tool call, as the harness describes it.
#[derive(Debug, Deserialize)]
pub struct Event {
    pub hook_event_name: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Only Codex sends this.
    pub turn_id: Option<Value>,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
    agent_id: Option<String>,
    agent_type: Option<String>,
    mcp_server: Option<Value>,
}

const SHELL_TOOLS: [&str; 4] = ["Bash", "exec_command", "shell", "shell_command"];

impl Event {
    /// The shell text that the call would run, if any.
    pub fn command(&self) -> Result<Option<Cow<'_, str>>, Refusal> {
        let given = self.tool_input.get("command").or(self.tool_input.get("cmd"));
        let quoted = |word: &Value| format!("'{}' ", word.as_str().unwrap_or_default().replace('\'', r"'\''"));
        Ok(match (self.tool_name.as_str(), given) {
            ("", _) => refuse!("the event has no tool_name"),
            ("Monitor", Some(Value::String(command))) => Some(command.into()),
            (tool, _) if !SHELL_TOOLS.contains(&tool) => None,
            (_, Some(Value::String(command))) => Some(command.into()),
            (_, Some(Value::Array(words))) => Some(words.iter().map(quoted).collect()),
            (tool, _) => refuse!("the {tool} call has no command"),
        })
    }
}

/// The kind of harm that a command may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Files,
    Git,
    Merges,
    Services,
    Host,
}

/// Why a command needs a question first.
#[derive(Debug)]
pub struct Concern {
    pub class: Class,
    /// What the command does, as the rest of a sentence.
    does: &'static str,
    /// The simple command at fault.
    command: Option<String>,
}

impl Concern {
    pub const TOO_DEEP: Self = Self::new(Class::Host, "is nested too deeply to be checked");
    const UNPARSED: Self = Self::new(Class::Host, "does not parse as shell, so it cannot be checked");

    const fn new(class: Class, does: &'static str) -> Self {
        Self { class, does, command: None }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.command {
            Some(command) => write!(f, "{:?}: `{}`", self.class, text::visible(&text::shorten(command, 160)))?,
            None => write!(f, "{:?}: this command", self.class)?,
        }
        write!(f, " {}", self.does)
    }
}
