//! Results, made from the rows that were recorded, so that a restart can give the same answer.

use policy::{Refusal, limits, lockfile, refusal};
use serde_json::{Value, json};
use wire::Answer;
use wire::ledger::{Row, action};

/// The last row in full, and all of them under `changes` if there are several.
pub fn of(rows: &[(u64, Row)]) -> Value {
    let Some((number, row)) = rows.last() else { return json!({"written": false}) };
    let mut result = json!({
        "agent": row.agent, "dispatch_id": row.dispatch_id, "path": row.path, "kind": row.kind, "bytes": row.bytes,
        "base_sha256": row.base, "gates": row.gates, "sid": row.sid, "grant": row.grant, "moved_from": row.moved_from,
        "row": Some(number).filter(|number| **number > 0), "written": row.has_landed(),
    });
    result.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    if row.kind.is_some() {
        result["new_sha256"] = json!(row.new);
    }
    match row.action.as_str() {
        action::STAGE_PROPOSAL => {
            result["staged"] = true.into();
            row.reason.iter().for_each(|reason| result["warning"] = reason.as_str().into());
            result["expires"] = json!(row.instant().map(|at| policy::grant::time(at + limits::STAGED_LIFE)));
        }
        action::REJECT_STAGED => result["rejected"] = true.into(),
        action::WITHDRAW_STAGED => result["withdrawn"] = true.into(),
        _ => {}
    }
    if rows.len() > 1 {
        result["changes"] = changes(rows);
    }
    let landed = rows.iter().filter(|(_, row)| row.has_landed() && row.new.is_some());
    let next: Vec<_> = landed.filter_map(|(_, row)| lockfile::advice(&row.path.as_ref()?.parse().ok()?)).collect();
    if !next.is_empty() {
        result["next"] = next.into();
    }
    result
}

/// A few fields of each row, because a set can have thousands.
pub fn changes(rows: &[(u64, Row)]) -> Value {
    let brief = |(number, row): &(u64, Row)| match row.action.as_str() {
        action::WITHDRAW_STAGED => json!({"row": number, "path": row.path, "withdrawn": true}),
        action::STAGE_PROPOSAL if row.new.is_some() => {
            json!({"path": row.path, "sid": row.sid, "kind": row.kind, "new_sha256": row.new})
        }
        _ => json!({"row": number, "path": row.path, "sid": row.sid, "kind": row.kind}),
    };
    rows.iter().map(brief).collect()
}

/// The answer that a request's rows stand for. `None` if it has had no effect, and can be served anew.
pub fn after_restart(rows: &[(u64, Row)]) -> Option<Answer> {
    let start = rows.iter().rposition(|(_, row)| {
        [action::WRITE_START, action::WRITE_ABORT, action::RUN_REQUEST_START].contains(&&*row.action)
    });
    let rows = &rows[start.map_or(0, |at| at + 1)..];
    let (_, first) = rows.first()?;
    Some(match (first.action.as_str(), &first.reason) {
        (action::ISSUE_DISPATCH, _) => {
            refusal!("the runner restarted before it could hand out the nonce; dispatch again").into()
        }
        (action::RUN_REQUEST, None) => {
            let why = refusal!(
                "the command ran to its end, but the runner restarted and its output is lost; run it again to see it"
            );
            let result = json!({"agent": first.agent, "argv": first.argv, "exit": first.exit, "ran": true, "staged": changes(&rows[1..])});
            Answer { result: Some(result), ..why.into() }
        }
        (other, Some(reason)) if first.is_refusal() || other.starts_with(action::RUN_REQUEST) => {
            Refusal(reason.clone()).into()
        }
        _ => of(rows).into(),
    })
}
