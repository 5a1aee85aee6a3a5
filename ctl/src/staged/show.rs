//! `staged show`: a set's diff in pages that a harness will not cut, and its digest after the last.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use policy::{Sha256, command, text};
use serde_json::json;
use wire::client::Queue;
use wire::diff::{self, Contents, Line, Style};
use wire::staged::{Entry, Listing, Set, digest};

use super::{Which, by_set, heading};
use crate::context::{Context, print_json};
use crate::{Outcome, paint};

/// Claude Code cuts a command's output at 30,000 characters.
const PAGE_BYTES: usize = 24_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Only each file's counts of lines
    #[arg(long)]
    stat: bool,
    /// Which page [default: the first, or all on a terminal]
    #[arg(long, value_name = "N")]
    page: Option<std::num::NonZeroUsize>,
    /// Print one change's whole new content in place of a diff
    #[arg(long, conflicts_with_all = ["stat", "page"])]
    content: bool,
}

pub fn run(args: &Args, queue: &Queue, context: &Context) -> Outcome {
    let listing = args.which.fetch(queue, true)?;
    let contents = queue.contents(None, &diff::blobs(&listing.staged))?;
    if args.content {
        let with_content: Vec<_> =
            listing.staged.iter().filter_map(|entry| contents.get(&entry.content_sha256?)).collect();
        let [bytes] = with_content.as_slice() else {
            bail!("--content needs exactly one change that has content; give its sid")
        };
        let shown =
            std::io::stdout().is_terminal().then(|| text::visible_lines(&String::from_utf8_lossy(bytes)).into_owned());
        std::io::Write::write_all(&mut std::io::stdout(), shown.as_ref().map_or(bytes, String::as_bytes))?;
        return Ok(ExitCode::SUCCESS);
    }
    if context.json {
        return as_json(&listing, &contents, args.stat);
    }
    let (mut lines, mut closing, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for set in by_set(&listing.staged) {
        let about = listing.sets.iter().find(|about| about.dispatch_id == set[0].dispatch_id);
        lines.extend(render(&set, about, &listing.staged, &contents, args.stat));
        closing.extend(how_to_approve(&set, about));
        names.push(name(&set, about));
    }
    lines.extend(listing.staged.is_empty().then(|| Line::new(Style::Note, "Nothing is staged.")));
    if args.page.is_some() || !std::io::stdout().is_terminal() {
        let (mut pages, number) = (paginate(lines), args.page.map_or(1, usize::from));
        let count = pages.len();
        ensure!(number <= count, "there is no page {number}: the diff has {}", text::count(count, "page"));
        lines = pages.swap_remove(number - 1);
        if count > 1 {
            // Pages are separate runs. Only by name are they sure to be pages of the same changes.
            let (names, same) = (names.join(" "), number == 1 || !args.which.names.is_empty());
            let next = match (same, number < count) {
                _ if closing.is_empty() => "; choose another with --page".into(),
                (true, true) => format!("; go on with `agentteams-ctl staged show {names} --page {}`", number + 1),
                (true, false) => String::new(),
                (false, _) => format!("; to approve, read from the start with `agentteams-ctl staged show {names}`"),
            };
            lines.push(Line::new(Style::Note, format!("-- page {number} of {count}{next} --")));
            closing.retain(|_| same && number == count);
        }
    }
    paint::print(&[lines, closing].concat(), std::io::stdout()).context("cannot print")?;
    Ok(ExitCode::SUCCESS)
}

/// What the dispatch last ran, and whether that saw these changes.
pub fn last_run(set: &[&Entry], about: &Set) -> String {
    let Some(run) = &about.last_run else { return "last command: none".into() };
    let outcome = run.exit.map_or("was stopped".into(), |exit| format!("gave exit {exit}"));
    let when =
        if set.iter().any(|entry| entry.row > run.row && !entry.output) { ", before the latest change" } else { "" };
    format!("last command: `{}` {outcome}{when}", text::shorten(&command::words(&run.argv), 200))
}

fn render(set: &[&Entry], about: Option<&Set>, all: &[Entry], contents: &Contents, only_stat: bool) -> Vec<Line> {
    let diffs: Vec<_> = set.iter().map(|entry| diff::render(entry, all, contents)).collect();
    let mut lines = vec![heading(set)];
    lines.extend(about.map(|about| Line::new(Style::Note, last_run(set, about))));
    lines.extend(
        about
            .and_then(|it| it.rework_reason.as_ref())
            .map(|why| Line::new(Style::Note, format!("reworks a set rejected because: {why}"))),
    );
    for (entry, diff) in set.iter().zip(&diffs).filter(|_| only_stat || set.len() > 1) {
        let (added, removed) = diff::tally(diff);
        lines.push(Line::new(
            Style::Plain,
            format!("  {}  {}  +{added} -{removed}", entry.sid.short(), diff::title(entry)),
        ));
    }
    for diff in diffs.into_iter().filter(|_| !only_stat) {
        lines.push(Line::new(Style::Plain, ""));
        lines.extend(diff);
    }
    lines.push(Line::new(Style::Plain, ""));
    lines
}

/// The digest of the sids that were shown, if they are the whole set.
fn whole_digest(set: &[&Entry], about: Option<&Set>) -> Option<Sha256> {
    about.map(|about| about.digest).filter(|whole| *whole == digest(set.iter().map(|entry| entry.sid)))
}

/// The shortest arguments that select exactly these changes.
fn name(set: &[&Entry], about: Option<&Set>) -> String {
    match whole_digest(set, about) {
        Some(digest) => digest.to_string()[..16].into(),
        None => set.iter().map(|entry| entry.sid.short()).collect::<Vec<_>>().join(" "),
    }
}

fn how_to_approve(set: &[&Entry], about: Option<&Set>) -> impl Iterator<Item = Line> {
    let command = about.map(|_| format!("To land this: agentteams-ctl staged approve {}", name(set, about)));
    let digest = whole_digest(set, about).map(|digest| Line::new(Style::Title, format!("digest {digest}")));
    command.map(|command| Line::new(Style::Note, command)).into_iter().chain(digest)
}

fn paginate(lines: Vec<Line>) -> Vec<Vec<Line>> {
    let (mut pages, mut used) = (Vec::<Vec<Line>>::new(), PAGE_BYTES);
    for Line { style, text } in lines {
        let mut rest = text.as_str();
        // A line that is longer than a page goes on in the next, marked so that it cannot pass for a line of its own.
        for mark in std::iter::once("").chain(std::iter::repeat("↳")) {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PAGE_BYTES - 4));
            if used + piece.len() >= PAGE_BYTES {
                (used, _) = (0, pages.push(Vec::new()));
            }
            used += piece.len() + 1;
            pages.last_mut().into_iter().for_each(|page| page.push(Line { style, text: format!("{mark}{piece}") }));
            if rest.is_empty() {
                break;
            }
        }
    }
    pages
}

fn as_json(listing: &Listing, contents: &Contents, only_stat: bool) -> Outcome {
    let describe = |entry: &Entry| {
        let (mut fields, lines) = (json!(entry), diff::render(entry, &listing.staged, contents));
        let (added, removed) = diff::tally(&lines);
        (fields["added"], fields["removed"]) = (added.into(), removed.into());
        if !only_stat {
            fields["diff"] = lines.iter().map(|line| format!("{}\n", line.text)).collect::<String>().into();
        }
        fields
    };
    let shown = digest(listing.staged.iter().map(|entry| entry.sid));
    let whole_set = listing.sets.iter().find(|set| set.digest == shown).map(|set| set.digest);
    print_json(
        &json!({"staged": listing.staged.iter().map(describe).collect::<Vec<_>>(), "sets": listing.sets, "digest": whole_set}),
    )
}
