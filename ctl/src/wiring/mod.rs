//! `wiring`: example settings for a harness, a check of its live ones, and a trial of its sandbox.

mod machine;
mod probe;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
pub use machine::Machine;
use policy::Brief;
use policy::brief::Framework;
use policy::text::{self, count, visible};
use policy::wiring::{self, Boundary, Finding, Host, Start};
use serde_json::json;
use wire::Places;

use crate::Outcome;
use crate::context::{Context, brief_path, read_brief};
use crate::team::{self, BriefArg};

/// Set inside our wrapper, whose boundary differs.
pub const WRAPPED: &str = "AGENTTEAMS_WRAPPED";
/// Set by `launch`, because a sandbox hides the enrolment that names the brief.
pub const BRIEF: &str = "AGENTTEAMS_BRIEF";
/// Claude Code, Codex and Goose each set one of these for the commands that they run.
const HARNESS_MARKS: [&str; 4] = ["CLAUDECODE", "CODEX_THREAD_ID", "AGENT_SESSION_ID", "GOOSE_TERMINAL"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write example settings to merge into a harness's own
    Emit(Which),
    /// Report each way in which the live settings leave a harness unconfined
    Check {
        #[command(flatten)]
        which: Which,
        /// Judge them as `launch` does, with its settings on top
        #[arg(long)]
        launch: bool,
    },
    /// From inside a harness's sandbox, try to get past it, changing nothing
    Probe(BriefArg),
}

#[derive(clap::Args)]
struct Which {
    /// claude, codex or goose [default: those that the project uses]
    harness: Option<Framework>,
    #[command(flatten)]
    brief: BriefArg,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let (root, places) = (context.root()?, Places::from_env()?);
    let load = |given: &BriefArg| {
        let passed = Machine.variable(BRIEF).filter(|_| context.project.is_none()).map(Into::into);
        let path = brief_path(&root, given.brief.clone().or(passed).as_deref())?;
        let brief = read_brief(&path)?;
        anyhow::Ok((boundary(&places, &root, &path, &brief)?, brief))
    };
    match args.action {
        Action::Emit(which) => {
            let (boundary, brief) = load(&which.brief)?;
            emit(context, &boundary, &brief, &which.harnesses(&root, &brief))
        }
        Action::Check { which, launch } => {
            let (boundary, brief) = load(&which.brief)?;
            let start = if launch { Start::Launch } else { Start::Plain };
            check(context, &boundary, start, &which.harnesses(&root, &brief))
        }
        Action::Probe(given) => probe::run(context, load(&given)?.0),
    }
}

impl Which {
    fn harnesses(&self, root: &Path, brief: &Brief) -> Vec<Framework> {
        self.harness.map(|it| vec![it]).or(brief.write_policy_frameworks.clone()).unwrap_or_else(|| in_use(root))
    }
}

/// The harnesses that have files in the project, or Claude Code if none has. Goose needs no settings to be of concern.
fn in_use(root: &Path) -> Vec<Framework> {
    let has_files = |harness: &Framework| !Machine.list(&root.join(format!(".{}", harness.name()))).is_empty();
    let mut used: Vec<_> = Framework::ALL.into_iter().filter(has_files).collect();
    used.extend(used.is_empty().then_some(Framework::Claude));
    used
}

pub fn boundary(places: &Places, root: &Path, path: &Path, brief: &Brief) -> Result<Boundary> {
    let ctl = std::env::current_exe().context("cannot find the running program")?;
    let path = path.canonicalize()?;
    let git = wire::git::directory(root).map(|own| wire::git::common_directory(&own));
    Ok(Boundary::new(&places.site(root, &path), brief.privilege_profile, &ctl, git.as_deref(), &Machine))
}

fn emit(context: &Context, boundary: &Boundary, brief: &Brief, harnesses: &[Framework]) -> Outcome {
    let examples: Vec<_> = harnesses.iter().map(|it| wiring::example(*it, boundary, brief, &Machine)).collect();
    examples.iter().try_for_each(|example| team::save(&boundary.root, example.path, &example.text))?;
    context.report(&json!({"examples": examples}), || {
        let lines = examples.iter().map(|it| format!("Wrote {}. Merge it into {}.\n", it.path, it.merge_into));
        lines.collect::<String>()
            + "Then run `agentteams-ctl wiring check`. `agentteams-ctl launch` needs no merging, and only it confines Goose."
    })
}

fn check(context: &Context, boundary: &Boundary, start: Start, harnesses: &[Framework]) -> Outcome {
    let mut findings = Vec::new();
    // Goose needs no file in the project to look confined.
    for harness in Framework::ALL.into_iter().filter(|it| harnesses.contains(it) || *it == Framework::Goose) {
        let new: Vec<_> = wiring::check(harness, boundary, start, &Machine);
        let new: Vec<_> = new.into_iter().filter(|finding| !findings.contains(finding)).collect();
        findings.extend(new);
    }
    let here = std::env::current_dir()?;
    if start == Start::Plain
        && harnesses.contains(&Framework::Claude)
        && here != boundary.root
        && here.starts_with(&boundary.root)
    {
        findings.push(Finding {
            file: boundary.shown(&here),
            key: String::new(),
            message: "started in this sub-folder, Claude Code reads none of the project's settings".into(),
            fix: "start it in the project's root, or with `agentteams-ctl launch claude`".into(),
        });
    }
    let names = text::list(harnesses.iter().map(|harness| harness.name()));
    context.report(&json!({"findings": findings, "harnesses": harnesses}), || match findings.len() {
        0 => format!("No findings in the settings of {names}. `agentteams-ctl wiring probe` tests a running sandbox."),
        found => format!("{}{} in the settings of {names}.", words(&findings), count(found, "finding")),
    })?;
    Ok(ExitCode::from(u8::from(!findings.is_empty())))
}

pub fn words(findings: &[Finding]) -> String {
    let lines = |Finding { file, key, message, fix }: &Finding| {
        let place = if key.is_empty() { file.clone() } else { format!("{file}: {key}") };
        format!("{}: {}\n  fix: {fix}\n", visible(&place), visible(message))
    };
    findings.iter().map(lines).collect()
}

/// Refuses if a harness runs this command and its sandbox is off.
pub fn require_sandbox() -> Result<()> {
    let mark = HARNESS_MARKS.into_iter().find(|name| Machine.variable(name).is_some());
    if let Some(mark) = mark.filter(|_| Places::from_env().is_ok_and(|it| std::fs::File::open(it.ledger_key()).is_ok()))
    {
        bail!(
            "a harness runs this command ({mark} is set) and its sandbox is off, since the ledger key can be opened; \
             the operator must start it again with `agentteams-ctl launch`, or see `agentteams-ctl wiring check`"
        );
    }
    Ok(())
}
