//! The brief's rules that its types cannot state.

use super::{Args, Brief, Entry, Gate, POLICY_KEYS};
use crate::{Refusal, RelPath, command, limits, refusal, refuse, text};

/// Tools that write, run or dispatch on some harness, in lower case.
const NEVER_KEPT: [&str; 23] = [
    "agent",
    "apply_patch",
    "bash",
    "delegate",
    "developer",
    "edit",
    "editfiles",
    "enterworktree",
    "exec_command",
    "execute",
    "monitor",
    "multiedit",
    "notebookedit",
    "powershell",
    "repl",
    "runcommands",
    "shell",
    "spawn_agent",
    "summon",
    "task",
    "text_editor",
    "write",
    "write_stdin",
];

/// Puts the key in front of what is wrong with it.
fn at<T>(key: std::fmt::Arguments<'_>, result: Result<T, Refusal>) -> Result<T, Refusal> {
    result.map_err(|fault| refusal!("{key}: {fault}"))
}

/// A misspelt policy key would otherwise be taken for the generator's, and its rule dropped in silence.
pub(super) fn no_near_miss(key: &str) -> Result<(), Refusal> {
    let bare = |key: &str| key.to_lowercase().replace(['_', '-', ' '], "");
    let typed = bare(key);
    let near = |known: &str| known.len().abs_diff(typed.len()) <= 2 && strsim::osa_distance(&typed, known) <= 2;
    match POLICY_KEYS.iter().find(|known| near(&bare(known))) {
        Some(known) => refuse!("{key}: this is not a policy key and would be ignored; did you mean \"{known}\"?"),
        None => Ok(()),
    }
}

pub(super) fn check(brief: &Brief) -> Result<(), Refusal> {
    for (agent, policy) in &brief.agent_policies {
        let key = format!("agent_policies.{agent}");
        for (index, entry) in policy.commands.iter().enumerate() {
            check_entry(entry, brief).map_err(|fault| refusal!("{key}.commands[{index}].{fault}"))?;
        }
        at(format_args!("{key}.read"), host_paths(&policy.read))?;
        if let Some((name, _)) = policy.env.iter().find(|(name, value)| !is_variable(name) || value.contains('\0')) {
            refuse!(
                "{key}.env: {name:?} cannot be set; use a name of letters, digits and `_`, and a value without NUL"
            );
        }
        if policy.max_uses == Some(0) {
            refuse!("{key}.max_uses: 0 would refuse every request; use 1 or more, or leave it out");
        }
        if let Some(tool) = policy.keep_tools.iter().find(|tool| !may_be_kept(tool)) {
            refuse!("{key}.keep_tools: {tool:?} could write, run or dispatch; list only exact names of other tools");
        }
    }
    for (name, gate) in &brief.proposal_gates {
        check_gate(gate).map_err(|fault| refusal!("proposal_gates.{name}.{fault}"))?;
    }
    for (agent, confinement) in &brief.confined_programs {
        let key = format!("confined_programs.{agent}");
        if confinement.exec.is_empty() {
            refuse!("{key}.exec: an empty list allows no program; name a directory such as \"/usr/bin\"");
        }
        at(format_args!("{key}.exec"), host_paths(&confinement.exec))?;
        for directory in &confinement.write {
            at(format_args!("{key}.write"), directory.trim_end_matches('/').parse().and_then(outside_control_plane))?;
        }
    }
    for (agent, grant) in &brief.mcp_grants {
        if agent.as_str() == "orchestrator" {
            refuse!("mcp_grants.orchestrator: the orchestrator approves changes, so it cannot ask for them; remove it");
        }
        if grant.tools.is_empty() {
            refuse!("mcp_grants.{agent}.tools: the list is empty; add \"read_file_hashed\", or remove the agent");
        }
        if let Some(tool) = grant.tools.iter().find(|tool| !tool.granted_by().iter().all(|it| grant.tools.contains(it)))
        {
            refuse!("mcp_grants.{agent}.tools: {tool} comes with {}; list that", text::list(tool.granted_by()));
        }
    }
    Ok(())
}

fn check_entry(entry: &Entry, brief: &Brief) -> Result<(), Refusal> {
    at(format_args!("prefix"), command::check_program(&entry.prefix))?;
    match &entry.args {
        Args::Any if entry.network => {
            refuse!(
                "network: with \"args\": \"any\" the agent could send the project anywhere; spell out the arguments"
            )
        }
        Args::Patterns(patterns) if entry.variadic && patterns.is_empty() => {
            refuse!("variadic: there is no pattern to repeat; add one to \"args\"")
        }
        _ => {}
    }
    at(format_args!("cwd"), entry.directory())?;
    for glob in &entry.writes {
        let start =
            glob.literal_start().ok_or_else(|| refusal!("\"{glob}\" must start with a directory, as in \"gen/*\""));
        at(format_args!("writes"), start.and_then(outside_control_plane))?;
    }
    if let Some(gate) = entry.stdin_gates.iter().find(|gate| !brief.proposal_gates.contains_key(*gate)) {
        refuse!("stdin_gates: there is no gate {gate:?}; define it in proposal_gates");
    }
    if !(1..=limits::COMMAND_SECONDS_MAX).contains(&entry.timeout) {
        refuse!("timeout: {} is out of range; use 1 to {} seconds", entry.timeout, limits::COMMAND_SECONDS_MAX);
    }
    Ok(())
}

fn check_gate(gate: &Gate) -> Result<(), Refusal> {
    at(format_args!("argv"), command::check_program(&gate.argv))?;
    for (index, argument) in gate.argv.iter().enumerate() {
        if ["{file}", "{path}"].iter().any(|hole| argument.contains(hole) && (argument != hole || index == 0)) {
            refuse!(
                "argv: {argument:?} cannot be filled in; give {{file}} and {{path}} as whole arguments after the program"
            );
        }
    }
    at(format_args!("exec"), host_paths(&gate.exec))
}

fn host_paths(paths: &[String]) -> Result<(), Refusal> {
    let plain = |path: &str| !path.contains('\0') && !path.split('/').any(|segment| segment == "..");
    match paths.iter().find(|path| !(path.starts_with('/') || path.starts_with("~/")) || !plain(path)) {
        Some(path) => refuse!("{path:?} must start with `/` or `~/` and have no `..` segment"),
        None => Ok(()),
    }
}

fn outside_control_plane(path: RelPath) -> Result<(), Refusal> {
    if path.is_control_plane(None) {
        refuse!("{path} is in the control plane, which no command may write; remove it");
    }
    Ok(())
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn may_be_kept(tool: &str) -> bool {
    let name = tool.to_lowercase();
    let exact = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    // `mcp__server` alone stands for every tool of that server, and ours are given by `mcp_grants`.
    let whole_or_ours =
        name.strip_prefix("mcp__").is_some_and(|it| !it.contains("__") || it.starts_with("agentteams_runner"));
    exact && !whole_or_ours && !NEVER_KEPT.contains(&name.trim_start_matches("developer__"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::Brief;

    fn load(mut keys: Value) -> Result<Brief, String> {
        keys["write_policy"] = "orchestrator-only".into();
        Brief::parse(keys.to_string().as_bytes()).map_err(|fault| fault.0)
    }

    #[test]
    fn an_error_starts_with_its_key() {
        let agent = |policy: Value| json!({"agent_policies": {"a": policy}});
        let entry = |entry: Value| agent(json!({"commands": [entry]}));
        for (keys, start) in [
            (json!({"protected_path": []}), "protected_path: "),
            (json!({"mcpGrants": {}}), "mcpGrants: "),
            (json!({"agent_policies": {"Coder": {}}}), "agent_policies"),
            (agent(json!({"write_scope": []})), "agent_policies.a.write_scope: unknown field"),
            (agent(json!({"write_scopes": ["src/", "*"]})), "agent_policies.a.write_scopes[1]: "),
            (agent(json!({"keep_tools": ["Bash"]})), "agent_policies.a.keep_tools: "),
            (agent(json!({"read": ["data"]})), "agent_policies.a.read: "),
            (agent(json!({"env": {"A=B": ""}})), "agent_policies.a.env: "),
            (entry(json!({"prefix": ["/bin/bash"]})), "agent_policies.a.commands[0].prefix: "),
            (entry(json!({"prefix": ["x"], "args": [".*"]})), "agent_policies.a.commands[0].args: "),
            (entry(json!({"prefix": ["x"], "args": "any", "network": true})), "agent_policies.a.commands[0].network: "),
            (entry(json!({"prefix": ["x"], "writes": ["*.o"]})), "agent_policies.a.commands[0].writes: "),
            (entry(json!({"prefix": ["x"], "cwd": "../x"})), "agent_policies.a.commands[0].cwd: "),
            (entry(json!({"prefix": ["x"], "timeout": 7201})), "agent_policies.a.commands[0].timeout: "),
            (entry(json!({"prefix": ["x"], "stdin_gates": ["g"]})), "agent_policies.a.commands[0].stdin_gates: "),
            (json!({"proposal_gates": {"g": {"argv": ["x", "--in={file}"]}}}), "proposal_gates.g.argv: "),
            (json!({"confined_programs": {"a": {"exec": ["/usr"], "write": [".git"]}}}), "confined_programs.a.write: "),
            (json!({"mcp_grants": {"orchestrator": {"tools": ["write_file"]}}}), "mcp_grants.orchestrator: "),
            (json!({"mcp_grants": {"a": {"tools": ["shell"]}}}), "mcp_grants.a.tools[0]: "),
        ] {
            let error = load(keys).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn keys_of_the_generator_and_keys_without_effect_load() {
        let entry = json!({"prefix": ["x"], "sandbox": "os", "allow_unresolved_launcher_with_package_store": true});
        let brief = load(json!({
            "project_name": "p", "allow_unconfined_runs": true, "protected_paths": null,
            "agent_policies": {"a": {"commands": [entry]}}
        }));
        assert_eq!(brief.unwrap().keys().as_object().unwrap().len(), 2);
        Brief::parse(crate::brief::EXAMPLE.as_bytes()).unwrap();
    }
}
