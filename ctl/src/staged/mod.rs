//! `staged`: lists, shows, approves, rejects and rebases what agents have asked for.

pub mod show;

use std::collections::BTreeMap;

use anyhow::Result;
use policy::text;
use serde_json::Value;
use wire::client::Queue;
use wire::diff::{self, Line, Style};
use wire::request::Selection;
use wire::staged::{Entry, Listing};
use wire::{DispatchId, Request};

use crate::apply::receipt;
use crate::context::{Context, print_json};
use crate::{Outcome, paint};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the changes that wait for approval
    List {
        #[command(flatten)]
        which: Which,
    },
    /// Print a diff, then the digest with which to approve it. Also finds rejected and expired changes
    Show(show::Args),
    /// Land what was shown: all of it or none
    Approve {
        /// Sids or a set's digest; 8 digits of each are enough
        #[arg(required = true, value_name = "SID|DIGEST")]
        names: Vec<String>,
        /// Land it on another branch than the one it was made on
        #[arg(long)]
        any_branch: bool,
    },
    /// Drop changes. `dispatch --from` can stage them again
    #[command(mut_group("Which", |group| group.required(true)))]
    Reject {
        #[command(flatten)]
        which: Which,
        /// Why, for the agent that reworks them
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Merge changes with what has landed since, into new sids that need approval again
    #[command(mut_group("Which", |group| group.required(true)))]
    Rebase {
        #[command(flatten)]
        which: Which,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Which {
    /// Sids or a set's digest; 8 digits of each are enough
    #[arg(value_name = "SID")]
    names: Vec<String>,
    /// The whole set of this dispatch
    #[arg(long, value_name = "ID", value_parser = crate::dispatch::id)]
    dispatch: Option<DispatchId>,
}

impl Which {
    fn selection(&self) -> Selection {
        self.dispatch.map_or_else(|| Selection::Names(self.names.clone()), Selection::DispatchId)
    }

    /// Everything staged if nothing is named. With `settled`, also what is named and no longer waits.
    fn fetch(&self, queue: &Queue, settled: bool) -> Result<Listing> {
        let select = (self.dispatch.is_some() || !self.names.is_empty()).then(|| self.selection());
        Ok(queue.list(|after| Request::ListStaged { select: select.clone(), settled: Some(settled), after })?)
    }
}

pub fn run(command: Command, context: &Context) -> Outcome {
    let queue = context.queue()?;
    let (verb, request) = match command {
        Command::List { which } => return list(&which.fetch(&queue, false)?, context),
        Command::Show(args) => return show::run(&args, &queue, context),
        Command::Approve { names, any_branch } => ("landed", Request::ApplySet { names, any_branch: Some(any_branch) }),
        Command::Reject { which, reason } => ("rejected", Request::RejectSet { select: which.selection(), reason }),
        Command::Rebase { which } => ("rebased", Request::RebaseSet { select: which.selection() }),
    };
    let result: Value = queue.ask(&request)?;
    context.report(&result, || match (receipt(verb, &result), request) {
        (lines, Request::RebaseSet { .. }) if lines.is_empty() => {
            "There is nothing to rebase: the files have not changed.".into()
        }
        (lines, Request::RebaseSet { .. }) => {
            lines + "Look at the result with `agentteams-ctl staged show`, and approve it."
        }
        (lines, _) => lines,
    })
}

/// The entries of each dispatch, oldest set first. Deletes lead, so that no cut-off hides one.
pub fn by_set(entries: &[Entry]) -> Vec<Vec<&Entry>> {
    let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
    entries.iter().for_each(|entry| sets.entry(entry.dispatch_id).or_default().push(entry));
    let mut sets: Vec<_> = sets.into_values().collect();
    sets.sort_by_key(|set| set[0].row);
    sets.iter_mut().for_each(|set| set.sort_by_key(|entry| (entry.content_sha256.is_some(), &entry.path)));
    sets
}

/// Who staged a set and on which branch.
pub fn heading(set: &[&Entry]) -> Line {
    let branch = set[0].branch.iter().map(|branch| format!(" on branch {branch}")).collect::<String>();
    Line::new(
        Style::Title,
        format!("dispatch {}: {} by {}{branch}", set[0].dispatch_id, text::count(set.len(), "change"), set[0].agent),
    )
}

fn list(listing: &Listing, context: &Context) -> Outcome {
    if context.json {
        return print_json(listing);
    }
    let mut lines = Vec::new();
    for set in by_set(&listing.staged) {
        lines.push(heading(&set));
        for entry in set {
            let overlap = if entry.overlaps.is_empty() {
                String::new()
            } else {
                format!("  ! overlaps dispatch {}", text::list(&entry.overlaps))
            };
            let style = if entry.content_sha256.is_none() { Style::Removed } else { Style::Plain };
            lines.push(Line::new(style, format!("  {}  {}{overlap}", entry.sid.short(), diff::title(entry))));
        }
    }
    let closing = if lines.is_empty() {
        "Nothing is staged."
    } else {
        "See a set with `agentteams-ctl staged show --dispatch ID`."
    };
    lines.push(Line::new(Style::Note, closing));
    paint::print(&lines, std::io::stdout())?;
    Ok(std::process::ExitCode::SUCCESS)
}
