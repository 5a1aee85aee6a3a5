//! The changes that are open, as they were when the operator opened them. Their diffs are fetched as they come near.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use policy::Refusal;
use wire::client::Queue;
use wire::diff::{self, Line, Style};
use wire::staged::Entry;

use super::board::{Board, Item, Place, deletes};
use super::page::Page;
use crate::staged::heading;
use crate::staged::show::last_run;

const BATCH_FILES: usize = 64;
const BATCH_BYTES: usize = 1 << 20;

pub struct Sheet {
    pub place: Place,
    pub changes: Arc<[Entry]>,
    pub title: String,
    /// The dispatch's last command, or how the sheet is out of date. It does not scroll.
    pub header: Page,
    pub diffs: Page,
    /// How many of the changes are in `diffs`.
    fetched: usize,
    is_fetching: bool,
    /// When the first diff was drawn. A key from before then was not about it.
    pub shown: Option<Instant>,
}

/// Some of a sheet's changes.
pub struct Batch(Arc<[Entry]>, Range<usize>);

impl Sheet {
    pub fn open(item: Item<'_>) -> Self {
        // A copy of its own, by which it knows its batches.
        let changes: Arc<[Entry]> = item.changes().iter().cloned().collect();
        let listed = if changes.len() > 1 { deletes(&changes) } else { &[] };
        Self {
            place: item.place(),
            title: heading(&item.set.entries.iter().collect::<Vec<_>>()).text,
            header: header(item),
            diffs: Page::new(listed.iter().map(|entry| Line::new(Style::Removed, diff::title(entry))).collect()),
            changes,
            fetched: 0,
            is_fetching: false,
            shown: None,
        }
    }

    pub fn sids(&self) -> Vec<String> {
        self.changes.iter().map(|entry| entry.sid.to_string()).collect()
    }

    /// Says in the header how it stands with the board.
    pub fn compare(&mut self, board: &Board) {
        let warning = |words| Page::new(vec![Line::new(Style::Hunk, words)]);
        let is_same = |now: &[Entry]| now.iter().map(|it| it.sid).eq(self.changes.iter().map(|it| it.sid));
        self.header = match board.find(&self.place) {
            Some((_, item)) if is_same(&item.changes()) => header(item),
            Some(_) => warning("▲ This has changed since you opened it. Enter shows it as it is now."),
            None => warning("▲ This is no longer staged. Enter moves on."),
        };
    }

    pub fn is_complete(&self) -> bool {
        self.fetched == self.changes.len()
    }

    /// Call it after each drawing. Gives what to fetch next.
    pub fn drawn(&mut self, at: Instant) -> Option<Batch> {
        if self.fetched > 0 {
            self.shown.get_or_insert(at);
        }
        if self.is_fetching || self.is_complete() || (self.fetched > 0 && !self.diffs.is_near_end()) {
            return None;
        }
        self.is_fetching = true;
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            let before = bytes;
            bytes += diff::blobs([*entry]).iter().map(|blob| blob.size()).sum::<usize>();
            before < BATCH_BYTES
        };
        let count = self.changes[self.fetched..].iter().take(BATCH_FILES).take_while(fits).count();
        Some(Batch(self.changes.clone(), self.fetched..self.fetched + count))
    }

    pub fn receive(&mut self, Batch(changes, range): Batch, lines: Result<Vec<Line>, Refusal>) {
        if !Arc::ptr_eq(&changes, &self.changes) {
            return;
        }
        match lines {
            Ok(lines) => {
                self.diffs.extend(lines);
                (self.fetched, self.is_fetching) = (range.end, false);
            }
            Err(fault) => {
                let words = format!("The diff cannot be fetched: {fault}. Enter tries again.");
                self.diffs.extend([Line::new(Style::Removed, words)]);
            }
        }
    }
}

impl Batch {
    pub fn render(&self, queue: &Queue) -> Result<Vec<Line>, Refusal> {
        let (all, wanted) = (&*self.0, &self.0[self.1.clone()]);
        let sources = wanted.iter().filter_map(|entry| entry.moved_from.as_ref());
        let sources = sources.filter_map(|path| deletes(all).iter().find(|entry| entry.path == *path));
        let contents = queue.contents(None, &diff::blobs(wanted.iter().chain(sources)))?;
        let spaced = |entry| [vec![Line::new(Style::Plain, "")], diff::render(entry, all, &contents)].concat();
        Ok(wanted.iter().flat_map(spaced).collect())
    }
}

fn header(item: Item<'_>) -> Page {
    let Some(about) = &item.set.about else { return Page::default() };
    let set: Vec<_> = item.set.entries.iter().collect();
    let style = match &about.last_run {
        Some(run) if run.exit != Some(0) => Style::Removed,
        Some(run) if set.iter().all(|entry| entry.output || entry.row < run.row) => Style::Added,
        _ => Style::Note,
    };
    let rework = about.rework_reason.iter().map(|why| format!("reworks a set rejected because: {why}"));
    let rework = rework.map(|words| Line::new(Style::Note, policy::text::shorten(&words, 200)));
    Page::new([Line::new(style, last_run(&set, about))].into_iter().chain(rework).collect())
}
