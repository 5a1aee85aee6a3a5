//! Tells the outside what happens: an entry in the journal and a signal on the bus for each row.

use policy::{Refusal, text};
use tokio::sync::{mpsc, watch};
use tracing::{Level, event};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use wire::ProjectId;
use wire::ledger::action;

use crate::storage::Written;

/// Whether each project is serving.
pub type States = std::collections::BTreeMap<ProjectId, bool>;

/// Sends entries to journald when systemd has connected us to it, and otherwise to standard error.
pub fn start() {
    use tracing_journald::{Priority, PriorityMappings};
    let priorities = PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() };
    let journald = stderr_is_the_journal().then(tracing_journald::layer).and_then(Result::ok);
    let journald = journald.map(|layer| layer.with_field_prefix(None).with_priority_mappings(priorities));
    let plain = journald.is_none().then(|| {
        let message_only = |out: &mut tracing_subscriber::fmt::format::Writer<'_>,
                            field: &tracing::field::Field,
                            value: &dyn std::fmt::Debug| {
            if field.name() == "message" { write!(out, "{value:?}") } else { Ok(()) }
        };
        let fields = tracing_subscriber::fmt::format::debug_fn(message_only);
        tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .fmt_fields(fields)
            .log_internal_errors(false)
    });
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    tracing_subscriber::registry().with(journald).with(plain).with(ours).init();
}

/// The variable alone is not enough: a desktop's terminal inherits it.
fn stderr_is_the_journal() -> bool {
    let stream = rustix::fs::fstat(std::io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.ok().is_some_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

pub struct Journal {
    /// Bounded: the bus is a view, and may miss rows in a burst.
    pub signals: mpsc::Sender<(ProjectId, Written)>,
    pub states: watch::Sender<States>,
}

impl Journal {
    pub fn rows(&self, project: &ProjectId, rows: Vec<Written>) {
        for written in rows {
            let Written { tip, row } = &written;
            let (agent, path) = (row.agent.as_deref().map(text::visible), row.path.as_deref().map(text::visible));
            let by = agent.iter().map(|agent| format!(" by {agent}")).collect::<String>();
            let summary =
                Some(row.summary()).filter(|it| !it.is_empty()).map(|it| format!(": {it}")).unwrap_or_default();
            macro_rules! entry {
                ($level:expr) => {
                    event!(
                        $level,
                        agentteams_project = project.as_str(),
                        agentteams_action = row.action.as_str(),
                        agentteams_agent = agent.as_deref(),
                        agentteams_path = path.as_deref(),
                        agentteams_row = tip.count,
                        agentteams_hash = tip.last.map(tracing::field::display),
                        "{project} #{} {}{by}{summary}",
                        tip.count,
                        row.action,
                    )
                };
            }
            if row.is_refusal() || [action::PAUSE, action::REPAIR, action::WRITE_ABORT].contains(&row.action.as_str()) {
                entry!(Level::WARN);
            } else {
                entry!(Level::INFO);
            }
            if !self.signals.is_closed() {
                let _ = self.signals.try_send((project.clone(), written));
            }
        }
    }

    /// A pause that the ledger cannot record.
    pub fn trouble(&self, project: &ProjectId, reason: Option<&Refusal>) {
        if let Some(reason) = reason {
            tracing::error!(agentteams_project = project.as_str(), "{project} is paused: {}", text::visible(&reason.0));
        }
    }

    pub fn state_changed(&self, project: &ProjectId, serving: bool) {
        self.states.send_modify(|states| _ = states.insert(project.clone(), serving));
    }
}
