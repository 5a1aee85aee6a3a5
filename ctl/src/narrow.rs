//! `narrow`: puts the project's agent files under the policy.

use std::fmt::Write as _;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use policy::Refusal;
use policy::team::{Finding, Team, instruct_orchestrator};
use policy::text::{self, count, visible};
use policy::write_policy::{self, Manifest};
use serde::Serialize;

use crate::Outcome;
use crate::context::Context;
use crate::team::{self, BriefArg};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    brief: BriefArg,
    /// Change the files; without this, only show the diff
    #[arg(long)]
    write: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let root = context.root()?;
    let brief = args.brief.read(&root)?;
    let (teams, notes) = team::under_policy(&root, &brief)?;
    let mut plan = Plan { notes, ..Plan::default() };
    if teams.is_empty() && plan.notes.is_empty() {
        plan.notes.push("There are no agent files in .claude/agents, .goose/recipes or .codex/agents.".into());
    }
    for team in &teams {
        let manifest = Manifest { brief: &brief, framework: team.framework };
        plan.narrow(team, &manifest);
        if !team.members.is_empty() {
            plan.accompany(&root, &manifest);
        }
    }
    if args.write {
        plan.write(&root);
    }
    plan.report(context, "Run it again with --write to apply this.")
}

/// What `narrow` or `import` does to a project.
#[derive(Default, Serialize)]
pub struct Plan {
    changes: Vec<Change>,
    problems: Vec<Problem>,
    pub notes: Vec<String>,
    written: bool,
}

#[derive(Serialize)]
struct Change {
    file: String,
    lost: Vec<String>,
    diff: String,
    #[serde(skip)]
    text: String,
}

#[derive(Serialize)]
struct Problem {
    file: String,
    reason: String,
}

impl Plan {
    /// Notes that `file`, which holds `old`, is to hold `text`.
    pub fn change(&mut self, file: &str, old: Option<&str>, text: String, lost: Vec<String>) {
        if old == Some(&text) || self.changes.iter().any(|change| change.file == file) {
            return;
        }
        let name = visible(file);
        let (before, after) = (old.map_or("/dev/null".into(), |_| format!("a/{name}")), format!("b/{name}"));
        let diff = similar::TextDiff::from_lines(old.unwrap_or_default(), &text);
        let diff = diff.unified_diff().header(&before, &after).to_string();
        self.changes.push(Change { file: file.into(), lost, diff, text });
    }

    pub fn problem(&mut self, file: &str, reason: impl std::fmt::Display) {
        self.problems.push(Problem { file: file.into(), reason: format!("{reason:#}") });
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    fn finding(&mut self, finding: Finding) {
        self.problem(&finding.file, finding.fault.refusal());
    }

    fn narrow(&mut self, team: &Team, manifest: &Manifest<'_>) {
        for member in &team.members {
            match member.narrow(manifest.brief) {
                Ok(narrowed) => self.change(&member.path, Some(&member.text), narrowed.text, narrowed.lost),
                Err(refusal) => self.problem(&member.path, format!("left as it is: {refusal}")),
            }
            self.notes.extend(member.caveat().map(|caveat| format!("{}: {caveat}.", member.path)));
        }
        let unknown = team.members.iter().filter(|member| !member.orchestrator);
        let unknown: Vec<_> = unknown
            .map(|member| member.slug(Some(manifest.brief)))
            .filter(|slug| !manifest.brief.knows(slug))
            .collect();
        if !unknown.is_empty() {
            let names = text::shorten(&text::list(unknown), 400).into_owned();
            let folder = team.framework.agents_folder();
            self.notes.push(format!("{folder}: not in the brief's agent_policies, so not dispatched: {names}."));
        }
        for finding in [team.unreadable.clone(), team.namesakes()].concat() {
            self.finding(finding);
        }
    }

    /// Adds what goes with a narrowed team: the reference, and the top-level agent's instructions.
    pub fn accompany(&mut self, root: &Path, manifest: &Manifest<'_>) {
        let reference = format!("{}/references/write-policy.reference.md", manifest.framework.agents_folder());
        self.revise(root, &reference, |_| Ok(write_policy::reference_doc().into()));
        self.revise(root, manifest.framework.instructions_file(), |old| instruct_orchestrator(old, manifest));
    }

    fn revise(&mut self, root: &Path, file: &str, revised: impl FnOnce(&str) -> Result<String, Refusal>) {
        let planned = || -> Result<_> {
            // CLAUDE.md is often a link to AGENTS.md, and should stay one.
            let real = root.join(file).canonicalize().unwrap_or_else(|_| root.join(file));
            let Some(inside) = real.strip_prefix(root).ok().and_then(Path::to_str).filter(|_| !real.is_symlink())
            else {
                bail!("it is a link to no file in the project; put a copy of its target in its place");
            };
            let old = team::read_optional(&real)?;
            Ok((inside.to_owned(), revised(old.as_deref().unwrap_or_default())?, old))
        };
        match planned() {
            Ok((file, text, old)) => self.change(&file, old.as_deref(), text, Vec::new()),
            Err(error) => self.problem(file, format!("left as it is: {error:#}")),
        }
    }

    pub fn write(&mut self, root: &Path) {
        self.written = true;
        for change in std::mem::take(&mut self.changes) {
            match team::save(root, &change.file, &change.text) {
                Ok(()) => self.changes.push(change),
                Err(error) => self.problem(&change.file, error),
            }
        }
    }

    /// Prints the plan. The exit status is 1 if any file has a problem.
    pub fn report(&self, context: &Context, to_apply: &str) -> Outcome {
        context.report(self, || {
            let mut words: String = self.changes.iter().map(|change| change.diff.replace("\r\n", "\n")).collect();
            words += if words.is_empty() { "" } else { "\n" };
            let losses = self.changes.iter().filter(|change| !change.lost.is_empty());
            let losses = losses.map(|change| format!("{} loses {}", change.file, text::list(&change.lost)));
            let problems = self.problems.iter().map(|problem| format!("{}: {}", problem.file, problem.reason));
            for line in losses.chain(self.notes.iter().cloned()).chain(problems) {
                let _ = writeln!(words, "{}", visible(&line));
            }
            words += &match (count(self.changes.len(), "file"), self.written) {
                _ if self.changes.is_empty() => "Nothing to change.".into(),
                (files, true) => format!("Wrote {files}."),
                (files, false) => format!("{files} would change. {to_apply}"),
            };
            if self.has_problems() {
                let _ = write!(words, " {} left for you, named above.", count(self.problems.len(), "problem"));
            }
            words
        })?;
        Ok(ExitCode::from(u8::from(self.has_problems())))
    }
}
