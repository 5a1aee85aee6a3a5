//! The list of what is staged now: change sets by agent, each followed by its files.

use std::collections::HashSet;
use std::sync::Arc;

use policy::RelPath;
use wire::staged::{Entry, Listing, Set};
use wire::{DispatchId, Sid};

use crate::staged::by_set;

#[derive(Default)]
pub struct Board {
    sets: Vec<ChangeSet>,
    /// Each line's set, and its file unless it is the set's own line.
    lines: Vec<(usize, Option<usize>)>,
}

#[derive(Clone)]
pub struct ChangeSet {
    /// Deletes first. Never empty.
    pub entries: Arc<[Entry]>,
    pub about: Option<Set>,
}

/// Names a line of the board across updates.
#[derive(Clone, PartialEq)]
pub struct Place(DispatchId, Option<RelPath>);

/// A set, or one file of it.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub set: &'a ChangeSet,
    pub file: Option<&'a Entry>,
}

impl Item<'_> {
    pub fn place(&self) -> Place {
        Place(self.set.entries[0].dispatch_id, self.file.map(|file| file.path.clone()))
    }

    /// What a decision on it covers. The halves of a move go together.
    pub fn changes(&self) -> Arc<[Entry]> {
        let Some(file) = self.file else { return self.set.entries.clone() };
        let belongs = |entry: &&Entry| entry.sid == file.sid || Some(&entry.path) == file.partner();
        self.set.entries.iter().filter(belongs).cloned().collect()
    }
}

/// The deletes among changes in the order of a set.
pub fn deletes(changes: &[Entry]) -> &[Entry] {
    &changes[..changes.partition_point(|entry| entry.content_sha256.is_none())]
}

impl Board {
    pub fn new(listing: Listing) -> Self {
        let about = |id| listing.sets.iter().find(|about| about.dispatch_id == id).cloned();
        let set = |set: Vec<&Entry>| ChangeSet {
            about: about(set[0].dispatch_id),
            entries: set.into_iter().cloned().collect(),
        };
        let mut sets: Vec<_> = by_set(&listing.staged).into_iter().map(set).collect();
        sets.sort_by(|a, b| a.entries[0].agent.cmp(&b.entries[0].agent));
        Self::of(sets)
    }

    fn of(sets: Vec<ChangeSet>) -> Self {
        let lines_of = |(at, set): (usize, &ChangeSet)| {
            std::iter::once(None).chain((0..set.entries.len()).map(Some)).map(move |file| (at, file))
        };
        Self { lines: sets.iter().enumerate().flat_map(lines_of).collect(), sets }
    }

    /// As it is once these changes are settled.
    pub fn without(&self, settled: &[Entry]) -> Self {
        let settled: HashSet<Sid> = settled.iter().map(|entry| entry.sid).collect();
        let rest = |set: &ChangeSet| ChangeSet {
            entries: set.entries.iter().filter(|entry| !settled.contains(&entry.sid)).cloned().collect(),
            about: set.about.clone(),
        };
        Self::of(self.sets.iter().map(rest).filter(|set| !set.entries.is_empty()).collect())
    }

    pub fn sets(&self) -> &[ChangeSet] {
        &self.sets
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.lines.iter().map(|&(set, file)| {
            let set = &self.sets[set];
            Item { set, file: file.map(|file| &set.entries[file]) }
        })
    }

    /// The lines of the nearest sets above and below a line. Where there is none, the first line.
    pub fn sets_around(&self, line: usize) -> (usize, usize) {
        let sets = || (0..self.lines.len()).filter(|&at| self.lines[at].1.is_none());
        (sets().rfind(|&at| at < line).unwrap_or(0), sets().find(|&at| at > line).unwrap_or(0))
    }

    pub fn find(&self, Place(dispatch, path): &Place) -> Option<(usize, Item<'_>)> {
        self.items().enumerate().find(|(_, item)| {
            item.set.entries[0].dispatch_id == *dispatch && item.file.map(|file| &file.path) == path.as_ref()
        })
    }
}
