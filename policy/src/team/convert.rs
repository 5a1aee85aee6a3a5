//! Carries an agent from one framework to another. [`super::Member::narrow`] then puts it under the policy.

use super::lines::{self, indented};
use super::{Ability, Agent, AgentFile, Fault, Server, claude, front, slug_in, slug_of, stem, template, yaml};
use crate::brief::Framework;
use crate::write_policy::{has_section, without_section};
use crate::{Brief, Slug};

/// `goose run --recipe` takes a task only as a parameter.
const TASK_PARAMETER: &str = "parameters:\n  - key: task\n    input_type: string\n    requirement: optional\n    \
                              default: Follow your instructions.\n    description: What to do, with the dispatch nonce\n";
const TASK_PROMPT: &str = "Your task:\n{{ task | indent(2) }}";

const CLAUDE_TOOLS: [(Ability, &str); 7] = [
    (Ability::Read, "Read"),
    (Ability::Search, "Grep, Glob"),
    (Ability::Todo, "TodoWrite"),
    (Ability::Web, "WebFetch, WebSearch"),
    (Ability::Edit, "Edit, Write"),
    (Ability::Execute, "Bash"),
    (Ability::Dispatch, "Agent"),
];

/// An agent to import.
pub struct Source {
    /// `None` for Copilot and `AGENTS.md`.
    pub framework: Option<Framework>,
    path: String,
    text: String,
    agent: Agent,
}

/// An agent in its new framework.
pub struct Converted {
    pub file: AgentFile,
    /// What the new framework has no words for.
    pub lost: Vec<String>,
}

impl Source {
    /// Tells the format by the file's name. `None` for a file that is no agent.
    pub fn read(path: &str, text: String) -> Result<Option<Self>, Fault> {
        let plain = lines::plain(&text);
        let is_copilot = path.ends_with(".agent.md") || path.contains(".github/agents/");
        let framework = Framework::ALL.into_iter().find(|it| it.suffixes().iter().any(|suffix| path.ends_with(suffix)));
        let bare = |name: &str| Agent { name: name.into(), prompt: plain.trim().into(), ..Agent::default() };
        let (framework, agent) = match framework {
            Some(Framework::Claude) if stem(path) == "AGENTS" => (None, Some(bare("general"))),
            Some(Framework::Claude) if is_copilot => {
                let agent = front::read(&plain)?
                    .map(|front| Agent { name: stem(path).into(), ..claude::agent(&front, &plain) });
                (None, agent.or_else(|| path.ends_with(".agent.md").then(|| bare(stem(path)))))
            }
            Some(known) => (framework, super::read(known, path, &plain)?.map(|(agent, _)| agent)),
            None => (None, None),
        };
        Ok(agent.map(|agent| Self { framework, path: path.into(), text, agent }))
    }

    /// Whether the agent was written for the policy, which a plain conversion would take away.
    pub fn has_policy_section(&self) -> bool {
        has_section(&self.agent.prompt)
    }

    /// The agent with the tools that it had. A file that is already in the right format is kept as it is.
    pub fn convert(&self, to: Framework, brief: Option<&Brief>) -> Converted {
        let folder = to.agents_folder();
        let own = slug_of(&self.agent.name).or_else(|| slug_of(stem(&self.path)));
        let slug = slug_in(brief, &self.agent.name, own.as_ref().map_or("agent", Slug::as_str), &self.path);
        let path = format!("{folder}/{slug}{}", to.suffixes()[0]);
        if self.framework == Some(to) && !self.path.ends_with(".json") {
            return Converted { file: AgentFile { path, text: Ok(self.text.clone()) }, lost: Vec::new() };
        }
        let (mut prompt, mut description) = (without_section(&self.agent.prompt), self.agent.description.clone());
        if self.framework == Some(Framework::Goose) {
            prompt = template::unescaped(prompt.trim_end_matches(TASK_PROMPT));
            description = template::unescaped(&description);
        }
        let description = Some(description.trim()).filter(|text| !text.is_empty());
        let description = description.map_or_else(|| format!("The {slug} agent"), String::from);
        let agent =
            Agent { name: slug.into(), description, prompt: format!("{}\n", prompt.trim()), ..self.agent.clone() };
        let text = match to {
            Framework::Claude => markdown(&agent),
            Framework::Goose => recipe(&agent, &path),
            Framework::Codex => role(&agent),
        };
        let model = agent.model.iter().map(|model| format!("the model {model}"));
        let lost = agent.foreign_tools().into_iter().chain(model).collect();
        Converted { file: AgentFile { path, text: Ok(text) }, lost }
    }
}

fn markdown(agent: &Agent) -> String {
    let abilities = agent.abilities();
    let held = CLAUDE_TOOLS.iter().filter(|(ability, _)| *ability == Ability::Read || abilities.contains(ability));
    let tools = held.map(|(_, tools)| *tools).collect::<Vec<_>>().join(", ");
    // Claude Code would take `---` for the end of the front matter.
    let description = yaml::quoted(&agent.description).replace("--", "-\\u002d");
    format!("---\nname: {}\ndescription: {description}\ntools: {tools}\n---\n\n{}", agent.name, agent.prompt)
}

fn recipe(agent: &Agent, path: &str) -> String {
    let abilities = agent.abilities();
    let developer = [(Ability::Edit, "write, edit"), (Ability::Execute, "shell")];
    let developer: Vec<_> =
        developer.iter().filter(|(it, _)| abilities.contains(it)).map(|(_, tools)| *tools).collect();
    let mut extensions = String::new();
    if !developer.is_empty() {
        extensions +=
            &format!("- type: builtin\n  name: developer\n  available_tools: [{}, tree]\n", developer.join(", "));
    }
    if !abilities.contains(&Ability::Execute) {
        extensions += &Server::reading(&agent.name).goose_item(path);
    }
    if abilities.contains(&Ability::Todo) {
        extensions += "- type: platform\n  name: todo\n";
    }
    format!(
        "version: \"1.0.0\"\ntitle: {}\ndescription: {}\n{TASK_PARAMETER}{}{}extensions:\n{}",
        yaml::quoted(&agent.name),
        yaml::quoted(&template::escaped(&agent.description)),
        yaml::block("instructions", &template::escaped(&agent.prompt)),
        yaml::block("prompt", TASK_PROMPT),
        indented(&extensions, 2),
    )
}

fn role(agent: &Agent) -> String {
    let (abilities, mut role) = (agent.abilities(), toml_edit::DocumentMut::new());
    let mode = if abilities.contains(&Ability::Edit) { "workspace-write" } else { "read-only" };
    role["name"] = agent.name.as_str().into();
    role["description"] = agent.description.as_str().into();
    role["sandbox_mode"] = mode.into();
    role["developer_instructions"] = agent.prompt.as_str().into();
    if !abilities.contains(&Ability::Execute) {
        role["features"] = toml_edit::table();
        role["features"]["shell_tool"] = false.into();
    }
    role.to_string()
}
