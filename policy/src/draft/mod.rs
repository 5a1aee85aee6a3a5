//! A first brief, drafted from a project's agent files and manifests.

mod toolchains;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
pub use toolchains::is_manifest;
use toolchains::{Command, Toolchains};

use crate::brief::Framework;
use crate::path::is_credential_name;
use crate::scope::Scope;
use crate::team::{Ability, Agent, Member, Team};
use crate::{Refusal, Slug, refuse, text, write_policy};

/// Enough for a feature of dozens of files, with its test runs.
const MAX_USES: u32 = 500;

/// Files that run code or steer agents outside the sandbox. Protected where the project has them.
const PROTECTED: [&str; 18] = [
    ".buildkite",
    ".ci",
    ".circleci",
    ".devcontainer",
    ".drone.yml",
    ".forgejo",
    ".gitea",
    ".githooks",
    ".gitlab-ci.yml",
    ".husky",
    ".pre-commit-config.yaml",
    ".travis.yml",
    ".woodpecker",
    ".woodpecker.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "lefthook.yml",
];
/// Protected whether or not they exist. An agent that wrote the last two would instruct the orchestrator.
const ALWAYS_PROTECTED: [&str; 4] = [".github/workflows", ".github/actions", "AGENTS.md", "CLAUDE.md"];

/// What a change often adds.
const USUAL_SCOPES: [&str; 5] = ["src/", "tests/", "docs/", "scripts/", "README.md"];

/// Words in the name of an agent that judges or plans.
const READER_WORDS: [&str; 14] = [
    "review",
    "audit",
    "critic",
    "analy",
    "research",
    "explor",
    "planner",
    "architect",
    "advis",
    "inspect",
    "verif",
    "validat",
    "investigat",
    "security",
];

/// What is known of a project's files.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The paths of files, and of directories with a final `/`.
    pub paths: BTreeSet<String>,
    /// The text of each path for which [`is_manifest`] holds.
    pub manifests: BTreeMap<String, String>,
}

struct Candidate {
    writes: bool,
    web_tools: BTreeSet<&'static str>,
}

/// A brief that waits for the operator's one answer.
pub struct Draft {
    agents: BTreeMap<Slug, Candidate>,
    toolchains: Toolchains,
    scopes: BTreeSet<String>,
    protected: Vec<&'static str>,
    network: bool,
}

impl Draft {
    /// Starts from the safe guess. `None` if there is neither an agent nor a manifest to draft from.
    pub fn new(teams: &[Team], survey: &Survey) -> Option<Self> {
        let mut agents = BTreeMap::<Slug, Candidate>::new();
        let is_agent = |it: &&Member| !write_policy::is_orchestrator(it.slug(None), Framework::Goose);
        for member in teams.iter().flat_map(|team| &team.members).filter(is_agent) {
            let Ok(slug) = member.slug(None).parse::<Slug>() else { continue };
            let writes = seems_to_write(slug.as_str(), &member.agent);
            let candidate = agents.entry(slug).or_insert_with(|| Candidate::new(writes));
            candidate.writes &= writes;
            let declares =
                |tool: &&str| member.agent.tools.as_ref().is_none_or(|tools| tools.iter().any(|it| it == tool));
            candidate.web_tools.extend(["WebFetch", "WebSearch"].into_iter().filter(declares));
        }
        if agents.is_empty() {
            survey.manifests.first_key_value()?;
            agents.insert("coder".parse().ok()?, Candidate::new(true));
        }
        let toolchains = Toolchains::of(survey);
        let exists = |name: &&str| [name.to_string(), format!("{name}/")].iter().any(|it| survey.paths.contains(it));
        let protected: Vec<_> = ALWAYS_PROTECTED.into_iter().chain(PROTECTED.into_iter().filter(exists)).collect();
        let at_top = survey.paths.iter().chain(&toolchains.lock_files).map(String::as_str).chain(USUAL_SCOPES);
        let scopes = at_top.filter(|path| may_be_scope(path, &protected)).map(String::from).collect();
        Some(Self { agents, toolchains, scopes, protected, network: false })
    }

    /// Each agent, and whether it may write.
    pub fn agents(&self) -> impl Iterator<Item = (&Slug, bool)> {
        self.agents.iter().map(|(slug, candidate)| (slug, candidate.writes))
    }

    /// Takes the operator's answer: the agents that may write, `all` or `none`, and `network` to allow fetching
    /// packages. An answer that names no agents keeps the guess.
    pub fn answer(&mut self, answer: &str) -> Result<(), Refusal> {
        let (mut writers, mut network) = (None::<BTreeSet<_>>, false);
        for word in answer.to_lowercase().split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
            match word {
                _ if self.agents.contains_key(word) => writers.get_or_insert_default().extend([word.to_owned()]),
                "all" => writers = Some(self.agents.keys().map(Slug::to_string).collect()),
                "none" => writers = Some(BTreeSet::new()),
                "network" | "+network" => network = true,
                "y" | "yes" => {}
                "n" | "no" => {
                    refuse!("not approved, so nothing was changed; name the agents that may write, or `none`")
                }
                _ => refuse!("there is no agent {word:?}; answer with some of: {}", text::list(self.agents.keys())),
            }
        }
        self.network = network;
        for (slug, candidate) in &mut self.agents {
            candidate.writes = writers.as_ref().map_or(candidate.writes, |writers| writers.contains(slug.as_str()));
        }
        Ok(())
    }

    /// The brief, laid out for a person to read and edit.
    pub fn brief(&self) -> String {
        let each = |part: &dyn Fn(&Slug, &Candidate) -> String| {
            let parts =
                self.agents.iter().map(|(slug, candidate)| format!("    \"{slug}\": {}", part(slug, candidate)));
            parts.collect::<Vec<_>>().join(",\n")
        };
        let keys = [
            "\"write_policy\": \"orchestrator-only\"".to_owned(),
            "\"privilege_profile\": \"confined\"".to_owned(),
            format!("\"agent_policies\": {{\n{}\n  }}", each(&|slug, candidate| self.policy(slug, candidate))),
            format!("\"protected_paths\": {}", line(&json!(self.protected))),
            format!("\"mcp_grants\": {{\n{}\n  }}", each(&|_, candidate| line(&candidate.grant()))),
        ];
        format!("{{\n  {}\n}}\n", keys.join(",\n  "))
    }

    fn policy(&self, slug: &Slug, candidate: &Candidate) -> String {
        let is_for_docs =
            slug.as_str().split('-').any(|word| matches!(word, "doc" | "docs") || word.starts_with("document"));
        let is_doc = |scope: &str| scope.starts_with("doc") && scope.ends_with('/') || scope.ends_with(".md");
        let scopes: Vec<_> =
            self.scopes.iter().filter(|scope| candidate.writes && (!is_for_docs || is_doc(scope))).collect();
        let changes_code = candidate.writes && !is_for_docs;
        let allowed = |command: &&Command| (changes_code || !command.changes) && (self.network || !command.network);
        let commands = self.toolchains.commands.iter().filter(allowed);
        let commands: Vec<_> = commands.map(|command| format!("\n        {}", command.entry())).collect();
        let mut keys = vec![
            format!("\"write_scopes\": {}", line(&json!(scopes))),
            format!("\"commands\": [{}\n      ]", commands.join(",")),
            format!("\"max_uses\": {MAX_USES}"),
        ];
        if self.network && !candidate.web_tools.is_empty() {
            keys.push(format!("\"keep_tools\": {}", line(&json!(candidate.web_tools))));
        }
        format!("{{\n      {}\n    }}", keys.join(",\n      "))
    }
}

impl Candidate {
    fn new(writes: bool) -> Self {
        Self { writes, web_tools: BTreeSet::new() }
    }

    fn grant(&self) -> Value {
        let writing = ["write_file", "delete_file"].into_iter().filter(|_| self.writes);
        json!({"tools": writing.chain(["run_command", "request_status", "read_file_hashed"]).collect::<Vec<_>>()})
    }
}

/// Reviewers often have every tool only because nobody listed theirs, so the name counts too.
fn seems_to_write(slug: &str, agent: &Agent) -> bool {
    let reads = slug.split('-').any(|word| READER_WORDS.iter().any(|start| word.starts_with(start)));
    !reads && agent.abilities().contains(&Ability::Edit)
}

/// Hidden files configure the operator's own tools, so only `.gitignore` is among them.
fn may_be_scope(path: &str, protected: &[&str]) -> bool {
    let name = path.trim_end_matches('/');
    !name.contains('/')
        && (!name.starts_with('.') || name == ".gitignore")
        && !name.eq_ignore_ascii_case("brief.json")
        && name != "venv"
        && !protected.iter().any(|it| it.eq_ignore_ascii_case(name))
        && !is_credential_name(name)
        && Scope::try_from(path.to_owned()).is_ok()
}

fn line(value: &Value) -> String {
    String::from_utf8_lossy(&crate::json::spaced(value)).into()
}
