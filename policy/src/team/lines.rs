//! Edits by whole lines, which leave every other byte of a file as it was saved.

use std::borrow::Cow;
use std::ops::Range;

use similar::{Algorithm, DiffTag};

use super::yaml::Entry;

const BOM: &str = "\u{feff}";

/// The text without a byte order mark, and with line feeds alone.
pub fn plain(saved: &str) -> Cow<'_, str> {
    let text = saved.strip_prefix(BOM).unwrap_or(saved);
    if text.contains('\r') { text.replace("\r\n", "\n").into() } else { text.into() }
}

/// Undoes [`plain`] on an edited text. Kept lines get their own ending back, and new lines that of the first.
pub fn saved_like(saved: &str, edited: &str) -> String {
    let (mark, saved) = saved.strip_prefix(BOM).map_or(("", saved), |rest| (BOM, rest));
    let [raw, new] = [saved, edited].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let old: Vec<_> = raw.iter().map(|line| line.replace("\r\n", "\n")).collect();
    let old: Vec<_> = old.iter().map(String::as_str).collect();
    let ending = if raw.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let mut text = mark.to_owned();
    for step in similar::capture_diff_slices(Algorithm::Myers, &old, &new) {
        match step.as_tag_tuple() {
            (DiffTag::Equal, kept, _) => text.extend(raw[kept].iter().copied()),
            (_, _, added) => text.extend(new[added].iter().map(|line| line.replace('\n', ending))),
        }
    }
    text
}

pub fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// `text` with every line that is not empty moved right.
pub fn indented(text: &str, columns: usize) -> String {
    let line = |line: &str| format!("{:1$}{line}\n", "", if line.is_empty() { 0 } else { columns });
    text.lines().map(line).collect()
}

/// The number of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset.min(text.len())]).count()
}

/// Pending changes to a [`plain`] text. Lines count from 1, and keep their numbers until the end.
pub struct Edit<'a> {
    lines: Vec<&'a str>,
    changes: Vec<(Range<usize>, String)>,
}

impl<'a> Edit<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { lines: text.split_inclusive('\n').collect(), changes: Vec::new() }
    }

    pub fn line(&self, number: usize) -> &'a str {
        self.lines.get(number.wrapping_sub(1)).copied().unwrap_or_default()
    }

    pub fn text(&self, lines: Range<usize>) -> String {
        lines.map(|number| self.line(number)).collect()
    }

    /// The lines of a YAML key with its value, without the comments and empty lines that follow.
    pub fn span(&self, entry: &Entry) -> Range<usize> {
        self.block(entry.line, entry.reaches, |rest| {
            rest.starts_with([']', '}']) || rest.starts_with("- ") || rest == "-"
        })
    }

    /// The lines of the item of a block list whose value starts on `line`.
    pub fn item_span(&self, line: usize) -> Range<usize> {
        let dash = (1..=line).rev().find(|&number| self.line(number).trim_start().starts_with('-'));
        self.block(dash.unwrap_or(line), line, |_| false)
    }

    /// The lines `first` to `last`, and those below that lie deeper than `first` or continue it at the same depth.
    fn block(&self, first: usize, last: usize, continues: impl Fn(&str) -> bool) -> Range<usize> {
        let (depth, mut end) = (indent_of(self.line(first)), last + 1);
        for number in last + 1..=self.lines.len() {
            let (indent, rest) = (indent_of(self.line(number)), self.line(number).trim());
            if !rest.is_empty() && (indent > depth || (indent == depth && continues(rest))) {
                end = number + 1;
            } else if !rest.is_empty() && !rest.starts_with('#') {
                break;
            }
        }
        first..end
    }

    pub fn replace(&mut self, lines: Range<usize>, text: String) {
        self.changes.push((lines, text));
    }

    pub fn insert(&mut self, before: usize, text: String) {
        self.replace(before..before, text);
    }

    pub fn remove(&mut self, entry: &Entry) {
        self.replace(self.span(entry), String::new());
    }

    pub fn finish(mut self) -> String {
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|(lines, _)| (lines.start, lines.end));
        let (mut text, mut next) = (String::new(), 1);
        for (lines, new) in changes {
            text += &self.text(next..lines.start);
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &new;
            next = next.max(lines.end);
        }
        text + &self.text(next..self.lines.len() + 1)
    }
}
