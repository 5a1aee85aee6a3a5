//! `agentteams-ctl hook`, given events as the harnesses send them.

mod commands;
mod failure;
mod roles;

use serde_json::{Value, json};

use crate::support::{World, assert_has};

#[derive(Debug, PartialEq)]
enum Answer {
    Silent,
    Ask(String),
    Deny(String),
    /// The hook failed and let the call through.
    Unchecked(String),
    /// The hook failed and stopped the call.
    Blocked(String),
}

impl Answer {
    #[track_caller]
    fn denied(self, cause: &str) {
        let Self::Deny(reason) = self else { panic!("not denied: {self:?}") };
        assert_has(reason, cause);
    }
}

fn hook(world: &World, options: &[&str], event: &Value) -> Answer {
    hook_with(world, options, event.to_string().as_bytes())
}

fn hook_with(world: &World, options: &[&str], stdin: &[u8]) -> Answer {
    let ran = world.ctl_with(&[&["hook"], options].concat(), stdin);
    match (ran.code, ran.stdout.is_empty(), ran.stderr.is_empty()) {
        (0, true, true) => Answer::Silent,
        (0, true, false) => Answer::Unchecked(ran.stderr),
        (2, true, false) => Answer::Blocked(ran.stderr),
        _ => {
            let output = &ran.json()["hookSpecificOutput"];
            assert_eq!(output["hookEventName"], "PreToolUse");
            let reason = crate::support::text(output, "permissionDecisionReason");
            match output["permissionDecision"].as_str() {
                Some("ask") => Answer::Ask(reason),
                Some("deny") => Answer::Deny(reason),
                _ => panic!("{output}"),
            }
        }
    }
}

/// A call by the top-level agent.
fn call(tool: &str, input: Value) -> Value {
    json!({"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": tool, "tool_input": input})
}

fn bash(command: &str) -> Value {
    call("Bash", json!({"command": command}))
}

/// The same call by a subagent.
fn by(role: &str, mut event: Value) -> Value {
    (event["agent_id"], event["agent_type"]) = ("a1".into(), role.into());
    event
}

fn with_brief(brief: &Value) -> World {
    let world = World::new();
    world.write("brief.json", brief.to_string());
    world
}
