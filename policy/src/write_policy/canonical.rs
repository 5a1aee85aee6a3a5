//! Narrowing of the canonical one-line `tools: [...]`.

use super::NARROWED_TOKENS;
use crate::team::{Fault, front, lines, yaml};
use crate::{Refusal, refusal, refuse};

/// The declared tokens that narrowing keeps, and always `read`. An empty list gives `read` and `search`.
///
/// ```
/// assert_eq!(agentteams_policy::write_policy::narrow_scopes(&["edit", "Todo"]), ["read", "todo"]);
/// ```
pub fn narrow_scopes(declared: &[impl AsRef<str>]) -> Vec<&'static str> {
    let kept = |token: &&str| {
        *token == "read"
            || (*token == "search" && declared.is_empty())
            || declared.iter().any(|it| it.as_ref().eq_ignore_ascii_case(token))
    };
    NARROWED_TOKENS.iter().copied().filter(kept).collect()
}

/// Applies [`narrow_scopes`] to the `tools: [...]` line of a canonical file, adding the line if there is none, and
/// drops a one-line `allowed-tools:`. All other bytes stay.
///
/// # Errors
/// Without front matter, for `tools` in any other shape or given twice, and for `allowed-tools` over several lines.
pub fn narrow_tools(text: &str) -> Result<String, Refusal> {
    let plain = lines::plain(text);
    let front = front::read(&plain)
        .map_err(Fault::refusal)?
        .ok_or_else(|| refusal!("there is no front matter; start the file with `---`"))?;
    let mut edit = lines::Edit::of(&plain);
    for entry in front.keys.all("allowed-tools") {
        if edit.span(entry).len() > 1 {
            refuse!("line {}: `allowed-tools` runs over several lines; remove it", entry.line);
        }
        edit.remove(entry);
    }
    let line = |declared: &[&str]| format!("tools: ['{}']\n", narrow_scopes(declared).join("', '"));
    match front.keys.all("tools").collect::<Vec<_>>()[..] {
        [] => edit.insert(front.end, line(&[])),
        [entry] if matches!(entry.value.kind, yaml::Kind::List(_)) && edit.span(entry).len() == 1 => {
            edit.replace(edit.span(entry), line(&entry.value.texts()));
        }
        [.., entry] => refuse!("line {}: give `tools` once, on one line, as in tools: ['read', 'search']", entry.line),
    }
    Ok(lines::saved_like(text, &edit.finish()))
}
