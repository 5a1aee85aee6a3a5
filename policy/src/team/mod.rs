//! A team's agent files, read as each harness reads them: what they declare, their audit, and their narrowed form.
//!
//! [`Team::new`] takes the files as values. [`Team::audit`] gives the `AR_WRITE_POLICY` findings, and
//! [`Member::narrow`] the text that has none.

mod ability;
mod claude;
mod codex;
mod convert;
mod framework;
pub(crate) mod front;
mod goose;
pub(crate) mod lines;
mod name;
mod server;
mod template;
pub(crate) mod yaml;

use std::collections::BTreeMap;

pub use ability::Ability;
pub use convert::{Converted, Source};
pub use name::slug_of;
use name::{slug_in, stem};
use serde::Serialize;
pub use server::Server;

use crate::brief::Framework;
use crate::write_policy::{self, Manifest};
use crate::{Brief, Refusal, refusal, refuse};

/// The code of every finding.
pub const CODE: &str = "AR_WRITE_POLICY";

/// A file in a folder of agents.
#[derive(Clone, Debug)]
pub struct AgentFile {
    /// Relative to the project.
    pub path: String,
    /// The text, or why there is none.
    pub text: Result<String, Fault>,
}

impl AgentFile {
    /// `None` for a file that the harness does not take for an agent.
    pub fn parse(self, framework: Framework) -> Option<Result<Member, Finding>> {
        let Self { path, text } = self;
        match text.and_then(|text| Ok((read(framework, &path, &lines::plain(&text))?, text))) {
            Ok((agent, text)) => agent.map(|(agent, format)| {
                let slug = slug_of(&agent.name).map_or_else(|| agent.name.clone(), |slug| slug.to_string());
                Ok(Member { path, text, agent, orchestrator: false, framework, slug, format })
            }),
            Err(fault) => Some(Err(fault.at(&path))),
        }
    }
}

/// What an agent file says, whatever its format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    /// As the harness knows it.
    pub name: String,
    pub description: String,
    /// For Goose this is a template.
    pub prompt: String,
    pub model: Option<String>,
    /// In the file's own words. `None` is whatever the harness has.
    pub tools: Option<Vec<String>>,
}

/// Something wrong in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub line: usize,
    pub message: String,
    pub fix: String,
}

impl Fault {
    pub fn new(line: usize, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { line, message: message.into(), fix: fix.into() }
    }

    pub fn refusal(self) -> Refusal {
        refusal!("line {}: {}; {}", self.line, self.message, self.fix)
    }

    fn at(self, file: &str) -> Finding {
        Finding { code: CODE, file: file.into(), fault: self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub file: String,
    #[serde(flatten)]
    pub fault: Fault,
}

/// An agent's place in its team.
struct Seat<'a> {
    path: &'a str,
    slug: &'a str,
    orchestrator: bool,
    manifest: Manifest<'a>,
}

impl Seat<'_> {
    fn server(&self) -> Option<Server> {
        Server::granted(self.manifest.brief, self.slug)
    }

    fn keep_tools(&self) -> &[String] {
        self.manifest.brief.agent_policies.get(self.slug).map_or(&[], |policy| &policy.keep_tools)
    }

    fn with_section(&self, body: &str) -> Result<String, Refusal> {
        write_policy::renew_section(body, self.slug, &self.manifest, self.orchestrator)
    }
}

struct Shaped {
    text: String,
    lost: Vec<String>,
}

/// A parsed file of one harness. The `text` that it gets back is the [`lines::plain`] one it was parsed from.
trait Format: Send + Sync {
    fn audit(&self, text: &str, seat: &Seat<'_>) -> Vec<Fault>;
    fn narrow(&self, text: &str, agent: &Agent, seat: &Seat<'_>) -> Result<Shaped, Refusal>;
    fn caveat(&self) -> Option<&'static str> {
        None
    }
}

/// `None` for a file that is no agent.
type Read = Result<Option<(Agent, Box<dyn Format>)>, Fault>;

fn read(framework: Framework, path: &str, plain: &str) -> Read {
    match framework {
        Framework::Claude => claude::read(plain),
        Framework::Goose => goose::read(path, plain),
        Framework::Codex => codex::read(path, plain),
    }
}

/// One agent of a team.
pub struct Member {
    pub path: String,
    /// The file as it is saved.
    pub text: String,
    pub agent: Agent,
    /// Whether this is the one file that is exempt.
    pub orchestrator: bool,
    framework: Framework,
    slug: String,
    format: Box<dyn Format>,
}

/// An agent under the policy.
#[derive(Clone, Debug)]
pub struct Narrowed {
    pub text: String,
    /// What `text` says.
    pub agent: Agent,
    /// The tools and keys that it no longer has.
    pub lost: Vec<String>,
}

impl Member {
    /// The agent's name in the brief. For a name such as `Code Reviewer` that is `code-reviewer`, or else the file's.
    pub fn slug(&self, brief: Option<&Brief>) -> &str {
        slug_in(brief, &self.agent.name, &self.slug, &self.path)
    }

    /// What the operator should know although it is no finding.
    pub fn caveat(&self) -> Option<&'static str> {
        self.format.caveat()
    }

    fn seat<'a>(&'a self, brief: &'a Brief) -> Seat<'a> {
        let manifest = Manifest { brief, framework: self.framework };
        Seat { path: &self.path, slug: self.slug(Some(brief)), orchestrator: self.orchestrator, manifest }
    }

    /// The file under the policy, with every byte kept that need not change. The result is read and audited again.
    pub fn narrow(&self, brief: &Brief) -> Result<Narrowed, Refusal> {
        let seat = self.seat(brief);
        let Shaped { text, lost } = self.format.narrow(&lines::plain(&self.text), &self.agent, &seat)?;
        let reread = read(self.framework, &self.path, &text).ok().flatten();
        let Some((agent, format)) = reread.filter(|(agent, _)| agent.name == self.agent.name) else {
            refuse!("its layout cannot be edited line by line; write it with one key a line");
        };
        if let Some(left) = format.audit(&text, &seat).into_iter().next() {
            refuse!("{}; {}", left.message, left.fix);
        }
        Ok(Narrowed { text: lines::saved_like(&self.text, &text), agent, lost })
    }
}

/// The agents of one framework in one project.
pub struct Team {
    pub framework: Framework,
    pub members: Vec<Member>,
    /// Links, and files that cannot be read or decoded.
    pub unreadable: Vec<Finding>,
}

impl Team {
    pub fn new(framework: Framework, files: impl IntoIterator<Item = AgentFile>) -> Self {
        Self::of(framework, files.into_iter().filter_map(|file| file.parse(framework)))
    }

    /// For files that were parsed one by one, perhaps on several threads.
    pub fn of(framework: Framework, parsed: impl IntoIterator<Item = Result<Member, Finding>>) -> Self {
        let (mut members, mut unreadable) = (Vec::new(), Vec::new());
        for file in parsed {
            match file {
                Ok(member) => members.push(member),
                Err(finding) => unreadable.push(finding),
            }
        }
        let depth = |member: &&mut Member| member.path.matches('/').count();
        let mut leads: Vec<_> =
            members.iter_mut().filter(|it| write_policy::is_orchestrator(&it.slug, framework)).collect();
        leads.sort_by_key(depth);
        if let [first, rest @ ..] = &mut leads[..] {
            first.orchestrator = rest.first().is_none_or(|second| depth(second) > depth(first));
        }
        Self { framework, members, unreadable }
    }

    /// Every finding, by file and line.
    pub fn audit(&self, brief: &Brief) -> Vec<Finding> {
        let mut findings = [self.unreadable.clone(), self.namesakes()].concat();
        for member in &self.members {
            let faults = member.format.audit(&lines::plain(&member.text), &member.seat(brief));
            findings.extend(faults.into_iter().map(|fault| fault.at(&member.path)));
        }
        findings.sort_by(|a, b| (&a.file, a.fault.line).cmp(&(&b.file, b.fault.line)));
        findings
    }

    /// Files that share a name, which narrowing cannot mend.
    pub fn namesakes(&self) -> Vec<Finding> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for member in &self.members {
            by_name.entry(&member.agent.name).or_default().push(member);
        }
        let mut findings = Vec::new();
        for (name, group) in by_name.iter().filter(|(_, group)| group.len() > 1) {
            for (index, member) in group.iter().enumerate().filter(|(_, member)| !member.orchestrator) {
                let other = &group[usize::from(index == 0)].path;
                let message = format!("{other} is also named {name}, and the harness loads only one of them");
                let line = member.text.lines().position(|line| line.starts_with("name")).map_or(1, |at| at + 1);
                findings.push(Fault::new(line, message, "rename or remove one").at(&member.path));
            }
        }
        findings
    }
}

/// The project's instructions with the section that makes the top-level agent the orchestrator.
pub fn instruct_orchestrator(instructions: &str, manifest: &Manifest<'_>) -> Result<String, Refusal> {
    write_policy::renew_section(instructions, write_policy::ORCHESTRATOR_SLUGS[0], manifest, true)
}
