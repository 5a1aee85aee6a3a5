//! Reaches the runner: over D-Bus where there is one, and otherwise through a project's queue.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use wire::bus::RunnerProxy;
use wire::client::Queue;
use wire::status::ProjectStatus;
use wire::{Places, ProjectId, Request, places};

const PATIENCE: Duration = Duration::from_secs(10);

/// `None` if there is no bus or the call fails.
pub fn on_bus<T>(call: impl AsyncFnOnce(&zbus::Connection) -> zbus::Result<T>) -> Option<T> {
    let builder = wire::bus::builder()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    runtime.block_on(async {
        tokio::time::timeout(PATIENCE, async { call(&builder.build().await?).await }).await.ok()?.ok()
    })
}

fn on_runner<T>(call: impl AsyncFnOnce(RunnerProxy<'_>) -> zbus::Result<T>) -> Option<T> {
    on_bus(async |connection| call(RunnerProxy::new(connection).await?).await)
}

/// Whether some runner holds this user's state directory.
pub fn runner_is_up(places: &Places) -> bool {
    File::open(places.home.join(places::STATE)).is_ok_and(|state| state.try_lock_shared().is_err())
}

pub fn all_statuses() -> Option<Vec<ProjectStatus>> {
    serde_json::from_str(&on_runner(async |runner| runner.status().await)?).ok()
}

/// Has the runner read the operator's files for one project, and gives its status. `None` if none is running.
pub fn reload(places: &Places, root: &Path) -> Option<ProjectStatus> {
    if !runner_is_up(places) {
        return None;
    }
    let json = on_runner(async |runner| runner.reload(ProjectId::of(root).as_str()).await);
    json.and_then(|json| serde_json::from_str(&json).ok())
        .or_else(|| Queue::orchestrator(root).ask(&Request::Status {}).ok())
}

/// Tells a runner that serves the project how an audit went. Says whether one heard.
pub fn report_audit(root: &Path, findings: usize) -> bool {
    on_runner(async |runner| runner.report_audit(ProjectId::of(root).as_str(), findings as u64).await).is_some()
}
