//! What agents keep asking for, from the ledger.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use anyhow::bail;
use policy::command::{self, Asked};
use policy::scope::Scope;
use policy::text::{shorten, visible};
use policy::{Brief, Policy, RelPath, Slug, Tool};
use serde::Serialize;
use serde_json::{Value, json};
use wire::ledger::{Files, Row, action};
use wire::{LedgerKey, Places};

use crate::Outcome;
use crate::context::Context;

/// How many lines of each ranking the text shows.
const SHOWN: usize = 20;

#[derive(Serialize)]
struct Need {
    count: usize,
    agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    argv: Option<Vec<String>>,
    /// The latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// What to add to the brief, if something there would allow it.
    entry: Option<Value>,
}

pub fn run(context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let enrolment = context.enrolment(&places)?;
    let (policy, key) = (enrolment.approved(&places)?, LedgerKey::load(&places)?);
    let mut tally = BTreeMap::new();
    let walk = Files::in_directory(&places.state(&enrolment.id())).snapshot(&key)?.walk(&key, |_, line| {
        let action = Row::action_of(line);
        let counts = action.ends_with(b"-refused") || action == action::RUN_REQUEST.as_bytes();
        if let Some(row) = counts.then(|| Row::parse(line)).flatten().filter(|row| row.agent.is_some()) {
            let without_subject = row.reason.clone().filter(|_| row.path.is_none() && row.argv.is_none());
            let same = (row.is_refusal(), row.agent.clone(), row.path.clone(), row.argv.clone(), without_subject);
            let (count, latest) = tally.entry(same).or_insert((0, Row::default()));
            (*count, *latest) = (*count + 1, row);
        }
    })?;
    if let Some(damage) = walk.tampering {
        bail!("the ledger is damaged: {damage}; see `agentteams-ctl verify`");
    }
    let mut ranked: Vec<_> = tally.into_values().collect();
    ranked.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let need = |(count, row): (usize, Row)| {
        let entry = row.is_refusal().then(|| entry(&policy, &row)).flatten();
        Need { count, entry, agent: row.agent.unwrap_or_default(), path: row.path, argv: row.argv, reason: row.reason }
    };
    let (refusals, commands): (Vec<_>, Vec<_>) = ranked.into_iter().partition(|(_, row)| row.is_refusal());
    let [refusals, commands] = [refusals, commands].map(|rows| rows.into_iter().map(need).collect::<Vec<_>>());
    context.report(&json!({"refusals": refusals, "commands": commands}), || {
        words("Refused most often", &refusals) + &words("Run most often", &commands)
    })
}

/// The narrowest addition to the brief that would have allowed a refused request.
fn entry(policy: &Policy, row: &Row) -> Option<Value> {
    let (agent, brief): (Slug, _) = (row.agent.as_ref()?.parse().ok()?, policy.brief());
    let (tool, addition) = match (&row.argv, &row.path) {
        (Some(argv), _) => {
            let allowed =
                command::allow(policy, &agent, &Asked { argv, cwd: None, expected_writes: None, has_stdin: false });
            (Tool::RunCommand, allowed.is_err().then(|| json!({"commands": [{"prefix": argv}]})))
        }
        (_, Some(path)) => {
            let path = RelPath::in_project(path, &policy.site().root).ok()?;
            policy.check_unguarded(&path).ok()?;
            // A path with wildcards would allow more than itself.
            Scope::try_from(path.as_str().to_owned()).ok().filter(Scope::is_single_file)?;
            let deletes = row.kind == Some(wire::staged::Kind::Delete);
            let scope = (!policy.in_scope(&agent, &path)).then(|| json!({"write_scopes": [path]}));
            (if deletes { Tool::DeleteFile } else { Tool::WriteFile }, scope)
        }
        _ => return None,
    };
    let mut entry = Value::Null;
    if let Some(addition) = addition {
        entry["agent_policies"][agent.as_str()] = addition;
    }
    if brief.mcp_grants.get(&agent).is_some_and(|grant| !grant.tools.contains(&tool)) {
        entry["mcp_grants"][agent.as_str()] = json!({"tools": [tool]});
    }
    // Some requests, such as one for a shell, no brief can allow.
    let mut whole = entry.as_object()?.clone();
    whole.insert("write_policy".into(), "orchestrator-only".into());
    Brief::from_keys(whole.into()).is_ok().then_some(entry)
}

fn words(heading: &str, needs: &[Need]) -> String {
    let mut words = format!("{heading}:{}\n", if needs.is_empty() { " nothing" } else { "" });
    let short = |text: &str| visible(&shorten(text, 300)).into_owned();
    for need in needs.iter().take(SHOWN) {
        let subject = need.argv.as_deref().map(command::words).or(need.path.clone()).unwrap_or_default();
        let _ = writeln!(words, "{:>5}  {}  {}", need.count, short(&need.agent), short(&subject));
        words.extend(need.reason.iter().map(|reason| format!("       {}\n", short(reason))));
        words.extend(need.entry.iter().map(|entry| format!("       To allow it, add to the brief: {entry}\n")));
    }
    words.extend((needs.len() > SHOWN).then(|| format!("       --json has {} more.\n", needs.len() - SHOWN)));
    words
}
