//! `doctor`: what this host lacks, each with its fix.

mod harness;
mod kernel;
mod project;
mod service;

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use wire::{Enrolment, Places};

pub use self::kernel::sandbox_problem;
use crate::Outcome;
use crate::context::Context;

const CHECKS: &[fn(&Subject) -> Vec<Finding>] =
    &[kernel::sandbox, kernel::landlock, service::manager, project::keys, project::programs, harness::sandboxes];

#[derive(clap::Args)]
pub struct Args {}

/// What the checks look at.
pub struct Subject {
    pub places: Places,
    pub root: PathBuf,
    pub enrolment: Result<Option<Enrolment>, policy::Refusal>,
}

#[derive(Serialize)]
pub struct Finding {
    name: &'static str,
    /// False for a fault. Advice is `true` with a fix.
    ok: bool,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    pub fn good(name: &'static str, detail: impl ToString) -> Self {
        Self { name, ok: true, detail: detail.to_string(), fix: None }
    }

    /// Everything works without this, but less well.
    pub fn advice(name: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { fix: Some(fix.to_string()), ..Self::good(name, detail) }
    }

    pub fn fault(name: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { ok: false, ..Self::advice(name, detail, fix) }
    }

    /// From a refusal, whose remedy follows its last `; `.
    pub fn refused(name: &'static str, refusal: impl ToString) -> Self {
        let words = refusal.to_string();
        let (cause, remedy) = words.rsplit_once("; ").unwrap_or((&words, "correct that, and run doctor again"));
        Self::fault(name, cause, remedy)
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mark = match (self.ok, &self.fix) {
            (false, _) => "FAIL",
            (true, Some(_)) => "note",
            (true, None) => "ok",
        };
        writeln!(f, "{mark:<5} {:<16} {}", self.name, self.detail)?;
        self.fix.iter().try_for_each(|fix| writeln!(f, "      fix: {}", fix.replace('\n', "\n           ")))
    }
}

pub fn run(Args {}: Args, context: &Context) -> Outcome {
    let (places, root) = (Places::from_env()?, context.root()?);
    let subject = Subject { enrolment: Enrolment::load(&places, &root), places, root };
    let checks: Vec<_> = CHECKS.iter().flat_map(|check| check(&subject)).collect();
    let ok = checks.iter().all(|finding| finding.ok);
    context
        .report(&serde_json::json!({"ok": ok, "checks": checks}), || checks.iter().map(Finding::to_string).collect())?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
