//! `verify` and `recover`: the ledger's integrity.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, bail};
use policy::{grant, text};
use serde::{Deserialize, Serialize};
use serde_json::json;
use wire::grants::GrantFiles;
use wire::ledger::{self, Files, Row, Tip, Walk, action};
use wire::{LedgerKey, Places, Request, owned};

use crate::context::{Context, confirm};
use crate::progress::Progress;
use crate::{Outcome, bus};

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    problems: Vec<String>,
    rows: Option<u64>,
    /// The damage lies after the head's row, as a crash leaves it.
    #[serde(skip)]
    is_torn: bool,
}

pub fn verify(context: &Context) -> Outcome {
    let queue = context.queue()?;
    let verdict = if queue.is_served()
        && Places::from_env().is_ok_and(|places| bus::runner_is_up(&places) || LedgerKey::load(&places).is_err())
    {
        let (mut progress, start) = (Progress::new(), Instant::now());
        let envelope = queue.send(&Request::VerifyLedger {})?.wait(|| {
            progress.show(|| format!("verifying the ledger: {:.1} s", start.elapsed().as_secs_f64()));
            true
        });
        serde_json::from_value(envelope?.answer.into_result()?)?
    } else {
        let places = Places::from_env()?;
        let files = crate::log::files(&places, &context.root()?);
        if !files.rows.exists() {
            context.enrolment(&places)?;
        }
        match walk(&files, &LedgerKey::load(&places)?) {
            Ok(walk) => Verdict {
                problems: walk.problem().into_iter().cloned().collect(),
                rows: Some(walk.tip.count),
                is_torn: walk.torn.is_some(),
            },
            Err(fault) => Verdict { problems: vec![fault.to_string()], rows: None, is_torn: false },
        }
    };
    context.report(&verdict, || match verdict.problems.as_slice() {
        [] => format!("The ledger verifies: {}.", text::count(verdict.rows.unwrap_or(0) as usize, "row")),
        [problem] if verdict.is_torn => {
            format!("A crash tore the ledger's end: {problem}.\nThe runner repairs that when it starts.")
        }
        problems => format!(
            "The ledger is damaged: {}.\nPut the files back, or run `agentteams-ctl recover`.",
            problems.join("; ")
        ),
    })?;
    Ok(if verdict.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Checks the ledger in this process, with progress on a terminal.
pub fn walk(files: &Files, key: &LedgerKey) -> Result<Walk> {
    let snapshot = files.snapshot(key)?;
    let (mut progress, mut done) = (Progress::new(), 0);
    Ok(snapshot.walk(key, |_, line| {
        done += line.len() as u64 + 1;
        progress.show(|| format!("verifying the ledger: {}%", 100 * done / snapshot.length));
    })?)
}

/// The runner signs nothing while the ledger is damaged, so the files can be replaced under it.
pub fn recover(args: RecoverArgs, context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let (enrolment, key, now) = (context.enrolment(&places)?, LedgerKey::load(&places)?, jiff::Timestamp::now());
    let (id, state) = (enrolment.id(), places.state(&enrolment.id()));
    let files = Files::in_directory(&state);
    let seen_by_runner =
        || bus::reload(&places, &enrolment.root)?.reason.filter(|reason| reason.starts_with(ledger::DAMAGED));
    let Some(problem) =
        walk(&files, &key).map_or_else(|fault| Some(fault.to_string()), |walk| walk.tampering).or_else(seen_by_runner)
    else {
        bail!(
            "the ledger is not damaged, so there is nothing to recover; the runner repairs what a crash leaves by itself"
        );
    };
    let question = format!(
        "{}\nKeep the ledger as evidence and start a new one? All dispatches, staged changes and grants end.",
        text::visible(&problem)
    );
    confirm(&question, args.yes)?;
    let GrantFiles { records, mut revoked, .. } = GrantFiles::read(&places, &id, |_| ())?;
    revoked.extend(records.iter().filter_map(|record| record["grant_id"].as_str().map(String::from)));
    owned::write_json(&places.revoked(&id), &revoked)?;
    let name = format!("damaged-{}-{}", now.strftime("%Y%m%dT%H%M%SZ"), wire::random::<2>());
    let evidence = state.join(&name);
    owned::make_directory(&evidence)?;
    let kept = Files::in_directory(&evidence);
    for (from, to) in [(&files.head, kept.head), (&files.rows, kept.rows)].into_iter().filter(|(from, _)| from.exists())
    {
        std::fs::rename(from, to)?;
    }
    std::fs::File::open(&evidence)?.sync_all()?;
    let (row, mut line) = (
        Row { time: grant::time(now), reason: Some(format!("{problem}; kept in {name}")), ..Row::new(action::RECOVER) },
        Vec::new(),
    );
    let tip = ledger::sign_row(&key, Tip::default(), &row, &mut line);
    files.create(&key, &line, tip)?;
    bus::reload(&places, &enrolment.root);
    context.report(&json!({"evidence": evidence, "problem": problem}), || {
        format!("A new ledger has begun. The damaged one is in {}.", evidence.display())
    })
}
