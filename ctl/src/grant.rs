//! `grant`, `grants` and `revoke`. They change the operator's files, which the runner looks at before each request.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use policy::grant::{self, MAX_DAYS, MAX_GRANTS, MAX_WRITES, Terms, Wish};
use policy::{Slug, text};
use serde_json::{Value, json};
use wire::diff::{Line, Style};
use wire::grants::GrantFiles;
use wire::ledger::{Files, Row, action};
use wire::status::GrantStatus;
use wire::{Enrolment, LedgerKey, Places, owned};

use crate::context::{Context, confirm};
use crate::enrol::Candidate;
use crate::signing::Signer;
use crate::{Outcome, bus};

const SERVER: &str = "agentteams-mcp";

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
    let others = standing(&places, &enrolment)?.into_iter().filter(|it| it.agent != args.agent.as_str());
    let others: Vec<_> =
        others.filter(|it| it.active || it.writes_left == 0 && is_future(&it.expires)).map(|it| it.agent).collect();
    ensure!(
        others.len() < MAX_GRANTS,
        "{} have grants already, and a fourth would void all; revoke one",
        text::list(&others)
    );
    let signer = Signer::load(&places, args.key.as_deref())?;
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    let expires = now + SignedDuration::from_hours(24 * args.days);
    let terms = issue(&places, &enrolment, &signer, (args.agent, expires, args.max_writes), args.yes, context)?;
    let status = statuses(&places, &enrolment)?
        .into_iter()
        .find(|it| it.grant_id == terms.grant_id)
        .context("the grant was replaced")?;
    if let Some(reason) = &status.reason {
        bail!("the grant is signed, but not in force: {reason}");
    }
    context.report(&status, || format!("In force: {}", describe(&status)))
}

fn is_future(time: &str) -> bool {
    time.parse::<Timestamp>().is_ok_and(|time| time > Timestamp::now())
}

/// Shows what will be signed, asks, and replaces the agent's grant.
fn issue(
    places: &Places,
    enrolment: &Enrolment,
    signer: &Signer,
    wanted: (Slug, Timestamp, u32),
    yes: bool,
    context: &Context,
) -> Result<Terms> {
    let (agent, expires, max_writes) = wanted;
    let wish = Wish {
        grant_id: grant::id_for(wire::random(), enrolment.id().as_str()),
        server_sha256: *enrolment.pins.get(SERVER).context("no server is pinned; run `agentteams-ctl init`")?,
        issued: Timestamp::from_second(Timestamp::now().as_second())?,
        key_id: signer.key_id.clone(),
        agent,
        expires,
        max_writes,
    };
    let terms = Terms::draft(enrolment.approved(places)?.brief(), wish)?;
    let title =
        format!("This lets {} make {max_writes} writes in {} without approval:", terms.agent, enrolment.root.display());
    let mut lines = vec![Line::new(Style::Title, title)];
    let fields = policy::json::value(&terms);
    lines.extend(
        fields
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| Line::new(Style::Plain, format!("  {key}: {value}"))),
    );
    lines.extend(
        (!signer.is_trusted)
            .then(|| Line::new(Style::Note, "This key is new. Its public half will be added to verify-keys/.")),
    );
    context.tell(&lines)?;
    confirm("Sign it?", yes)?;
    signer.trust(places)?;
    replace(places, enrolment, &terms.agent, Some(signer.sign(&terms)))?;
    Ok(terms)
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
    match bus::reload(places, &enrolment.root).and_then(|status| status.activity) {
        Some(activity) => Ok(activity.grants),
        None => standing(places, enrolment),
    }
}

/// Judges the grants from the files and the ledger alone.
fn standing(places: &Places, enrolment: &Enrolment) -> Result<Vec<GrantStatus>> {
    let files = GrantFiles::read(places, &enrolment.id(), |_| ())?;
    if files.records.is_empty() {
        return Ok(Vec::new());
    }
    let (key, mut history) = (LedgerKey::load(places)?, wire::grants::History::default());
    let walk = Files::in_directory(&places.state(&enrolment.id())).snapshot(&key)?.walk(&key, |_, line| {
        if [action::APPLY_DIRECT, action::REVOKE_GRANT, action::RECOVER]
            .iter()
            .any(|it| it.as_bytes() == Row::action_of(line))
        {
            Row::parse(line).inspect(|row| history.apply(row));
        }
    })?;
    if let Some(problem) = walk.tampering {
        bail!("the ledger is damaged ({problem}), so no grant holds; see `agentteams-ctl verify`");
    }
    let judged = files.judge(enrolment, enrolment.approved(places)?.brief(), &history, Timestamp::now());
    Ok(judged.iter().map(|grant| grant.status(&history, Timestamp::now())).collect())
}

/// The grants that are in force and that only a new server would void.
pub fn outdated_by(places: &Places, candidate: &Candidate) -> Vec<GrantStatus> {
    let new = &candidate.enrolment;
    let old = candidate.old.as_ref().filter(|old| old.pins.get(SERVER) != new.pins.get(SERVER));
    let in_force = |enrolment: &Enrolment| {
        standing(places, enrolment).into_iter().flatten().filter(|it| it.active).collect::<Vec<_>>()
    };
    let Some(old) = old else { return Vec::new() };
    // With the new policy, so that a grant is never carried over to wider scopes.
    let (before, after) = (in_force(&Enrolment { pins: old.pins.clone(), ..new.clone() }), in_force(new));
    let held = in_force(old);
    let has = |grants: &[GrantStatus], id: &str| grants.iter().any(|it| it.grant_id == id);
    before.into_iter().filter(|it| has(&held, &it.grant_id) && !has(&after, &it.grant_id)).collect()
}

/// Offers each grant again for the new server, with the same expiry and the writes that are left.
pub fn sign_again(
    places: &Places,
    enrolment: &Enrolment,
    outdated: Vec<GrantStatus>,
    key: Option<&Path>,
    yes: bool,
    context: &Context,
) -> Result<()> {
    if outdated.is_empty() {
        return Ok(());
    }
    // Counted only now, when the runner has seen that the old grants are void.
    let (signer, present) = (Signer::load(places, key)?, statuses(places, enrolment)?);
    for grant in
        present.into_iter().filter(|it| it.writes_left > 0 && outdated.iter().any(|old| old.grant_id == it.grant_id))
    {
        context.tell(&[Line::new(
            Style::Note,
            format!("The new server voids {}'s grant. It can be signed again.", grant.agent),
        )])?;
        let wanted = (grant.agent.parse()?, grant.expires.parse()?, grant.writes_left);
        if let Err(fault) = issue(places, enrolment, &signer, wanted, yes, context) {
            context.tell(&[Line::new(
                Style::Note,
                format!("{}'s writes are staged from now on: {fault:#}", grant.agent),
            )])?;
        }
    }
    Ok(())
}
