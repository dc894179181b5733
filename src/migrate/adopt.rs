//! Taking over what Helm, Terraform or kubectl installed, and cluster secrets that someone else made.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Map, Value, json};

use crate::argocd::{SYNC_MANAGER, TRACKING_ANNOTATION, TYPE_LABEL};
use crate::cluster::{Api, Detail};
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::ownership::{self, is_installer};
use crate::migrate::helm_records::HelmRelease;
use crate::object::{Kind, MANAGER, OWNER_LABEL, ObjectId};
use crate::plan::model::{Action, Change, Options, Plan};
use crate::render::CLUSTERS;
use crate::render::check::{ARGOCD_SECRET, SIGNING_KEY};
use crate::render::release::Release;
use crate::state::our_fields;

/// What argocd-server puts in its Secret.
const GENERATED_KEYS: [&str; 5] = [SIGNING_KEY, "admin.password", "admin.passwordMtime", "tls.crt", "tls.key"];

/// The units that Helm has a record of, which adoption upgrades and doesn't install.
pub async fn running_under_helm(api: &Api, releases: &[Release<'_>], options: &Options) -> Result<Vec<String>> {
    let checks = releases.iter().filter(|_| options.adopt).map(|release| async {
        let selector = format!("owner in (helm,argoboot-backup),name={}", release.name);
        let records = api.list(&ObjectId::all("v1", "Secret", release.namespace), &selector, Detail::Metadata).await?;
        anyhow::Ok((!records.is_empty()).then(|| release.unit.to_owned()))
    });
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

pub async fn survey(api: &Api, plan: &mut Plan) -> Result<()> {
    replace_duplicate_clusters(api, plan).await?;
    if !plan.options.adopt {
        return Ok(());
    }
    let mut names: BTreeSet<(&str, &str)> = BTreeSet::new();
    for unit in &plan.units {
        let record = plan.next.release(&unit.name);
        for change in unit.changes.iter().filter(|change| matches!(change.action, Action::Adopt | Action::HandedOver)) {
            let annotation = |key: &str| plan.live.get(&change.id)?.annotation(key);
            let Some((namespace, name)) =
                annotation("meta.helm.sh/release-namespace").zip(annotation("meta.helm.sh/release-name"))
            else {
                continue;
            };
            // The name is in the workloads' selectors, so under another they would be made anew beside the old ones.
            if let Some(record) = record.filter(|record| record.name != name && !change.id.known_kind().holds_data()) {
                bail!(with_hint(
                    format!(
                        "{} belongs to the Helm release {name}, and the config calls it {}",
                        change.id, record.name
                    ),
                    format!("set `release: {name}`")
                ));
            }
            names.insert((namespace, name));
        }
    }
    let found =
        try_join_all(names.into_iter().map(|(namespace, name)| HelmRelease::list(api, namespace, Some(name)))).await?;
    for release in found.into_iter().flatten() {
        let mut left: Vec<String> = Vec::new();
        for body in release.current()?.objects() {
            let is_same = |id: &&ObjectId| {
                id.kind == body["kind"]
                    && id.name == body.name()
                    && ["", &id.namespace].contains(&body.text("/metadata/namespace"))
            };
            let planned = plan.changes().map(|change| &change.id).find(is_same).cloned();
            match planned {
                Some(id) => drop(plan.declared.insert(id, body)),
                None => left.push(ObjectId::of(&body).to_string()),
            }
        }
        if !left.is_empty() {
            let is_configured = plan
                .next
                .units
                .values()
                .filter_map(|unit| unit.release.as_ref())
                .any(|own| own.name == release.name && own.namespace == release.namespace);
            ensure!(
                is_configured,
                with_hint(
                    format!(
                        "the config has only a part of the Helm release {release}, and adopting that would break the rest: {}",
                        left.join(", ")
                    ),
                    "add those to the config, or leave that release's objects out"
                )
            );
            plan.notes.push(format!(
                "the Helm release {release} has objects that the config doesn't, which stay unmanaged: {}",
                left.join(", ")
            ));
        }
        plan.retired.push(release);
    }
    Ok(())
}

/// Argo CD fails on two secrets with one name, and silently picks one of two with the same server.
async fn replace_duplicate_clusters(api: &Api, plan: &mut Plan) -> Result<()> {
    let Some(unit) = plan.units.iter_mut().find(|unit| unit.name == CLUSTERS) else { return Ok(()) };
    let identity = |secret: &Value| {
        ["name", "server"]
            .map(|key| secret.secret_text(key).map(|text| format!("{key} {}", text.trim_end_matches('/'))))
    };
    let ours: BTreeSet<String> = unit
        .changes
        .iter()
        .filter_map(|change| change.object.as_ref())
        .flat_map(|o| identity(&o.body))
        .flatten()
        .collect();
    if ours.is_empty() {
        return Ok(());
    }
    let all = ObjectId::all("v1", "Secret", &plan.address.namespace);
    for secret in
        api.list(&all, &format!("{TYPE_LABEL}=cluster,{OWNER_LABEL}!={}", plan.address.name), Detail::Full).await?
    {
        let id = all.named(secret.name());
        let shared = identity(&secret).into_iter().flatten().find(|part| ours.contains(part));
        let Some(shared) = shared.filter(|_| !unit.changes.iter().any(|change| change.id == id)) else { continue };
        let what = format!("{id} already registers the cluster with the {shared}");
        let owner = ownership::describe_owner(&secret);
        plan.live.set(id.clone(), Detail::Full, Some(secret));
        plan.live.read_syncers(api).await?;
        if let Some(ObjectId { name, .. }) = plan.live.synced_by(&id) {
            bail!(with_hint(
                format!("{what}, and Argo CD's Application {name} syncs it"),
                "remove the cluster from Git or from the config"
            ));
        }
        ensure!(plan.options.adopt, with_hint(format!("{what} ({owner})"), "--adopt replaces it"));
        unit.changes.push(Change::new(&id, Action::Prune, format!("ours replaces it, with the same {shared}")));
    }
    Ok(())
}

/// A metadata patch that moves the installers' fields into our entry, so that what leaves the config later really goes.
/// What Argo CD synced is adopted only to reclaim it, so its fields move too. Controllers keep theirs: taking
/// argocd-server's would delete `server.secretkey`.
pub fn take_fields(id: &ObjectId, live: &Value) -> Option<Value> {
    let is_taken = |entry: &Value| {
        let manager = entry.text("/manager");
        entry["subresource"].is_null() && (is_installer(manager) || manager == SYNC_MANAGER)
    };
    let entries = live.items("/metadata/managedFields");
    let is_tracked = live.annotation(TRACKING_ANNOTATION).is_some();
    if !entries.iter().any(is_taken) && !is_tracked {
        return None;
    }
    let (ours, mut fields) = (our_fields(live), json!({}));
    let (moved, mut kept): (Vec<&Value>, Vec<&Value>) =
        entries.iter().partition(|entry| is_taken(entry) || *entry == ours);
    moved.iter().for_each(|entry| unite(&mut fields, &entry["fieldsV1"]));
    crate::json::remove_pointer(&mut fields, "/f:status");
    // A restored argocd-secret has these under the installer's name. With no manager at all, they would go too.
    let generated = GENERATED_KEYS.iter().filter(|_| id.is(Kind::Secret) && id.name == ARGOCD_SECRET);
    let generated: Map<String, Value> = generated
        .filter_map(|key| {
            Some((format!("f:{key}"), crate::json::remove_pointer(&mut fields, &format!("/f:data/f:{key}"))?))
        })
        .collect();
    let spared = (!generated.is_empty()).then(|| json!({"manager": "argoboot-spared", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:data": generated}}));
    let entry = json!({"manager": MANAGER, "operation": "Apply", "apiVersion": id.api_version, "fieldsType": "FieldsV1", "fieldsV1": fields});
    kept.extend([&entry].into_iter().chain(&spared));
    Some(if is_tracked {
        json!({"managedFields": kept, "annotations": {TRACKING_ANNOTATION: null}})
    } else {
        json!({"managedFields": kept})
    })
}

/// In a field set, `{}` is a member with no children, and `.` marks one that has children too.
fn unite(set: &mut Value, other: &Value) {
    let Value::Object(members) = set else { return };
    for (key, incoming) in other.entries("") {
        match members.get_mut(key) {
            None => drop(members.insert(key.clone(), incoming.clone())),
            Some(present) if *present == *incoming => {}
            Some(present) => {
                if *present == json!({}) || *incoming == json!({}) {
                    unite(present, &json!({".": {}}));
                }
                unite(present, incoming);
            }
        }
    }
}
