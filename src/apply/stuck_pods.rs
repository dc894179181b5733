//! Deletes a pod that holds up its StatefulSet, which then makes a new one.

use std::time::Duration;

use anyhow::Result;

use super::Writer;
use crate::cluster::{Deletion, Detail, Precondition, Propagation};
use crate::k8s::object::ObjectId;
use crate::live::stuck_pods::is_stuck;
use crate::net::retry::Backoff;
use crate::support::json::Fields;

/// Returns whether it was still stuck.
pub async fn replace(writer: Writer<'_>, pod: &ObjectId, set: &ObjectId) -> Result<bool> {
    let (task, mut backoff) = (writer.api.progress().task(set), Backoff::new(Duration::MAX));
    loop {
        let read = tokio::try_join!(writer.api.get(pod, Detail::Full), writer.api.get(set, Detail::Full))?;
        let (Some(live_pod), Some(live_set)) = read else {
            return Ok(false);
        };
        // Until then, the controller would make the same pod again.
        if live_set.number("/status/observedGeneration") < live_set.number("/metadata/generation") {
            task.pending("its controller hasn't seen it yet");
        } else if !is_stuck(&live_pod, &live_set, false) {
            return Ok(false);
        } else {
            let deletion = writer.delete(pod, Precondition::Unchanged(&live_pod), Propagation::Background);
            if !matches!(deletion.await?, Deletion::Changed) {
                return Ok(true);
            }
        }
        backoff.pause(None).await;
    }
}
