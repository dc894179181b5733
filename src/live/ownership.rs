//! Whose a live object is.

use serde_json::Value;

use crate::k8s::object::{MANAGER, OWNER_LABEL, ObjectId};
use crate::support::json::Fields;

/// The entries of `managedFields` for the object itself, and not for its status or scale.
pub fn main_entries(live: &Value) -> impl Iterator<Item = &Value> {
    live.items("/metadata/managedFields")
        .iter()
        .filter(|entry| entry["subresource"].is_null())
}

/// The label can be removed by hand, which is only drift, so without one the UID decides.
pub fn is_ours(live: &Value, bootstrap: &str, known_uid: Option<&str>) -> bool {
    match live.label(OWNER_LABEL) {
        Some(owner) => owner == bootstrap,
        None => known_uid == Some(live.uid()),
    }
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

/// Whether `--adopt` and `--reclaim` take over the fields in this entry of `managedFields`.
pub fn is_replaced_by_adoption(entry: &Value) -> bool {
    let manager = entry.text("/manager");
    entry["subresource"].is_null() && (is_installer(manager) || manager == crate::argocd::SYNC_MANAGER)
}

/// The name by which people know a field manager. Terraform's providers go by three.
pub fn tool_of(manager: &str) -> &str {
    let name = manager.to_lowercase();
    if name.starts_with("terraform") || name.starts_with("hashicorp") {
        "Terraform"
    } else {
        manager
    }
}

/// Words for who made an object that isn't ours.
pub fn describe_owner(live: &Value) -> String {
    match (
        live.label(OWNER_LABEL),
        live.annotation("meta.helm.sh/release-name"),
        main_entries(live).next(),
    ) {
        (Some(other), ..) => format!("it belongs to the bootstrap `{other}`"),
        (_, Some(release), _) => format!("it belongs to the Helm release {release}"),
        (_, _, Some(entry)) => format!("created by {}", tool_of(entry.text("/manager"))),
        _ => "its creator is unknown".into(),
    }
}

/// Who last wrote to the object, controllers' status apart. Someone who only removes a field leaves no trace.
pub fn last_writer(live: &Value) -> Option<&str> {
    let writes_spec = |entry: &&Value| entry["manager"] != MANAGER && entry["subresource"] != "status";
    let since = crate::state::our_fields(live).text("/time");
    let later = live
        .items("/metadata/managedFields")
        .iter()
        .filter(writes_spec)
        .filter(|entry| entry.text("/time") >= since);
    later
        .max_by_key(|entry| entry.text("/time"))
        .map(|entry| entry.text("/manager"))
}

pub fn is_kept(id: &ObjectId, live: &Value) -> bool {
    id.known_kind().holds_data()
        || live
            .annotation("helm.sh/resource-policy")
            .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}
