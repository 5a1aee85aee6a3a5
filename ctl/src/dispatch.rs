//! `dispatch`: a nonce for one agent's task.

use policy::{Slug, text};
use serde_json::Value;
use wire::{DispatchId, Nonce, Request};

use crate::Outcome;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required_unless_present = "end")]
    agent: Option<Slug>,
    /// Let the agent read, diff and test that dispatch's staged changes as they are now, and change nothing
    #[arg(long, value_name = "ID", value_parser = id, conflicts_with = "from")]
    view: Option<DispatchId>,
    /// Start with that dispatch's pending, rejected or expired changes staged again
    #[arg(long, value_name = "ID", value_parser = id)]
    from: Option<DispatchId>,
    /// End a dispatch and free its caches. What it has staged stays
    #[arg(long, value_name = "ID", value_parser = id, conflicts_with_all = ["agent", "view", "from"])]
    end: Option<DispatchId>,
}

/// A dispatch's id, or its nonce, which is what an orchestrator has at hand.
pub fn id(text: &str) -> Result<DispatchId, &'static str> {
    let of_nonce = |_| text.parse::<policy::Hex<16>>().map(|nonce| Nonce::from(nonce.to_string()).dispatch_id());
    text.parse().or_else(of_nonce).map_err(|_| "give the 12 digits of a dispatch_id, as `staged list` shows them")
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let queue = context.queue()?;
    if let Some(dispatch_id) = args.end {
        let result: Value = queue.ask(&Request::EndDispatch { dispatch_id })?;
        return context.report(&result, || {
            format!("Ended dispatch {dispatch_id}. Changes still staged: {}.", result["still_staged"])
        });
    }
    crate::wiring::require_sandbox()?;
    let agent = args.agent.expect("clap requires an agent without --end");
    let result: Value = queue.ask(&Request::IssueDispatch { agent, view: args.view, from: args.from })?;
    let field = |key: &str| text::visible(result[key].as_str().unwrap_or_default());
    context.report(&result, || {
        // Standard output has the nonce alone, for `$(…)`.
        eprintln!("dispatch_id {} for {}; give the agent this nonce:", field("dispatch_id"), field("agent"));
        if let Some(paths) = result["paths"].as_array().filter(|paths| !paths.is_empty()) {
            eprintln!(
                "(it starts with {} in view, which its staged_diff tool shows)",
                text::count(paths.len(), "staged change")
            );
        }
        if !field("reason").is_empty() {
            eprintln!("(they were rejected because: {})", field("reason"));
        }
        field("nonce").into()
    })
}
