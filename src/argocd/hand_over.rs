//! Whether Argo CD syncs an object. Its marks on the object only say that it once did, so the Application is asked too.

use serde_json::Value;

use super::apps::Listing;
use super::{Application, Apps, Metadata, application_id};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

/// The manager of Argo CD's syncs. Its server and its application controller write under other names.
pub const SYNC_MANAGER: &str = "argocd-controller";
pub const TRACKING_ANNOTATION: &str = "argocd.argoproj.io/tracking-id";
/// The chart's, then Argo CD's own default.
const TRACKING_LABELS: [&str; 2] = ["argocd.argoproj.io/instance", "app.kubernetes.io/instance"];

/// The Application that the object's marks name, as `NAME` or, outside Argo CD's namespace, `NAMESPACE_NAME`.
pub fn marked_by<'o>(id: &ObjectId, object: &'o Value) -> Option<&'o str> {
    // Controllers copy annotations to what they make, so a tracking ID counts only if it names this very object.
    if let Some((application, rest)) = object
        .annotation(TRACKING_ANNOTATION)
        .and_then(|value| value.split_once(':'))
        && rest.contains(&format!("/{}:", id.kind))
        && rest.ends_with(&format!("/{}", id.name))
    {
        return Some(application);
    }
    // Charts set the default tracking label too, and CRDs get no mark, so here the evidence is the manager.
    let is_sync = |entry: &Value| entry["manager"] == SYNC_MANAGER && entry["subresource"].is_null();
    if !object.items("/metadata/managedFields").iter().any(is_sync) {
        return None;
    }
    Some(
        TRACKING_LABELS
            .iter()
            .find_map(|key| object.label(key))
            .unwrap_or("(unknown)"),
    )
}

impl Metadata {
    pub(super) fn is_tracked_by(&self, application: &ObjectId) -> bool {
        let annotated = self.annotation(TRACKING_ANNOTATION).split(':').take(1);
        let labelled = TRACKING_LABELS
            .iter()
            .filter_map(|key| self.labels.get(*key))
            .map(String::as_str);
        annotated
            .chain(labelled)
            .any(|mark| mark.rsplit('_').next() == Some(&application.name))
    }
}

impl Apps {
    pub fn marked_application(&self, mark: &str) -> ObjectId {
        let (namespace, name) = mark.split_once('_').unwrap_or((&self.home.namespace, mark));
        application_id(namespace, name)
    }

    /// The Application that syncs this object now, if any does.
    pub fn syncer(&self, id: &ObjectId, object: &Value) -> Option<ObjectId> {
        let marked = self.marked_application(marked_by(id, object)?);
        match self.listings.get(&marked.named("")) {
            Some(Listing::Read { .. }) => {}
            Some(Listing::NotServed) if self.home.is_ours => return None,
            // It may be in another cluster, or hidden from us. Writing over its work is the greater risk.
            _ => return Some(marked),
        }
        if self.still_wants(&marked, id) {
            return Some(marked);
        }
        // A label can be cut short, or be the chart's own.
        let deploys_it = |application: &&Application| {
            let destination = &application.spec.destination;
            let may_be_here = self.home.is_destination(destination)
                || (self.home.cluster_name.is_none() && destination.server.is_empty());
            may_be_here && application.deploys(id)
        };
        self.applications.values().find(deploys_it).map(Application::id)
    }

    /// Whether the Application exists and, as far as it has been compared, has this object in Git.
    pub fn still_wants(&self, application: &ObjectId, id: &ObjectId) -> bool {
        self.applications
            .get(application)
            .is_some_and(|found| found.status.resources.is_empty() || found.deploys(id))
    }
}
