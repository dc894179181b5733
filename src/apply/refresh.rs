//! Gets Argo CD to judge apps anew. By itself it takes minutes to notice a changed secret, project or commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::argocd::{Application, ApplicationSet, Apps, Input, Phase, REFRESH_MANAGER, SyncStatus};
use crate::cluster::{Api, Gate};
use crate::k8s::object::{Kind, ObjectId};
use crate::ready::tree::{Evidence, Finding, Findings};
use crate::ready::{Demand, Verdict};

/// An error's words can differ each time, by a port or a time.
const MAX_ERRORS_REFRESHED: usize = 3;
/// How long an app may stay OutOfSync after a sync that succeeded, before that is taken for a missed update.
const SETTLING_AFTER_SYNC: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    Refresh,
    /// Also sets aside cached manifests and errors, with which a wrong login could pass, or a right one fail.
    HardRefresh,
    EndSync,
}

pub struct Refresher {
    /// The apps whose status is from before a write of this run.
    due: BTreeMap<ObjectId, Request>,
    /// The Applications as last known, in a run that writes. A parent or a set may pass our change on to them.
    known: BTreeMap<ObjectId, Application>,
    /// The apps that this run has asked about, each with the errors that it asked about.
    asked: BTreeMap<ObjectId, Vec<String>>,
    /// Other people's apps that this identity may not write to.
    refused: BTreeSet<ObjectId>,
    /// Since when each app has been OutOfSync though its sync succeeded.
    unsettled: BTreeMap<ObjectId, Instant>,
}

fn refresh_annotation(id: &ObjectId) -> &'static str {
    if id.is(Kind::ApplicationSet) {
        ApplicationSet::REFRESH_ANNOTATION
    } else {
        Application::REFRESH_ANNOTATION
    }
}

impl Refresher {
    /// `before` is from before the run's writes, and `changed` has both sides of each.
    pub fn new(before: &Apps, changed: &[Input]) -> Self {
        let mut due = BTreeMap::new();
        for (id, application) in &before.applications {
            let causes = changed.iter().filter(|input| input.affects(application));
            let requests = causes.map(|input| match input {
                Input::Repository { .. } => Request::HardRefresh,
                _ => Request::Refresh,
            });
            if let Some(request) = requests.max() {
                due.insert(id.clone(), request);
            }
        }
        for id in before.sets.keys() {
            if changed.iter().any(|input| input.affects_set(id)) {
                due.insert(id.clone(), Request::Refresh);
            }
        }
        let known = if changed.is_empty() {
            BTreeMap::new()
        } else {
            before.applications.clone()
        };
        Self {
            due,
            known,
            asked: BTreeMap::new(),
            refused: BTreeSet::new(),
            unsettled: BTreeMap::new(),
        }
    }

    /// Whether this run has asked about the app, and Argo CD has answered.
    pub fn is_answered(&self, apps: &Apps, id: &ObjectId) -> bool {
        self.asked.contains_key(id) && !self.is_waiting(apps, id)
    }

    /// Somebody else may have made the same request, and then it doesn't bear our name.
    pub fn is_waiting(&self, apps: &Apps, id: &ObjectId) -> bool {
        self.asked.contains_key(id)
            && apps
                .metadata(id)
                .is_some_and(|metadata| metadata.annotations.contains_key(refresh_annotation(id)))
    }

    pub fn was_refused(&self, id: &ObjectId) -> bool {
        self.refused.contains(id)
    }

    /// Returns whether it asked for anything, after which `apps` is out of date.
    pub async fn ask(&mut self, api: &Api, apps: &Apps, findings: &Findings) -> Result<bool> {
        let requests = self.next_requests(apps, findings);
        let sent = requests.iter().map(|(id, demand, request)| async move {
            match api
                .for_writing(Gate::Queue)
                .patch(id, REFRESH_MANAGER, &patch(apps, id, *request))
                .await
            {
                Err(error) if error.is_refusal() && *demand == Demand::ReachesCluster => Ok(Some((*id).clone())),
                // It has changed or gone since it was read, which the next reading shows.
                Err(error) if error.is_conflict() || error.is_not_found() => Ok(None),
                other => other
                    .map(|()| None)
                    .with_context(|| format!("can't ask Argo CD to refresh {id}")),
            }
        });
        self.refused.extend(try_join_all(sent).await?.into_iter().flatten());
        Ok(!requests.is_empty())
    }

    /// Notes them as made.
    pub fn next_requests<'f>(&mut self, apps: &Apps, findings: &'f Findings) -> Vec<(&'f ObjectId, Demand, Request)> {
        let mut requests = Vec::new();
        for (id, finding) in findings {
            if let Some(request) = self.next_request(apps, id, finding) {
                requests.push((id, finding.demand, request));
            }
        }
        requests
    }

    /// After Argo CD syncs its own chart, its comparison can miss some of that sync's writes until the next refresh.
    fn missed_update(&mut self, application: Option<&Application>, id: &ObjectId, finding: &Finding) -> Option<String> {
        let is_unsettled = |app: &Application| {
            app.operation.is_none()
                && app.phase() == Some(Phase::Succeeded)
                && app.status.sync.status == Some(SyncStatus::OutOfSync)
        };
        if finding.verdict.is_ready() || !application.is_some_and(is_unsettled) {
            self.unsettled.remove(id);
            return None;
        }
        let since = self.unsettled.entry(id.clone()).or_insert_with(Instant::now);
        (since.elapsed() > SETTLING_AFTER_SYNC).then(|| finding.verdict.text().to_owned())
    }

    fn next_request(&mut self, apps: &Apps, id: &ObjectId, finding: &Finding) -> Option<Request> {
        if finding.evidence == Evidence::Unavailable || self.refused.contains(id) {
            return None;
        }
        let application = apps.applications.get(id);
        if finding.demand > Demand::ReachesCluster && application.is_some_and(Application::retries_an_old_source) {
            return Some(Request::EndSync);
        }
        // The answer to an open request may have been begun before our write.
        if application.is_some() && (finding.evidence == Evidence::Awaited || self.is_waiting(apps, id)) {
            return None;
        }

        let mut request = self.due.remove(id);
        if let Some((application, known)) = application.zip(self.known.get_mut(id))
            && application.spec != known.spec
        {
            known.spec = application.spec.clone();
            request = request.max(Some(Request::Refresh));
        }
        if finding.evidence == Evidence::Outdated && !self.asked.contains_key(id) {
            request = request.max(Some(Request::HardRefresh));
        }
        let error = error_of(apps, id, finding).or(self.missed_update(application, id, finding));
        // An error that went away may come back, as when the controller restarts. It still counts toward the limit.
        if error.is_none() && finding.evidence == Evidence::Current {
            self.asked.get_mut(id).into_iter().flatten().for_each(String::clear);
        }
        let is_new = |error: &String| {
            self.asked
                .get(id)
                .is_none_or(|errors| !errors.contains(error) && errors.len() < MAX_ERRORS_REFRESHED)
        };
        if error.as_ref().is_some_and(is_new) {
            request = Some(Request::HardRefresh);
        }
        if request.is_some() {
            self.asked.entry(id.clone()).or_default().extend(error);
        }
        request
    }
}

/// What is wrong with an app, if a new commit or a new try could have put it right.
fn error_of(apps: &Apps, id: &ObjectId, finding: &Finding) -> Option<String> {
    if finding.verdict.is_ready() || finding.evidence != Evidence::Current {
        return None;
    }
    let has_error = match apps.applications.get(id) {
        Some(application) => application.errors().next().is_some() || matches!(finding.verdict, Verdict::Failed(_)),
        None => apps.sets.get(id)?.error().is_some(),
    };
    has_error.then(|| finding.verdict.text().to_owned())
}

fn patch(apps: &Apps, id: &ObjectId, request: Request) -> Value {
    let metadata = apps.metadata(id).cloned().unwrap_or_default();
    let value = match request {
        Request::EndSync => return end_sync(&metadata.resource_version),
        // A set keeps the annotation while it fails, and looks again only if the value changes.
        _ if id.is(Kind::ApplicationSet) && !metadata.annotation(refresh_annotation(id)).is_empty() => {
            Timestamp::now().to_string()
        }
        _ if id.is(Kind::ApplicationSet) => "true".into(),
        Request::HardRefresh => "hard".into(),
        Request::Refresh => "normal".into(),
    };
    json!({"metadata": {"annotations": {refresh_annotation(id): value}}})
}

/// What `argocd app terminate-op` does. A sync that has ended since `version` would stay Terminating for ever.
pub fn end_sync(version: &str) -> Value {
    json!({"metadata": {"resourceVersion": version}, "status": {"operationState": {"phase": "Terminating"}}})
}
