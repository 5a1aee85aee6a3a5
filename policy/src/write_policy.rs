//! The `orchestrator-only` write policy, as it applies to the text of agent files.

/// The tools that an agent other than the orchestrator may declare, in lower case.
pub const READ_ONLY_TOKENS: &[&str] = &[
    "read",
    "search",
    "grep",
    "glob",
    "ls",
    "todo",
    "todowrite",
    "web",
    "fetch",
    "webfetch",
    "websearch",
    "retrieval",
    "codebase",
    "usages",
    "problems",
];

/// The tools that narrowing keeps. On Claude Code they are `Read`, `Grep` with `Glob`, and `TodoWrite`.
pub const NARROWED_TOKENS: &[&str] = &["read", "search", "todo"];

/// The names of the agent that writes. `bridge-orchestrator` does so only on Goose.
pub const ORCHESTRATOR_SLUGS: &[&str] = &["orchestrator", "bridge-orchestrator"];
