//! The tools as a model sees them. Every word costs tokens in each of its turns.

use policy::{Brief, Slug, Tool, text};
use rmcp::model::ToolAnnotations;
use serde_json::{Value, json};

use crate::read;

pub const INSTRUCTIONS: &str = "You cannot write files or use a shell. These tools ask a runner, which stages your changes for the \
    orchestrator's approval. Pass the dispatch nonce from your task to every tool; reads and commands then see what you have staged.";

/// `agent` is the one that this server serves. Without one, each call names its own.
pub fn describe(tool: Tool, agent: Option<&Slug>, brief: Option<&Brief>) -> rmcp::model::Tool {
    let (words, mut properties, required) = arguments(tool);
    let mut required = required.to_vec();
    if tool != Tool::RequestStatus {
        properties["dispatch"] = string("The nonce from your task");
    }
    if agent.is_none() {
        properties["agent"] = string("Your agent name");
        required.push("agent");
    }
    let mut description = words.to_owned();
    for (name, brief) in brief.iter().flat_map(|brief| brief.mcp_grants.keys().map(move |name| (name, brief))) {
        let who = match agent {
            Some(agent) if agent == name => "You",
            None if brief.tools(name.as_str()).contains(&tool) => name.as_str(),
            _ => continue,
        };
        description += &match tool {
            Tool::RunCommand => format!(
                " {who} may run: {}.",
                text::list(brief.commands(name.as_str()).iter().map(|it| format!("`{it}`")))
            ),
            _ if is_write(tool) => format!(" {who} may change: {}.", text::list(brief.scopes(name.as_str()))),
            _ => continue,
        };
    }
    let schema =
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let reads = !is_write(tool) && tool != Tool::RunCommand;
    rmcp::model::Tool::new(tool.name(), description, rmcp::model::object(schema))
        .annotate(ToolAnnotations::new().read_only(reads))
}

pub fn is_write(tool: Tool) -> bool {
    matches!(tool, Tool::WriteFile | Tool::EditFile | Tool::DeleteFile | Tool::MoveFile)
}

fn string(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn strings(description: &str) -> Value {
    json!({"type": "array", "items": {"type": "string"}, "description": description})
}

fn arguments(tool: Tool) -> (&'static str, Value, &'static [&'static str]) {
    let (path, rationale) = (string("Relative to the project's root"), string("Why, in a sentence, for the reviewer"));
    let base = string("The file's hash from a read or from your last change's new_sha256; \"absent\" for a new file");
    let executable = json!({"type": "boolean", "description": "Sets or clears the execute bit; default: as it is"});
    let plain = json!({"type": "string"});
    match tool {
        Tool::WriteFile => (
            "Create or replace a whole file. To change part of one, use edit_file.",
            json!({
                "path": path, "content": plain, "base_sha256": base, "rationale": rationale,
                "executable": executable, "gates": strings("Further checks to run, by name"),
            }),
            &["dispatch", "path", "content", "base_sha256", "rationale"],
        ),
        Tool::EditFile => (
            "Replace literal text in a file. Edits apply in order, and each `old` must occur exactly once.",
            json!({
                "path": path, "base_sha256": base, "rationale": rationale, "executable": executable,
                "edits": {"type": "array", "items": {"type": "object", "properties": {"old": plain, "new": plain}, "required": ["old", "new"]}},
            }),
            &["dispatch", "path", "base_sha256", "edits", "rationale"],
        ),
        Tool::DeleteFile => (
            "Delete a file.",
            json!({"path": path, "base_sha256": base, "rationale": rationale}),
            &["dispatch", "path", "base_sha256", "rationale"],
        ),
        Tool::MoveFile => (
            "Move or rename a file.",
            json!({"from": path, "to": path, "base_sha256": base, "rationale": rationale}),
            &["dispatch", "from", "to", "base_sha256", "rationale"],
        ),
        Tool::RunCommand => (
            "Run an allowed command, without a shell, on a copy of the project that has your staged changes. Files that it changes are staged.",
            json!({
                "argv": strings("The program and its arguments"), "purpose": string("Why, in a sentence"),
                "cwd": string("A directory in the project"), "expected_writes": strings("The only files that it should change"),
                "stdin_path": string("The path that stdin_content stands for"), "stdin_content": plain,
            }),
            &["dispatch", "argv", "purpose"],
        ),
        Tool::RequestStatus => {
            ("The reply to an earlier call again.", json!({"request_id": string("That reply's id")}), &["request_id"])
        }
        Tool::StagedDiff => (
            "The diff of the changes that you have staged, or were dispatched to review or rework.",
            json!({"path": string("Only this file"), "offset": {"type": "integer"}}),
            &["dispatch"],
        ),
        _ => read::describe(tool),
    }
}
