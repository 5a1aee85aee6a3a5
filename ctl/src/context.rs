//! What every command shares: the project it works on, and how it prints.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use policy::{Brief, text};
use serde::Serialize;
use wire::client::Queue;
use wire::diff::Line;
use wire::{Enrolment, Places, places};

use crate::paint;

/// Like `println!`, but a closed pipe is an error to pass on with `?`, not a panic.
#[macro_export]
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($words)*)
    }};
}

#[derive(clap::Args)]
pub struct Context {
    /// The project [default: the nearest enrolled folder or git work tree]
    #[arg(long, global = true, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    /// The project's real root. Inside an agent sandbox enrolments are hidden, so the runner's folder counts too.
    pub fn root(&self) -> Result<PathBuf> {
        if let Some(given) = &self.project {
            return given.canonicalize().with_context(|| format!("cannot open the project {}", given.display()));
        }
        let (here, places) =
            (std::env::current_dir().context("cannot find the working directory")?, Places::from_env()?);
        let is_root = |folder: &&Path| {
            let enrolment = places.enrolment(&wire::ProjectId::of(folder));
            is_work_tree(folder) || folder.join(places::SEALED_RESULTS).exists() || enrolment.exists()
        };
        Ok(here.ancestors().find(is_root).unwrap_or(&here).to_owned())
    }

    pub fn enrolment(&self, places: &Places) -> Result<Enrolment> {
        let root = self.root()?;
        let enrolment = Enrolment::load(places, &root)?;
        enrolment.with_context(|| format!("{} is not enrolled; run `agentteams-ctl init` there", root.display()))
    }

    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::orchestrator(&self.root()?))
    }

    /// Shows the operator something on the way to a result. Under `--json` it goes to standard error.
    pub fn tell(&self, lines: &[Line]) -> std::io::Result<()> {
        if self.json { paint::print(lines, std::io::stderr()) } else { paint::print(lines, std::io::stdout()) }
    }

    /// Prints `value` under `--json`, and otherwise what `words` gives.
    pub fn report(&self, value: &impl Serialize, words: impl FnOnce() -> String) -> Result<ExitCode> {
        if self.json {
            return print_json(value);
        }
        say!("{}", text::visible_lines(words().trim_end_matches('\n')))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// An empty `.git` does not count: harness sandboxes leave those behind as mount points.
pub fn is_work_tree(folder: &Path) -> bool {
    folder.join(".git/HEAD").exists()
        || folder.join(".git").metadata().is_ok_and(|link| link.is_file() && link.len() > 0)
}

/// Where the project's brief is: `given`, else the enrolled one, else `brief.json`.
pub fn brief_path(root: &Path, given: Option<&Path>) -> Result<PathBuf> {
    if let Some(given) = given {
        return Ok(std::path::absolute(given)?);
    }
    let enrolled = Enrolment::load(&Places::from_env()?, root).ok().flatten();
    Ok(enrolled.map_or_else(|| root.join("brief.json"), |enrolment| enrolment.brief))
}

pub fn read_brief(path: &Path) -> Result<Brief> {
    let bytes = std::fs::read(path)
        .with_context(|| format!("cannot read the brief {} (`agentteams-ctl init` writes one)", path.display()))?;
    Brief::parse(&bytes).with_context(|| path.display().to_string())
}

/// One line of ASCII, so that no agent's text can act on a terminal.
pub fn print_json(value: &impl Serialize) -> Result<ExitCode> {
    let mut line = policy::json::spaced(&serde_json::to_value(value)?);
    line.push(b'\n');
    std::io::stdout().write_all(&line)?;
    Ok(ExitCode::SUCCESS)
}

/// Asks on standard error and reads one line.
pub fn ask(question: &str) -> Result<String> {
    eprint!("{question} ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer)? == 0 && !std::io::stdin().is_terminal() {
        eprintln!();
        bail!("there is no terminal to ask on, so nothing was changed; pass --yes to agree");
    }
    Ok(answer.trim().to_owned())
}

/// Goes on only if the operator agrees, or did so with `--yes`.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if !yes && !matches!(ask(&format!("{question} [y/N]"))?.to_lowercase().as_str(), "y" | "yes") {
        bail!("not approved, so nothing was changed");
    }
    Ok(())
}
