//! What becomes of each path that a command changed.

use crate::command::Allowed;
use crate::{Policy, RelPath, Tool};

/// Names under which tools keep what they can make again. They count as ignored in every project.
const CACHE_NAMES: [&str; 16] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".coverage",
    ".tox",
    ".nox",
    ".venv",
    "node_modules",
    ".eslintcache",
    ".nyc_output",
    ".parcel-cache",
    ".turbo",
    ".gradle",
    ".cache",
];
const CACHE_ENDS: [&str; 3] = [".pyc", ".egg-info", ".tsbuildinfo"];

/// Beside one of these, `target` is a build directory. Elsewhere it may well be source.
pub const TARGET_MANIFESTS: [&str; 2] = ["Cargo.toml", "pom.xml"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Dropped,
    Staged,
    /// Kept for the dispatch's next command. It never lands.
    Private,
    /// The run fails, and none of its changes is kept.
    Undeclared,
}

pub fn is_cache_name(name: &str) -> bool {
    CACHE_NAMES.contains(&name) || CACHE_ENDS.iter().any(|end| name.ends_with(end))
}

/// `ignored` is by the real project's rules or as a cache, never by a staged `.gitignore`.
pub fn fate(policy: &Policy, command: &Allowed, path: &RelPath, ignored: bool) -> Fate {
    let (agent, expected) = (command.agent(), command.expected_writes());
    let declared = || policy.in_write_root(agent, path) || command.entry().writes.iter().any(|glob| glob.matches(path));
    // An agent without an MCP grant proposes through the orchestrator, so its scopes alone say what it may write.
    let may_write = || policy.brief().mcp_grants.get(agent).is_none_or(|grant| grant.tools.contains(&Tool::WriteFile));
    let in_own_scope = || expected.is_none() && may_write() && policy.in_scope(agent, path);
    if path.as_str().split('/').any(|segment| segment == ".git") {
        Fate::Dropped
    } else if expected.is_some_and(|paths| paths.contains(path)) {
        Fate::Staged
    } else if ignored {
        Fate::Private
    } else if (declared() || in_own_scope()) && policy.check_unguarded(path).is_ok() {
        Fate::Staged
    } else {
        Fate::Undeclared
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Fate::*;
    use super::*;
    use crate::command::{Asked, allow};

    #[test]
    fn the_first_matching_row_decides() {
        let agent = json!({"write_scopes": ["src/"], "commands": [{"prefix": ["make"], "writes": ["gen/*"]}]});
        let policy = Policy::for_test(json!({
            "agent_policies": {"writer": agent, "reader": agent},
            "confined_programs": {"writer": {"exec": ["/usr"], "write": ["out"]}},
            "mcp_grants": {"reader": {"tools": ["run_command"]}},
            "protected_paths": ["src/locked", "gen/locked"],
        }));
        let expected = ["src/a".to_owned()];
        for (agent, expects, path, ignored, wanted) in [
            ("writer", false, "src/.git/config", true, Dropped),
            ("writer", true, "src/a", true, Staged),
            ("writer", false, "src/a", true, Private),
            ("writer", false, "elsewhere", true, Private),
            ("writer", true, "gen/x/y", false, Staged),
            ("writer", true, "out/x", false, Staged),
            ("writer", false, "src/b", false, Staged),
            ("writer", true, "src/b", false, Undeclared),
            ("writer", false, "src/locked", false, Undeclared),
            ("writer", false, "gen/locked", false, Undeclared),
            ("writer", false, "elsewhere", false, Undeclared),
            ("reader", false, "src/b", false, Undeclared),
            ("reader", false, "gen/x", false, Staged),
        ] {
            let expected_writes = expects.then_some(&expected[..]);
            let asked = Asked { argv: &["make".into()], cwd: None, expected_writes, has_stdin: false };
            let command = allow(&policy, &agent.parse().unwrap(), &asked).unwrap();
            assert_eq!(fate(&policy, &command, &path.parse().unwrap(), ignored), wanted, "{agent} {path}");
        }
    }
}
