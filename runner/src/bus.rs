//! The runner on the user's D-Bus. No method relaxes anything: authority comes from the operator's files.

use std::sync::Arc;
use std::time::Duration;

use policy::{json, text};
use tokio::sync::{mpsc, oneshot};
use wire::ProjectId;
use wire::bus::{NAME, OBJECT};
use wire::status::ProjectStatus;
use zbus::fdo;
use zbus::object_server::SignalEmitter;

use crate::fleet::Fleet;
use crate::storage::Written;

const RECONNECT: Duration = Duration::from_secs(1);

struct Runner(Arc<Fleet>);

impl Runner {
    async fn one(&self, project: &str, audit: Option<u64>) -> fdo::Result<ProjectStatus> {
        let unknown = || fdo::Error::InvalidArgs("no enrolled project has this id; Status lists them".into());
        self.0.report(Some(project), audit).await.pop().ok_or_else(unknown)
    }
}

#[zbus::interface(name = "dev.agentteams.Runner1")]
impl Runner {
    /// Every project's status, as a JSON list.
    async fn status(&self) -> String {
        json::value(self.0.report(None, None).await).to_string()
    }

    /// Reads a project's enrolment and grants now, and gives its status as JSON.
    async fn reload(&self, project: &str) -> fdo::Result<String> {
        Ok(json::value(self.one(project, None).await?).to_string())
    }

    /// Records how many findings an audit of the project's agent files had.
    async fn report_audit(&self, project: &str, findings: u64) -> fdo::Result<()> {
        self.one(project, Some(findings)).await.map(drop)
    }

    /// A row has become durable. In a burst some rows may get no signal.
    #[zbus(signal)]
    async fn row(
        emitter: &SignalEmitter<'_>,
        project: &str,
        row: u64,
        action: &str,
        agent: &str,
        path: &str,
    ) -> zbus::Result<()>;
}

/// Stays on the bus for as long as there is one, and comes back after its restart. `tried` fires after the first try.
pub async fn serve(fleet: Arc<Fleet>, mut rows: mpsc::Receiver<(ProjectId, Written)>, tried: oneshot::Sender<()>) {
    let mut first = Some(tried);
    while let Some(builder) = wire::bus::builder() {
        let connection = builder
            .serve_at(OBJECT, Runner(fleet.clone()))
            .name(NAME)
            .allow_name_replacements(false)
            .replace_existing_names(false);
        let connection = connection.build().await;
        if let (Some(_), Err(error)) = (first.take(), &connection) {
            tracing::warn!("serving without D-Bus until it can be reached: {error}");
        }
        if let Ok(connection) = connection {
            tokio::select! {
                () = connection.closed() => {}
                _ = signal_rows(&connection, &mut rows) => {}
            }
        }
        tokio::time::sleep(RECONNECT).await;
        while rows.try_recv().is_ok() {}
    }
}

async fn signal_rows(
    connection: &zbus::Connection,
    rows: &mut mpsc::Receiver<(ProjectId, Written)>,
) -> zbus::Result<()> {
    let emitter = SignalEmitter::new(connection, OBJECT)?;
    while let Some((project, Written { tip, row })) = rows.recv().await {
        let [agent, path] = [&row.agent, &row.path].map(|field| text::visible(field.as_deref().unwrap_or_default()));
        Runner::row(&emitter, project.as_str(), tip.count, &row.action, &agent, &path).await?;
    }
    Ok(())
}
