//! `grant`, `grants` and `revoke`. They change the operator's files, which the runner looks at before each request.

pub mod renewal;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use policy::grant::{self, MAX_DAYS, MAX_GRANTS, MAX_WRITES, Terms, Wish};
use policy::{Sha256, Slug, text};
use serde_json::{Value, json};
use wire::diff::{Line, Style};
use wire::grants::{GrantFiles, History, Judged};
use wire::ledger::{Files, Row};
use wire::status::GrantStatus;
use wire::{Enrolment, LedgerKey, Places, owned};

use crate::context::{Context, confirm};
use crate::signing::Signer;
use crate::{Outcome, bus};

#[derive(clap::Args)]
pub struct GrantArgs {
    agent: Slug,
    /// How long it lasts
    #[arg(long, default_value_t = 7, value_name = "N", value_parser = 1..=MAX_DAYS)]
    days: i64,
    /// How many writes it allows
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_WRITES)))]
    max_writes: u32,
    /// An Ed25519 key in PKCS#8 PEM, with or without a passphrase [default: the one that init made]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Sign without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    agent: Slug,
}

pub fn grant(args: GrantArgs, context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let enrolment = context.enrolment(&places)?;
    enrolment.check_unchanged(&places)?;
    let others = Standing::read(&places, &enrolment)?.judge(&places, &enrolment)?;
    let others = others.iter().filter(|it| it.verdict.is_ok()).map(|it| it.field("agent"));
    let others: Vec<_> = others.filter(|agent| agent != args.agent.as_str()).collect();
    ensure!(
        others.len() < MAX_GRANTS,
        "{} have grants already, and a fourth would void all; revoke one",
        text::list(&others)
    );
    let signer = Signer::load(&places, args.key.as_deref())?;
    let issuer = Issuer { places: &places, enrolment: &enrolment, signer, yes: args.yes, context };
    let lasts = SignedDuration::from_hours(24 * args.days);
    let grant_id = issuer.issue(args.agent, args.max_writes, |issued| issued + lasts)?;
    let status = statuses(&places, &enrolment)?.into_iter().find(|it| it.grant_id == grant_id);
    let status = status.context("another command replaced the grant; see `agentteams-ctl grants`")?;
    if let Some(reason) = &status.reason {
        bail!("the grant is signed, but not in force: {reason}");
    }
    context.report(&status, || format!("In force: {}", describe(&status)))
}

fn server_pin(enrolment: &Enrolment) -> Option<Sha256> {
    enrolment.pins.get("agentteams-mcp").copied()
}

struct Issuer<'a> {
    places: &'a Places,
    enrolment: &'a Enrolment,
    signer: Signer,
    yes: bool,
    context: &'a Context,
}

impl Issuer<'_> {
    /// Shows what will be signed, asks, and replaces the agent's grant. Gives the new id.
    fn issue(&self, agent: Slug, max_writes: u32, expiry: impl FnOnce(Timestamp) -> Timestamp) -> Result<String> {
        let Self { places, enrolment, signer, .. } = self;
        let issued = Timestamp::from_second(Timestamp::now().as_second())?;
        let wish = Wish {
            grant_id: grant::id_for(wire::random(), enrolment.id().as_str()),
            server_sha256: server_pin(enrolment).context("no server is pinned; run `agentteams-ctl init`")?,
            key_id: signer.key_id.clone(),
            expires: expiry(issued),
            issued,
            agent,
            max_writes,
        };
        let terms = Terms::draft(enrolment.approved(places)?.brief(), wish)?;
        let (writes, root) = (text::count(max_writes as usize, "write"), enrolment.root.display());
        let title = format!("This lets {} make {writes} in {root} without approval:", terms.agent);
        let (mut lines, fields) = (vec![Line::new(Style::Title, title)], policy::json::value(&terms));
        for (key, value) in fields.as_object().into_iter().flatten() {
            lines.push(Line::new(Style::Plain, format!("  {key}: {value}")));
        }
        if !signer.is_trusted {
            lines.push(Line::new(Style::Note, "This key is new. Its public half will be added to verify-keys/."));
        }
        self.context.tell(&lines)?;
        confirm("Sign it?", self.yes)?;
        signer.trust(places)?;
        replace(places, enrolment, &terms.agent, Some(signer.sign(&terms)))?;
        Ok(terms.grant_id)
    }
}

/// Revokes the agent's grants and adds `new`. Gives the revoked ids.
fn replace(places: &Places, enrolment: &Enrolment, agent: &Slug, new: Option<Value>) -> Result<BTreeSet<String>> {
    // Two commands at once must not undo each other's revocation.
    let lock = File::open(places.config())?;
    lock.lock()?;
    let GrantFiles { mut records, mut revoked, .. } = GrantFiles::read(places, &enrolment.id(), |_| ())?;
    let old = records.extract_if(.., |record| record["agent"] == agent.as_str());
    let ids: BTreeSet<_> = old.map(|record| record["grant_id"].as_str().unwrap_or("?").to_owned()).collect();
    if !ids.is_empty() {
        revoked.extend(ids.iter().cloned());
        owned::write_json(&places.revoked(&enrolment.id()), &revoked)?;
    }
    records.extend(new);
    owned::write_json(&places.grants(&enrolment.id()), &records)?;
    Ok(ids)
}

pub fn revoke(args: RevokeArgs, context: &Context) -> Outcome {
    let (places, agent) = (Places::from_env()?, args.agent);
    let enrolment = context.enrolment(&places)?;
    let revoked = replace(&places, &enrolment, &agent, None)?;
    ensure!(!revoked.is_empty(), "{agent} has no grant; `agentteams-ctl grants` lists them");
    bus::reload(&places, &enrolment.root);
    context
        .report(&json!({"agent": agent, "revoked": revoked}), || format!("Revoked. {agent}'s writes are staged again."))
}

pub fn list(context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let grants = statuses(&places, &context.enrolment(&places)?)?;
    context.report(&json!({"grants": grants}), || match grants.as_slice() {
        [] => "No grants: every write is staged.".into(),
        grants => grants.iter().map(|grant| describe(grant) + "\n").collect(),
    })
}

pub fn describe(grant: &GrantStatus) -> String {
    let GrantStatus { agent, grant_id, writes_left, max_writes, expires, .. } = grant;
    let words = match &grant.reason {
        None => {
            format!("{agent}: {writes_left} of {max_writes} direct writes left, until {expires} (grant {grant_id})")
        }
        Some(reason) => format!("{agent}: writes are staged, because {reason} (grant {grant_id})"),
    };
    text::visible(&words).into()
}

/// From the runner, which has then loaded the files, or else as it will judge them.
fn statuses(places: &Places, enrolment: &Enrolment) -> Result<Vec<GrantStatus>> {
    if let Some(activity) = bus::reload(places, &enrolment.root).and_then(|status| status.activity) {
        return Ok(activity.grants);
    }
    let standing = Standing::read(places, enrolment)?;
    let judged = standing.judge(places, enrolment)?;
    Ok(judged.iter().map(|grant| grant.status(&standing.history, Timestamp::now())).collect())
}

/// What the operator's files and the ledger say of a project's grants, read without the runner.
struct Standing {
    files: GrantFiles,
    history: History,
}

impl Standing {
    fn read(places: &Places, enrolment: &Enrolment) -> Result<Self> {
        let (files, mut history) = (GrantFiles::read(places, &enrolment.id(), |_| ())?, History::default());
        if !files.records.is_empty() {
            let (key, ledger) = (LedgerKey::load(places)?, Files::in_directory(&places.state(&enrolment.id())));
            let walk = ledger.snapshot(&key)?.walk(&key, |_, line| {
                if History::ACTIONS.iter().any(|it| it.as_bytes() == Row::action_of(line)) {
                    Row::parse(line).inspect(|row| history.apply(row));
                }
            })?;
            if let Some(problem) = walk.tampering {
                bail!("the ledger is damaged ({problem}), so no grant holds; see `agentteams-ctl verify`");
            }
        }
        Ok(Self { files, history })
    }

    fn judge(&self, places: &Places, enrolment: &Enrolment) -> Result<Vec<Judged>> {
        Ok(self.files.judge(enrolment, enrolment.approved(places)?.brief(), &self.history, Timestamp::now()))
    }
}
