//! Goes through a directory tree in name order, as ripgrep would, but beneath the project's descriptor.

use std::io::Read;

use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use policy::{Refusal, limits, refusal};
use rustix::fs::FileType;

use super::tree::{Entry, Place, Tree};

/// A later file overrides an earlier one.
const IGNORE_FILES: [&str; 2] = [".gitignore", ".ignore"];

/// Gives what is below a directory, or a file itself. It follows no link and skips what ignore files list.
pub struct Walk<'a> {
    tree: Tree<'a>,
    /// Outermost first.
    levels: Vec<Level>,
    /// Directories that could not be listed.
    pub unreadable: Vec<Refusal>,
}

struct Level {
    rules: Option<Gitignore>,
    /// The length of the directory's prefix.
    depth: usize,
    entries: std::vec::IntoIter<Entry>,
}

impl<'a> Walk<'a> {
    pub fn new(tree: Tree<'a>, start: Entry) -> Result<Self, Refusal> {
        let mut walk = Self { tree, levels: Vec::new(), unreadable: Vec::new() };
        if start.kind != FileType::Directory {
            walk.push("", &[], vec![start]);
            return Ok(walk);
        }
        walk.push("", &[".git/info/exclude"], Vec::new());
        if start.place.as_str() != "." {
            walk.push("", &IGNORE_FILES, Vec::new());
        }
        for parent in start.place.parents() {
            walk.push(&format!("{parent}/"), &IGNORE_FILES, Vec::new());
        }
        walk.enter(&start.place)?;
        Ok(walk)
    }

    fn enter(&mut self, directory: &Place) -> Result<(), Refusal> {
        let entries = self.tree.entries(directory)?;
        let present = |name: &&str| entries.binary_search_by_key(name, |entry| entry.place.name()).is_ok();
        let ignore_files: Vec<_> = IGNORE_FILES.into_iter().filter(present).collect();
        self.push(&directory.prefix(), &ignore_files, entries);
        Ok(())
    }

    fn push(&mut self, prefix: &str, ignore_files: &[&str], entries: Vec<Entry>) {
        let mut rules = None;
        for name in ignore_files {
            let mut bytes = Vec::new();
            let file = self.tree.unchecked_content(&format!("{prefix}{name}"));
            // Like git, go on without a file that cannot be read or a line that is no pattern.
            let _ = file.and_then(|file| file.take(limits::FILE_BYTES as u64).read_to_end(&mut bytes));
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                let _ = rules.get_or_insert_with(|| GitignoreBuilder::new(".")).add_line(None, line);
            }
        }
        let rules = rules.and_then(|rules| rules.build().ok());
        self.levels.push(Level { rules, depth: prefix.len(), entries: entries.into_iter() });
    }

    fn is_ignored(&self, entry: &Entry) -> bool {
        let verdict = |level: &Level| {
            let path = &entry.place.as_str()[level.depth..];
            let found = level.rules.as_ref()?.matched(path, entry.kind == FileType::Directory);
            (!found.is_none()).then(|| found.is_ignore())
        };
        self.levels.iter().rev().find_map(verdict).unwrap_or(false)
    }
}

impl Iterator for Walk<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            match self.levels.last_mut()?.entries.next() {
                None => drop(self.levels.pop()),
                Some(entry) if self.is_ignored(&entry) => {}
                Some(entry) => {
                    if entry.kind == FileType::Directory
                        && let Err(why) = self.enter(&entry.place)
                    {
                        self.unreadable.push(why);
                    }
                    return Some(entry);
                }
            }
        }
    }
}

/// A glob as people write it: for a base name, or with a `/` for the path from the root or from where a walk starts.
pub struct NameGlob {
    matcher: GlobMatcher,
    excludes: bool,
    start: String,
}

impl NameGlob {
    pub fn new(pattern: &str, start: &Place) -> Result<Self, Refusal> {
        let (excludes, glob) = pattern.strip_prefix('!').map_or((false, pattern), |rest| (true, rest));
        let glob = glob.trim_start_matches("./").trim_matches('/');
        let glob = GlobBuilder::new(glob).literal_separator(true).build();
        let glob = glob.map_err(|error| refusal!("{error}; write a glob such as *.rs or src/**/*.py"))?;
        Ok(Self { matcher: glob.compile_matcher(), excludes, start: start.prefix() })
    }

    pub fn admits(&self, place: &Place) -> bool {
        let matches = |path: &str| {
            let spellings = [Some(path), path.strip_prefix(&self.start), path.rsplit('/').next()];
            spellings.into_iter().flatten().any(|spelling| self.matcher.is_match(spelling))
        };
        if self.excludes { !matches(place.as_str()) && !place.parents().any(matches) } else { matches(place.as_str()) }
    }
}
