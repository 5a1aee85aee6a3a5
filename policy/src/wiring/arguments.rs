//! The options of each harness that would undo what `launch` passes.

use crate::brief::Framework;
use crate::{Refusal, refuse};

const UNCONFINES: &str = "would take the harness out of its confinement";
const REPLACES: &str = "would replace what `launch` passes; put it in the harness's own files";
const UNHOOKS: &str = "would turn the hook off";
const UNCHECKED: &str = "would load other settings than those that were checked";
const ELSEWHERE: &str = "would run the session in another place; make a work tree with git, and run `launch` there";

/// Options, the starts of the values with which they are refused (any, if there is none), and why.
type Barred = (&'static str, &'static str, &'static str);

const CLAUDE: &[Barred] = &[
    ("--dangerously-skip-permissions --allow-dangerously-skip-permissions", "", UNCONFINES),
    ("--permission-mode", "bypass", UNCONFINES),
    ("--settings --agents --append-system-prompt --append-system-prompt-file", "", REPLACES),
    ("--safe-mode --bare", "", UNHOOKS),
    ("--setting-sources", "", UNCHECKED),
    ("-w --worktree --cloud --desktop --environment", "", ELSEWHERE),
];

const CODEX: &[Barred] = &[
    ("-s --sandbox --dangerously-bypass-approvals-and-sandbox --yolo --full-auto", "", UNCONFINES),
    ("-a --ask-for-approval --approve-for-me", "", UNCONFINES),
    ("-c --config", "sandbox permissions default_permissions approval profile", UNCONFINES),
    ("-c --config", "hooks features= features.hooks features.codex_hooks", UNHOOKS),
    ("-c --config", "agents mcp_servers= mcp_servers.agentteams developer_instructions", REPLACES),
    ("--disable", "hooks codex_hooks", UNHOOKS),
    ("-p --profile", "", UNCHECKED),
    ("-C --cd --worktree --remote --cloud", "", ELSEWHERE),
];

const GOOSE: &[Barred] = &[("--system", "", REPLACES), ("--container", "", UNCONFINES)];

pub fn check_arguments(harness: Framework, arguments: &[String]) -> Result<(), Refusal> {
    let barred = match harness {
        Framework::Claude => CLAUDE,
        Framework::Codex => CODEX,
        Framework::Goose => GOOSE,
    };
    for (index, word) in arguments.iter().enumerate().take_while(|(_, word)| *word != "--") {
        let (option, joined) = match word.strip_prefix("--") {
            Some(_) => word.split_once('=').unwrap_or((word, "")),
            None => word.split_at_checked(2).unwrap_or_default(),
        };
        let value = Some(joined).filter(|it| !it.is_empty()).or(arguments.get(index + 1).map(String::as_str));
        let value = value.unwrap_or_default().trim_start_matches('=').replace([' ', '"', '\''], "");
        for (options, starts, why) in barred {
            if options.split(' ').any(|it| it == option) && starts.split(' ').any(|it| value.starts_with(it)) {
                refuse!("{option}, as given, {why}. Nothing was started");
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_judged_in_every_spelling() {
        let passes = |harness, line: &str| check_arguments(harness, &shlex::split(line).unwrap()).is_ok();
        for line in ["exec -s x", "-sx", "--sandbox=x", "-c sandbox_mode=x", "-c=hooks={}", "--config 'features = {}'"]
        {
            assert!(!passes(Framework::Codex, line), "{line}");
        }
        for line in ["exec -c model=x", "--disable apps", "-c features.apps=false", "exec -- -s", "é", ""] {
            assert!(passes(Framework::Codex, line), "{line}");
        }
        assert!(!passes(Framework::Claude, "--permission-mode=bypassPermissions"));
        assert!(passes(Framework::Claude, "--permission-mode plan -p 'explain --bare'"));
    }
}
