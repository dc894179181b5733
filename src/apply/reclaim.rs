//! Keeps an Application from undoing `--reclaim`, until its next commit.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::refresh::end_sync;
use super::writer::Writer;
use crate::argocd::{Application, Apps, Component, Home, Phase};
use crate::k8s::object::{MANAGER, ObjectId};

const POLL: Duration = Duration::from_millis(200);
const MESSAGE: &str = "`argoboot up --reclaim` took back what this sync deployed";

/// Returns once no sync of the Application can write any more.
pub async fn stop_syncs(writer: Writer<'_>, home: &Home, id: &ObjectId) -> Result<()> {
    let task = writer.api.progress().task(id);
    loop {
        let apps = Apps::read(writer.api, home, std::slice::from_ref(id)).await?;
        let Some(application) = apps.applications.get(id) else {
            return Ok(());
        };
        if let Some(patch) = next_patch(application) {
            match writer.writes().patch(id, MANAGER, &patch).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                other => other.with_context(|| format!("can't stop the sync of {id}"))?,
            }
        } else if application.operation.is_none() || !apps.running.contains(&Component::Controller) {
            // A controller that is down ends the sync when it comes back.
            return Ok(());
        }
        task.pending("its sync is being stopped");
        tokio::time::sleep(POLL).await;
    }
}

fn next_patch(application: &Application) -> Option<Value> {
    let mut patch = end_sync(&application.metadata.resource_version);
    let self_heals = application.automated().is_some_and(|automated| automated.self_heal);
    match (&application.operation, application.phase()) {
        (Some(_), Some(Phase::Terminating)) => return None,
        (Some(_), Some(Phase::Running)) => {}
        // A request that is merely removed is made again at once. One that has failed isn't.
        (Some(operation), _) => {
            patch["status"]["operationState"] = json!({
                "phase": "Terminating", "operation": operation, "startedAt": format!("{:.0}", Timestamp::now()),
                "finishedAt": null, "syncResult": null,
            });
        }
        // Argo CD doesn't heal an app whose last sync of the same commit failed, and the spec stays as Git has it.
        (None, Some(Phase::Succeeded)) if self_heals => {
            patch["status"]["operationState"] = json!({"phase": "Failed", "message": MESSAGE});
        }
        (None, _) => return None,
    }
    Some(patch)
}
