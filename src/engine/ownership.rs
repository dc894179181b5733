//! Whose a live object is.

use serde_json::Value;

use crate::json::Fields;
use crate::object::{Kind, MANAGER, OWNER_LABEL, ObjectId};
use crate::state::{Entry, Unit};

use super::live::Live;

/// The manager of Argo CD's syncs. Its server and its application controller write under other names.
pub const SYNC_MANAGER: &str = "argocd-controller";
pub const TRACKING_ANNOTATION: &str = "argocd.argoproj.io/tracking-id";
pub const TRACKING_LABEL: &str = "argocd.argoproj.io/instance";

/// The entries of `managedFields` for the object itself, and not for its status or scale.
pub fn main_entries(live: &Value) -> impl Iterator<Item = &Value> {
    live.items("/metadata/managedFields").iter().filter(|entry| entry["subresource"].is_null())
}

/// The label can be removed by hand, which is only drift, so without one the UID decides.
pub fn is_ours(live: &Value, bootstrap: &str, entry: Option<&Entry>) -> bool {
    match live.label(OWNER_LABEL) {
        Some(owner) => owner == bootstrap,
        None => entry.is_some_and(|entry| entry.uid.as_deref() == Some(live.uid())),
    }
}

/// Controllers copy annotations to what they make, so a tracking ID counts only if it names this very object.
fn tracking_application<'l>(id: &ObjectId, live: &'l Value) -> Option<&'l str> {
    let (application, rest) = live.annotation(TRACKING_ANNOTATION)?.split_once(':')?;
    let names_this = rest.contains(&format!("/{}:", id.kind)) && rest.ends_with(&format!("/{}", id.name));
    names_this.then_some(application)
}

/// The Application that syncs this object, if any does. The default tracking label is one that charts set too, so
/// under label tracking the evidence is the manager.
pub fn synced_by<'l>(id: &ObjectId, live: &'l Value) -> Option<&'l str> {
    tracking_application(id, live).or_else(|| {
        let label = live.label(TRACKING_LABEL).or(live.label("app.kubernetes.io/instance")).unwrap_or("(unknown)");
        main_entries(live).any(|entry| entry["manager"] == SYNC_MANAGER).then_some(label)
    })
}

/// The Application that syncs a release. Another app may well sync its CRDs or its namespace, so those prove nothing.
pub fn release_synced_by<'l, 'i>(ids: impl IntoIterator<Item = &'i ObjectId>, live: &'l Live) -> Option<&'l str> {
    ids.into_iter()
        .filter(|id| !id.is(Kind::Crd) && !id.is(Kind::Namespace))
        .find_map(|id| synced_by(id, live.get(id)?))
}

pub fn unit_synced_by<'l>(unit: &Unit, live: &'l Live) -> Option<&'l str> {
    unit.release.as_ref().and(release_synced_by(unit.objects.iter().map(|entry| &entry.id), live))
}

/// The tools that `--adopt` takes fields from. `kubectl edit` and `kubectl rollout` are people, not installers: taking
/// over a `restartedAt` annotation would remove it, and restart the pods.
pub fn is_installer(manager: &str) -> bool {
    const NAMES: [&str; 8] = [
        "helm",
        "Terraform",
        "HashiCorp",
        "kubectl",
        "kubectl-client-side-apply",
        "kubectl-create",
        "kubectl-last-applied",
        "before-first-apply",
    ];
    NAMES.contains(&manager) || manager.starts_with("terraform-provider-")
}

/// Words for who made an object that isn't ours.
pub fn describe_owner(live: &Value) -> String {
    match (live.label(OWNER_LABEL), live.annotation("meta.helm.sh/release-name"), main_entries(live).next()) {
        (Some(other), ..) => format!("it belongs to the bootstrap `{other}`"),
        (_, Some(release), _) => format!("it belongs to the Helm release {release}"),
        (_, _, Some(entry)) => format!("{} made it", entry.text("/manager")),
        _ => "somebody else made it".into(),
    }
}

/// Who last wrote to the object, controllers' status apart. Someone who only removes a field leaves no trace.
pub fn last_writer(live: &Value) -> Option<&str> {
    let writes_spec = |entry: &&Value| entry["manager"] != MANAGER && entry["subresource"] != "status";
    let since = crate::state::our_fields(live).text("/time");
    let later =
        live.items("/metadata/managedFields").iter().filter(writes_spec).filter(|entry| entry.text("/time") >= since);
    later.max_by_key(|entry| entry.text("/time")).map(|entry| entry.text("/manager"))
}

pub fn is_kept(id: &ObjectId, live: &Value) -> bool {
    id.known_kind().holds_data()
        || live.annotation("helm.sh/resource-policy").is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

pub fn is_being_deleted(live: &Value) -> bool {
    live.at("/metadata/deletionTimestamp").is_string()
}
