//! `launch`: starts a harness with the wiring passed to that one process. No live settings change.

mod placeholders;
mod worktree;
mod wrapper;

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, bail};
use policy::brief::Framework;
use policy::team::Team;
use policy::wiring::{self, Boundary, Seated, Start, claude, codex};
use policy::{Brief, write_policy};
use tokio::signal::unix::{SignalKind, signal};
use wire::client::Queue;
use wire::places::{ACKS, BIN, MCP_REQUESTS, REQUESTS, SEALED_RESULTS};
use wire::{Enrolment, Places, owned};

use self::placeholders::Placeholders;
use self::wrapper::Wrapper;
use crate::context::{Context, read_brief};
use crate::wiring::{BRIEF, Machine};
use crate::{Outcome, team};

#[derive(clap::Args)]
#[command(arg_required_else_help = true, disable_help_subcommand = true, subcommand_negates_reqs = true)]
#[command(subcommand_value_name = "HARNESS", subcommand_help_heading = "Harnesses")]
pub struct Args {
    #[command(subcommand)]
    harness: Option<Harness>,
    /// Any other program to run in the wrapper, with its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Harness {
    /// Claude Code, in its own sandbox
    Claude(Passed),
    /// Codex, in its own sandbox
    Codex(Passed),
    /// Goose, in the wrapper
    Goose(Passed),
}

#[derive(clap::Args)]
struct Passed {
    /// Passed on to the harness
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub fn run(mut args: Args, context: &Context) -> Outcome {
    let (harness, given) = match args.harness {
        Some(Harness::Claude(passed)) => (Some(Framework::Claude), passed.args),
        Some(Harness::Codex(passed)) => (Some(Framework::Codex), passed.args),
        Some(Harness::Goose(passed)) => (Some(Framework::Goose), passed.args),
        None => (None, args.command.split_off(1)),
    };
    let name = harness.map_or_else(|| &*args.command[0], |harness| harness.name());
    let places = Places::from_env()?;
    worktree::enrol_if_linked(&places, &context.root()?)?;
    let session = Session::new(context.enrolment(&places)?, places, name)?;
    let status = match harness {
        Some(harness) => session.start(harness, &given)?,
        None => {
            refuse_findings(&wiring::check_links(&session.boundary, &Machine))?;
            let _held = session.prepare()?;
            session.wrapper()?.run(&given)?
        }
    };
    Ok(ExitCode::from(status as u8))
}

struct Session {
    enrolment: Enrolment,
    places: Places,
    brief: Brief,
    boundary: Boundary,
    program: PathBuf,
}

impl Session {
    fn new(enrolment: Enrolment, places: Places, name: &str) -> Result<Self> {
        let brief = read_brief(&enrolment.brief)?;
        if *brief.keys() != enrolment.policy {
            bail!("the brief's policy is not the approved one; run `agentteams-ctl reload` to review the change");
        }
        let boundary = crate::wiring::boundary(&places, &enrolment.root, &enrolment.brief, &brief)?;
        Ok(Self { program: find_program(name)?, enrolment, places, brief, boundary })
    }

    fn start(&self, harness: Framework, given: &[String]) -> Result<i32> {
        let (brief, boundary) = (&self.brief, &self.boundary);
        if write_policy::resolve(brief, harness.name())?.is_none() {
            bail!(
                "the brief does not put {0} under the policy; add \"{0}\" to write_policy_frameworks",
                harness.name()
            );
        }
        if harness != Framework::Goose && self.program.starts_with(&boundary.root) {
            bail!(
                "{} lies in the project, where the orchestrator can change it; install it elsewhere",
                self.program.display()
            );
        }
        wiring::check_arguments(harness, given)?;
        refuse_findings(&wiring::check(harness, boundary, Start::Launch, &Machine))?;
        let files = team::load(&boundary.root, harness);
        let team = narrowed(&files, brief)?;
        match harness {
            Framework::Claude => {
                self.make_queues()?;
                let failure = self.command(claude::arguments(boundary, brief, &team)?, given).exec();
                Err(failure).with_context(|| format!("cannot start {}", self.program.display()))
            }
            Framework::Codex => {
                let _held = self.prepare()?;
                for seated in &team {
                    owned::write(&boundary.root.join(codex::role_file(seated)), seated.1.text.as_bytes(), 0o600)?;
                }
                let status = self.command(codex::arguments(boundary, brief, &team, &Machine), given).status();
                let status = status.with_context(|| format!("cannot start {}", self.program.display()))?;
                Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
            }
            Framework::Goose => {
                let _held = self.prepare()?;
                let mut wrapper = self.wrapper()?;
                let arguments = wrapper.add_goose(boundary, &team, given)?;
                wrapper.run(&arguments)
            }
        }
    }

    /// A sandbox can open or close only what exists when it starts.
    fn make_queues(&self) -> Result<()> {
        let root = &self.boundary.root;
        let mut folders = [BIN, REQUESTS, MCP_REQUESTS, ACKS, SEALED_RESULTS].into_iter();
        folders.try_for_each(|folder| owned::make_directory(&root.join(folder))).context("cannot make the queue")?;
        if !Queue::orchestrator(root).is_served() {
            eprintln!(
                "agentteams-ctl: no runner is serving this project yet; `agentteams-ctl install-service` starts one"
            );
        }
        Ok(())
    }

    /// For a harness that this process waits for.
    fn prepare(&self) -> Result<Placeholders> {
        self.make_queues()?;
        // The terminal sends these to the harness too. Outliving it lets us remove the placeholders.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let _inside = runtime.enter();
        [SignalKind::interrupt(), SignalKind::hangup()].into_iter().try_for_each(|kind| signal(kind).map(drop))?;
        Placeholders::make(&self.boundary, &self.places.state(&self.enrolment.id()))
            .context("cannot protect the control plane")
    }

    fn environment(&self) -> Vec<(OsString, OsString)> {
        vec![("PWD".into(), self.boundary.root.clone().into()), (BRIEF.into(), self.enrolment.brief.clone().into())]
    }

    fn command(&self, ours: Vec<String>, given: &[String]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(ours).args(given).envs(self.environment()).current_dir(&self.boundary.root);
        command
    }

    fn wrapper(&self) -> Result<Wrapper> {
        Wrapper::new(self.boundary.clone(), &self.places, self.program.clone(), self.environment())
    }
}

fn refuse_findings(findings: &[wiring::Finding]) -> Result<()> {
    if !findings.is_empty() {
        bail!("nothing was started, because it would not be confined:\n{}", crate::wiring::words(findings).trim_end());
    }
    Ok(())
}

fn narrowed<'a>(team: &'a Team, brief: &Brief) -> Result<Vec<Seated<'a>>> {
    if let Some(finding) = [team.unreadable.clone(), team.namesakes()].concat().pop() {
        bail!("{}: {}", finding.file, finding.fault.refusal());
    }
    let narrow = |member: &'a policy::team::Member| Ok((member, member.narrow(brief).context(member.path.clone())?));
    team.members.iter().map(narrow).collect()
}

/// The program that a shell would start for `name`.
fn find_program(name: &str) -> Result<PathBuf> {
    let searched = std::env::var_os("PATH").unwrap_or_default();
    let folders = if name.contains('/') { vec![PathBuf::new()] } else { std::env::split_paths(&searched).collect() };
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| wire::program::is_executable(path));
    Ok(std::path::absolute(found.with_context(|| format!("there is no program {name} on PATH; install it first"))?)?)
}
