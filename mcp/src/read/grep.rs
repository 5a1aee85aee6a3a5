//! `grep`: ripgrep's matcher and searcher on every core, with the matches in path order.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use policy::{Refusal, refusal};
use rustix::fs::FileType;
use serde::Deserialize;
use serde_json::Value;

use super::bounded;
use super::list::with_skipped;
use super::tree::{Place, Tree};
use super::walk::{NameGlob, Walk};

const MATCHES: usize = 200;
/// How much of a matching line is shown.
const LINE_BYTES: usize = 300;
/// A file with a longer line is reported as skipped.
const LONGEST_LINE: usize = 64 << 20;
/// How many files a thread takes from the walk at a time.
const BATCH: usize = 16;
const THREADS: usize = 12;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grep {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    ignore_case: Option<bool>,
}

struct Search<'a> {
    tree: Tree<'a>,
    glob: Option<NameGlob>,
    /// The walk, and how many batches it has given.
    files: Mutex<(Walk<'a>, usize)>,
    matches: AtomicUsize,
}

/// The matches in a file, or why it was skipped, under the number of its batch.
type Searched = (usize, Result<Vec<String>, Refusal>);

pub fn grep(tree: Tree, Grep { pattern, path, glob, ignore_case }: Grep) -> Result<Value, Refusal> {
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(ignore_case.unwrap_or(false))
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(&pattern)
        .map_err(|error| {
            refusal!("{error}\nthe pattern is a regex for one line; put \\ before a literal ( [ {{ or .")
        })?;
    let start = tree.entry(path.as_deref())?;
    let glob = glob.filter(|glob| !glob.is_empty()).map(|glob| NameGlob::new(&glob, &start.place)).transpose()?;
    let search = Search { tree, glob, files: Mutex::new((Walk::new(tree, start)?, 0)), matches: AtomicUsize::new(0) };

    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS);
    let mut searched = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(|| search.work(&matcher.clone()))).collect();
        let mut searched = search.work(&matcher);
        searched.extend(others.into_iter().flat_map(|other| other.join().expect("a search does not panic")));
        searched
    });
    searched.sort_by_key(|(batch, _)| *batch);

    let (walk, _) = search.files.into_inner().expect("a search does not panic");
    let (mut matches, mut unreadable) = (Vec::new(), walk.unreadable);
    for (_, outcome) in searched {
        match outcome {
            Ok(lines) => matches.extend(lines),
            Err(why) => unreadable.push(why),
        }
    }
    let reply = bounded("matches", matches.into_iter(), MATCHES, "narrow the pattern, the path or the glob");
    Ok(with_skipped(reply, &unreadable))
}

impl Search<'_> {
    /// A batch that was begun is finished, so the first matches are the same however the threads ran.
    fn work(&self, matcher: &RegexMatcher) -> Vec<Searched> {
        let mut searcher =
            SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LONGEST_LINE)).build();
        let mut searched = Vec::new();
        while let Some((number, batch)) = self.next_batch() {
            for place in batch.iter().filter(|place| self.glob.as_ref().is_none_or(|glob| glob.admits(place))) {
                match self.search(&mut searcher, matcher, place) {
                    Ok(lines) if lines.is_empty() => {}
                    outcome => searched.push((number, outcome)),
                }
            }
        }
        searched
    }

    fn next_batch(&self) -> Option<(usize, Vec<Place>)> {
        if self.matches.load(Ordering::Relaxed) > MATCHES {
            return None;
        }
        let (walk, batches) = &mut *self.files.lock().ok()?;
        let files = walk.filter(|entry| entry.kind == FileType::RegularFile);
        let batch: Vec<_> = files.take(BATCH).map(|entry| entry.place).collect();
        *batches += 1;
        (!batch.is_empty()).then_some((*batches, batch))
    }

    fn search(&self, searcher: &mut Searcher, matcher: &RegexMatcher, place: &Place) -> Result<Vec<String>, Refusal> {
        let mut lines = Vec::new();
        let sink = sinks::Lossy(|number, line| {
            lines.push(format!("{}:{number}:{}", place.as_str(), excerpt(matcher, line)));
            self.matches.fetch_add(1, Ordering::Relaxed);
            Ok(lines.len() <= MATCHES)
        });
        let searched = self.tree.content(place).and_then(|content| searcher.search_reader(matcher, content, sink));
        searched.map(|()| lines).map_err(|error| place.unreadable(error))
    }
}

/// The line, or the part of a long one around its first match.
fn excerpt(matcher: &RegexMatcher, line: &str) -> String {
    let line = line.trim_end_matches(['\r', '\n']);
    if line.len() <= LINE_BYTES {
        return line.to_owned();
    }
    let at = matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
    let start = line.floor_char_boundary(at.saturating_sub(LINE_BYTES / 3));
    let end = line.floor_char_boundary(start + LINE_BYTES);
    let dots = |cut: bool| if cut { "…" } else { "" };
    [dots(start > 0), &line[start..end], dots(end < line.len())].concat()
}
