//! Goose, which has no sandbox of its own on Linux and so runs in our wrapper.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Boundary, ENVIRONMENT, Example, Host, Layer, Review, Seated, Start, text_of};
use crate::brief::Framework;
use crate::team::lines::{Edit, indent_of, indented, plain};
use crate::team::yaml;
use crate::write_policy;

/// The variable that moves all of Goose's directories below one.
pub const PATH_ROOT: &str = "GOOSE_PATH_ROOT";
const TASK: &str = "{key: task, input_type: string, requirement: required, description: The nonce and the work}";

/// Where Goose keeps its files.
pub struct Folders {
    pub config: PathBuf,
    /// Sessions.
    pub data: PathBuf,
    /// Logs and history.
    pub state: PathBuf,
    /// Plugins and skills.
    pub agents: PathBuf,
}

impl Folders {
    pub fn below(top: &Path) -> Self {
        Self {
            config: top.join("config"),
            data: top.join("data"),
            state: top.join("state"),
            agents: top.join(".agents"),
        }
    }

    pub fn live(home: &Path, host: &dyn Host) -> Self {
        let absolute = |name| host.variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let folder = |name, usual| absolute(name).unwrap_or_else(|| home.join(usual)).join("goose");
        absolute(PATH_ROOT).map(|top| Self::below(&top)).unwrap_or_else(|| Self {
            config: folder("XDG_CONFIG_HOME", ".config"),
            data: folder("XDG_DATA_HOME", ".local/share"),
            state: folder("XDG_STATE_HOME", ".local/state"),
            agents: home.join(".agents"),
        })
    }
}

pub(super) fn example(boundary: &Boundary) -> Example {
    Example {
        path: ".goose/hooks.agentteams.example.json",
        merge_into: ".agents/plugins/agentteams/hooks/hooks.json",
        text: hooks(boundary),
    }
}

/// The `hooks/hooks.json` of a plugin.
pub fn hooks(boundary: &Boundary) -> String {
    let hook = json!({"type": "command", "command": boundary.hook(Framework::Goose), "on_failure": "block"});
    format!("{:#}\n", json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
}

/// The operator's arguments, with the orchestrator's instructions. `top` holds the narrowed recipes at their usual paths.
pub fn arguments(given: &[String], team: &[Seated<'_>], top: &Path) -> Vec<String> {
    let mut instructions = write_policy::orchestrator_instructions().to_owned();
    instructions += "\nStart an agent from your shell, with the nonce and the work as its task:\n";
    for (member, narrowed) in team.iter().filter(|(member, _)| !member.orchestrator) {
        let recipe = text_of(&top.join(&member.path));
        let recipe = shlex::try_quote(&recipe).expect("a path has no NUL");
        let (name, description) = (&narrowed.agent.name, &narrowed.agent.description);
        let _ = writeln!(
            instructions,
            "- {name}: {description}\n  `goose run --no-session -q --recipe {recipe} --params task='…'`"
        );
    }
    let mut arguments = given.to_vec();
    if given.first().is_none_or(|word| word.starts_with('-')) {
        arguments.insert(0, "session".into());
    }
    for word in &mut arguments {
        if let Some((member, _)) = team.iter().find(|(member, _)| member.path == word.trim_start_matches("./")) {
            *word = text_of(&top.join(&member.path));
        }
    }
    // A recipe brings its own instructions.
    if matches!(&*arguments[0], "session" | "s" | "run") && !given.iter().any(|word| word.starts_with("--recipe")) {
        arguments.splice(1..1, ["--system".into(), instructions]);
    }
    arguments
}

/// The narrowed recipe, with a parameter `task` that ends its prompt: `goose run --recipe` takes no other text.
pub fn recipe((member, narrowed): &Seated<'_>) -> String {
    let text = plain(&narrowed.text);
    let Some(root) = yaml::parse_loosely(&text).ok().map(|it| it.root).filter(|_| !member.orchestrator) else {
        return text.into();
    };
    let keys = root.get("recipe").map_or(&root, |nested| &nested.value);
    let (mut edit, first) = (Edit::of(&text), &keys.entries()[0]);
    let parameters = keys.get("parameters");
    let declared = parameters.map_or(&[][..], |entry| entry.value.items());
    if declared.iter().any(|parameter| parameter.text_at("key") == Some("task")) {
        return text.into();
    }
    // Goose fills a parameter in before it reads the YAML, so the task's lines must stay inside the block.
    let prompt =
        format!("{}\n\n{{{{ task | indent({}) }}}}\n", keys.text_at("prompt").unwrap_or_default(), first.column + 2);
    let mut added = yaml::block("prompt", prompt.trim_start());
    keys.all("prompt").for_each(|entry| edit.remove(entry));
    match parameters.zip(declared.first()) {
        Some((entry, item)) if !edit.line(entry.line).contains('[') => {
            let dash = edit.item_span(item.line).start;
            edit.insert(dash, indented(&format!("- {TASK}\n"), indent_of(edit.line(dash))));
        }
        Some((entry, _)) => {
            let line = edit.line(entry.line).replacen('[', &format!("[{TASK}, "), 1);
            edit.replace(entry.line..entry.line + 1, line);
        }
        None => {
            parameters.into_iter().for_each(|entry| edit.remove(entry));
            added += &format!("parameters: [{TASK}]\n");
        }
    }
    let end = keys.entries().last().map_or(first.line, |last| edit.span(last).end);
    edit.insert(end, indented(&added, first.column));
    edit.finish()
}

pub(super) fn check(review: &mut Review<'_>) {
    let file = Folders::live(&review.boundary.home, review.host).config.join("config.yaml");
    let config = review.layer(file, |text| yaml::parse(text).map(|it| it.root.json()).map_err(|fault| fault.line));
    let key = "GOOSE_SANDBOX";
    let mut promises = Vec::from_iter(review.host.variable(key).map(|_| Path::new(ENVIRONMENT)));
    if let Some(Layer { file, keys }) = &config {
        review.shadows(file, "extensions", &keys["extensions"]);
        promises.extend(keys.get(key).map(|_| &**file));
    }
    for place in promises.into_iter().filter(|_| review.start == Start::Plain).collect::<Vec<_>>() {
        let fix = "remove it, and start Goose with `agentteams-ctl launch goose`";
        review.report(place, key, "it does nothing on Linux, so Goose runs unconfined", fix);
    }
}
