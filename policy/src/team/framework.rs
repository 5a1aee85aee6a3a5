//! Where each framework keeps a team.

use crate::brief::Framework;
use crate::{Refusal, refusal};

impl Framework {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Goose, Self::Codex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Goose => "goose",
            Self::Codex => "codex",
        }
    }

    /// Where a project keeps its agents.
    pub fn agents_folder(self) -> &'static str {
        match self {
            Self::Claude => ".claude/agents",
            Self::Goose => ".goose/recipes",
            Self::Codex => ".codex/agents",
        }
    }

    /// How the names of agent files end, the usual way first.
    pub fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[".md"],
            Self::Goose => &[".yaml", ".yml", ".json"],
            Self::Codex => &[".toml"],
        }
    }

    /// The file that instructs the top-level agent.
    pub fn instructions_file(self) -> &'static str {
        if self == Self::Claude { "CLAUDE.md" } else { "AGENTS.md" }
    }
}

impl std::str::FromStr for Framework {
    type Err = Refusal;

    fn from_str(name: &str) -> Result<Self, Refusal> {
        let known = Self::ALL.into_iter().find(|framework| framework.name() == name);
        known.ok_or_else(|| refusal!("agents cannot be held to the policy on {name:?}; use claude, goose or codex"))
    }
}
