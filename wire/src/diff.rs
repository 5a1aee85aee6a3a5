//! Staged changes as lines for a reviewer. Every line is safe to print.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use policy::{Base, Sha256, text};
use similar::{ChangeTag, TextDiff};

use crate::staged::{Blob, Entry};

/// Past this the diff is still right, but may be longer than it needs to be.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub type Contents = HashMap<Sha256, Arc<[u8]>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Title,
    Note,
    Hunk,
    Added,
    Removed,
    Plain,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub style: Style,
    pub text: String,
}

impl Line {
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        // Tabs stay, so that a diff can still be applied.
        Self { style, text: text.as_ref().split('\t').map(text::visible).collect::<Vec<_>>().join("\t") }
    }
}

/// The content that showing these changes needs.
pub fn blobs<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Blob> {
    let all = entries.into_iter().flat_map(|entry| [entry.before(), entry.after()]).flatten();
    all.map(|blob| (blob.0, blob)).collect::<HashMap<_, _>>().into_values().collect()
}

/// What a change does, in a few words: `new src/a.rs`, `move src/a.rs → src/b.rs`.
pub fn title(entry: &Entry) -> String {
    let path = &entry.path;
    let what = match (entry.partner(), entry.base_sha256, entry.content_sha256) {
        (Some(to), _, None) => format!("delete {path} (moved to {to})"),
        (Some(from), ..) => format!("move {from} → {path}"),
        (None, _, None) => format!("delete {path}"),
        (None, Base::Absent, _) => format!("new {path}"),
        _ => format!("edit {path}"),
    };
    // What is left of a move still brings its mode along.
    match entry.executable.or(entry.execute_bit().filter(|set| *set && entry.partner().is_none())) {
        Some(true) => what + " (made executable)",
        Some(false) => what + " (no longer executable)",
        None => what,
    }
}

/// One change: its title, why it was made, and its diff. `set` holds the other half of a move.
pub fn render(entry: &Entry, set: &[Entry], contents: &Contents) -> Vec<Line> {
    let mut lines = vec![Line::new(Style::Title, format!("{}  [sid {}]", title(entry), entry.sid))];
    let mut note = |text: String| lines.push(Line::new(Style::Note, text::visible(&text)));
    note(format!("  rationale: {}", entry.rationale));
    if !entry.gates.is_empty() {
        note(format!(
            "  gates passed: {}",
            text::list(entry.gates.iter().map(|it| format!("{} ({} ms)", it.gate, it.duration_ms)))
        ));
    }
    if !entry.overlaps.is_empty() {
        note(format!("  overlap: also staged by dispatch {}", text::list(&entry.overlaps)));
    }
    if let Some(settled) = &entry.settled {
        note(format!("  settled: {} {}", settled.action, settled.reason.as_deref().unwrap_or_default()));
    }
    let other_half =
        entry.partner().and_then(|path| set.iter().find(|it| it.dispatch_id == entry.dispatch_id && it.path == *path));
    let from = match other_half {
        Some(_) if entry.content_sha256.is_none() => return lines,
        // A move onto a file that the set deletes must show what that file loses.
        Some(source) if entry.base_sha256 == Base::Absent => source,
        _ => entry,
    };
    let side = |blob: Option<Blob>| blob.and_then(|blob| contents.get(&blob.0)).map(|bytes| &**bytes);
    let (old, new) = (side(from.before()), side(entry.after()));
    let name = |side: Option<&[u8]>, prefix: &str, of: &Entry| {
        side.map_or("/dev/null".into(), |_| format!("{prefix}/{}", of.path))
    };
    let hunks = hunks(old.unwrap_or_default(), new.unwrap_or_default());
    if !hunks.is_empty() {
        lines.extend(
            [format!("--- {}", name(old, "a", from)), format!("+++ {}", name(new, "b", entry))]
                .map(|it| Line::new(Style::Note, it)),
        );
    }
    lines.extend(hunks);
    lines
}

/// A unified diff without its file names.
pub fn hunks(old: &[u8], new: &[u8]) -> Vec<Line> {
    // Strict, or an agent could hide a script's text from its reviewer with one odd byte.
    let no_text =
        |it: &[u8]| it.is_empty() || (it.contains(&0) && str::from_utf8(it).is_err() && !it.starts_with(b"#!"));
    if old != new && no_text(old) && no_text(new) {
        return vec![Line::new(
            Style::Note,
            format!("binary content, not shown: {} bytes become {}", old.len(), new.len()),
        )];
    }
    // Split here, because the library would also end a line at a lone carriage return.
    let [old, new] = [old, new].map(|bytes| bytes.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(Line::new(Style::Hunk, hunk.header().to_string()));
        for change in hunk.iter_changes() {
            let (style, sign) = match change.tag() {
                ChangeTag::Insert => (Style::Added, '+'),
                ChangeTag::Delete => (Style::Removed, '-'),
                ChangeTag::Equal => (Style::Plain, ' '),
            };
            let whole = change.value().strip_suffix(b"\n");
            let chunks = whole.unwrap_or(change.value()).utf8_chunks();
            let text: String =
                chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect();
            lines.push(Line::new(style, format!("{sign}{text}")));
            lines.extend(whole.is_none().then(|| Line::new(Style::Note, "\\ No newline at end of file")));
        }
    }
    lines
}

/// How many lines are added and how many removed.
pub fn tally(lines: &[Line]) -> (usize, usize) {
    let count = |style| lines.iter().filter(|line| line.style == style).count();
    (count(Style::Added), count(Style::Removed))
}
