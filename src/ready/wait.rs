//! Waiting, by watch. The caller bounds it; what it was waiting for is then on the progress board.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{Verdict, assess, diagnose, job, workload};
use crate::cluster::{Api, Detail, Watch};
use crate::k8s::object::{Kind, ObjectId};
use crate::net::retry::Backoff;
use crate::render::hook;
use crate::state::Check;
use crate::support::json::Fields;

const FIRST_DIAGNOSIS: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(5);

pub enum Waited {
    Ready,
    Failed(String),
    /// A hook was deleted before it was seen to finish.
    Vanished,
}

/// `seen` is the object as last read or written. Without it, the object may or may not exist.
pub async fn wait(api: &Api, check: &Check, mut seen: Option<Value>) -> Result<Waited> {
    let task = api.progress().task(&check.id);
    let mut backoff = Backoff::new(Duration::MAX);
    // Root apps may install the kind itself.
    let check = loop {
        if let Some(resolved) = check.resolved(&api.discovery()) {
            break resolved;
        }
        task.pending(diagnose(api, check, None).await.text());
        backoff.pause(None).await;
        api.discover().await?;
    };
    let is_hook = hook::runs(&check.id)
        && seen
            .as_ref()
            .is_some_and(|live| live.annotation("helm.sh/hook").is_some());
    // These may be deleted as soon as they finish.
    let is_fleeting = is_hook || check.id.is(Kind::Job);
    let mut watch = Watch::new(api, &check.id, seen.as_ref().filter(|_| is_fleeting));
    let mut pod_success = Box::pin(job::until_only_pod_succeeds(api, seen.clone().filter(|_| is_hook)));
    let (mut gap, mut shown) = (FIRST_DIAGNOSIS, String::new());
    let mut next_diagnosis = Instant::now() + gap;
    // Only its pods can tell whether it is ready, and a rerun shouldn't wait to ask.
    if seen.as_ref().and_then(workload::spare_pods_lacking).is_some() {
        next_diagnosis = Instant::now();
    }
    // What was read before the run's writes may have been put right since, so only news can be final.
    let mut is_news = is_fleeting;
    let mut has_heard = false;
    loop {
        let is_unread = seen.is_none() && !has_heard;
        match assess(&check, seen.as_ref()) {
            _ if is_unread => task.pending("reading its status"),
            Verdict::Ready(_) => break,
            Verdict::Failed(_) if is_news => {
                // It may be renewing the credentials, which the diagnosis would then wait for.
                drop(pod_success);
                return Ok(Waited::Failed(diagnose(api, &check, seen.as_ref()).await.text().into()));
            }
            _ if is_hook && seen.is_none() => return Ok(Waited::Vanished),
            // A diagnosis has the same words, and says more.
            verdict if !shown.contains(verdict.text()) => {
                shown = verdict.text().into();
                task.pending(&shown);
            }
            _ => {}
        }
        let investigation = async {
            sleep_until(next_diagnosis).await;
            diagnose(api, &check, seen.as_ref()).await
        };
        tokio::select! {
            biased;
            changed = watch.next() => {
                seen = changed.with_context(|| format!("can't watch {}", check.id))?;
                (is_news, has_heard) = (true, true);
            }
            () = &mut pod_success => break,
            verdict = investigation, if !is_unread => {
                match &verdict {
                    Verdict::Failed(reason) if is_news => return Ok(Waited::Failed(reason.clone())),
                    Verdict::Ready(warning) => break api.progress().warn(format!("{}: {warning}", check.id)),
                    _ => {}
                }
                shown = verdict.text().into();
                task.pending(&shown);
                next_diagnosis = Instant::now() + gap;
                gap = gap.mul_f64(1.5).min(LONGEST_GAP);
            }
        }
    }
    // A chart can have dozens.
    if !check.id.is(Kind::Crd) {
        task.done();
    }
    Ok(Waited::Ready)
}

/// Returns once the object that was `seen` is gone, or has been replaced by another, or `is_spared`.
pub async fn until_gone(api: &Api, id: &ObjectId, seen: Value, is_spared: impl Fn(&Value) -> bool) -> Result<()> {
    let (task, uid) = (api.progress().task(id), seen.uid().to_owned());
    let mut watch = Watch::new(api, id, Some(&seen));
    let mut live = Some(seen);
    while let Some(object) = live.as_ref().filter(|object| object.uid() == uid && !is_spared(object)) {
        let finalizers: Vec<&str> = object
            .items("/metadata/finalizers")
            .iter()
            .filter_map(Value::as_str)
            .collect();
        let error = object.condition("DeletionError").text("/message");
        let held = if finalizers.is_empty() {
            String::new()
        } else {
            format!(", and is held by {} {error}", finalizers.join(", "))
        };
        task.pending(format!("it isn't deleted yet{}", held.trim_end()));
        // The reply to a delete can be the object's last version, after which a watch has nothing to say.
        live = match tokio::time::timeout(FIRST_DIAGNOSIS, watch.next()).await {
            Ok(changed) => changed?,
            Err(_) => api.get(id, Detail::Full).await?,
        };
    }
    Ok(())
}
