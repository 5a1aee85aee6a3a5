//! What an agent can do, in terms that all frameworks share.

use std::collections::BTreeSet;

use super::server::TOOL_PREFIX;
use super::{Agent, claude};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ability {
    Read,
    Search,
    Todo,
    Web,
    Edit,
    Execute,
    Dispatch,
}

/// The names of tools on Claude Code, Copilot and Goose, and in canonical files.
const TOOLS: [(Ability, &str); 7] = [
    (Ability::Read, "read view readfile read_file notebookread problems developer agentteams_readfs"),
    (Ability::Search, "search grep glob ls find tree codebase usages retrieval developer agentteams_readfs"),
    (Ability::Todo, "todo todos todowrite"),
    (Ability::Web, "web fetch webfetch websearch"),
    (Ability::Edit, "edit write multiedit notebookedit editfiles createfile write_file text_editor developer"),
    (
        Ability::Execute,
        "execute bash shell powershell runcommands runinterminal runtasks runtests run_command developer",
    ),
    (Ability::Dispatch, "agent task runsubagent custom-agent summon delegate"),
];

/// `Bash(git:*)`, `edit/editFiles` and `developer__shell` give `bash`, `edit` and `shell`.
fn abilities_of(tool: &str) -> impl Iterator<Item = Ability> {
    let known_prefixes = [TOOL_PREFIX, "agentteams_runner__", "agentteams_readfs__", "developer__", "summon__"];
    let name = known_prefixes.iter().find_map(|prefix| tool.strip_prefix(prefix)).unwrap_or(tool);
    let name = claude::tool_of(name).split(['/', ':']).next().unwrap_or_default().to_lowercase();
    TOOLS.into_iter().filter(move |(_, names)| names.split(' ').any(|known| known == name)).map(|(ability, _)| ability)
}

impl Agent {
    pub fn abilities(&self) -> BTreeSet<Ability> {
        match &self.tools {
            Some(tools) => tools.iter().flat_map(|tool| abilities_of(tool)).collect(),
            None => TOOLS.into_iter().map(|(ability, _)| ability).collect(),
        }
    }

    /// Its tools that other frameworks have no name for.
    pub(super) fn foreign_tools(&self) -> Vec<String> {
        self.tools.iter().flatten().filter(|tool| abilities_of(tool).next().is_none()).cloned().collect()
    }
}
