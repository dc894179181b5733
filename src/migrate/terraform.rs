//! The `removed` blocks that make Terraform forget what was adopted, and not destroy it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::json::Fields;
use crate::live::Snapshot;
use crate::live::ownership::main_entries;
use crate::object::{Kind, ObjectId};
use crate::plan::{Action, Plan};
use crate::state::UnitId;

const LOCAL_STATE: &str = "terraform.tfstate";

pub fn removed_blocks(plan: &Plan, snapshot: &Snapshot, state_file: Option<&Path>) -> Result<Option<String>> {
    let by_terraform = |id: &&ObjectId| {
        let is_terraform = |entry: &Value| {
            ["terraform", "hashicorp"]
                .iter()
                .any(|name| entry.text("/manager").to_lowercase().starts_with(name))
        };
        snapshot
            .if_read(id)
            .is_some_and(|live| main_entries(live).any(is_terraform))
    };
    let taken = plan.changes().filter(|change| {
        plan.intent.adopts
            && matches!(
                change.action,
                Action::Adopt | Action::Recreate | Action::HandedOver | Action::Prune
            )
    });
    let taken: Vec<&ObjectId> = taken.map(|change| &change.id).filter(by_terraform).collect();
    if taken.is_empty() {
        return Ok(None);
    }
    let local = Some(Path::new(LOCAL_STATE)).filter(|path| path.exists());
    let (heading, addresses) = match state_file.or(local) {
        Some(path) => ("", from_state(plan, &taken, path)?),
        None => (
            "# These addresses are guesses: check them with `terraform state list`, or pass --tf-state to `plan --adopt`.\n",
            guessed(plan, snapshot, &taken),
        ),
    };
    let blocks = addresses
        .iter()
        .map(|address| format!("removed {{\n  from = {address}\n  lifecycle {{\n    destroy = false\n  }}\n}}\n"));
    Ok(Some(format!("{heading}{}", blocks.collect::<Vec<String>>().join("\n"))))
}

fn from_state(plan: &Plan, taken: &[&ObjectId], path: &Path) -> Result<BTreeSet<String>> {
    let state: Value = serde_json::from_str(&crate::config::read_file(path)?)
        .with_context(|| format!("{} is not a Terraform state", path.display()))?;
    let is_taken = |kind: &str, attributes: &Value| {
        let nested = ["/metadata/0", "/manifest/value/metadata"].map(|pointer| attributes.at(pointer));
        let metadata = nested
            .into_iter()
            .find(|metadata| metadata["name"].is_string())
            .unwrap_or(attributes);
        let (namespace, name) = (metadata.text("/namespace"), metadata.text("/name"));
        let is_kind = |id: &ObjectId| {
            kind.ends_with("_manifest")
                || kind.replace('_', "").trim_end_matches("v1") == format!("kubernetes{}", id.kind.to_lowercase())
        };
        match kind {
            "helm_release" => plan
                .retired
                .iter()
                .any(|retired| retired.release.name == name && retired.release.namespace == namespace),
            // Destroying a namespace destroys everything in it.
            "kubernetes_namespace" | "kubernetes_namespace_v1" => taken
                .iter()
                .any(|id| id.namespace == name || (id.is(Kind::Namespace) && id.name == name)),
            _ => taken
                .iter()
                .any(|id| is_kind(id) && id.name == name && id.namespace == namespace),
        }
    };
    let resources = state.items("/resources").iter().filter(|resource| {
        resource["mode"] == "managed"
            && resource
                .items("/instances")
                .iter()
                .any(|instance| is_taken(resource.text("/type"), &instance["attributes"]))
    });
    let addresses = resources.map(|resource| {
        // A `removed` block names no instance keys.
        let module: String = resource.text("/module").split(['[', ']']).step_by(2).collect();
        format!("{module}.{}.{}", resource.text("/type"), resource.text("/name"))
            .trim_start_matches('.')
            .to_owned()
    });
    Ok(addresses.collect())
}

/// With the names that the gitops-bridge module uses.
fn guessed(plan: &Plan, snapshot: &Snapshot, taken: &[&ObjectId]) -> BTreeSet<String> {
    let addresses = taken.iter().filter_map(|id| {
        let release = snapshot.if_read(id)?.annotation("meta.helm.sh/release-name");
        let unit = plan
            .units
            .iter()
            .find(|unit| matches!(&unit.id, UnitId::Release(own) if Some(own.name.as_str()) == release));
        Some(match (release, unit, id.known_kind()) {
            (_, Some(unit), _) => format!("helm_release.{}", unit.label.replace('-', "_")),
            (Some(_), None, _) => "helm_release.bootstrap".into(),
            (None, _, Kind::Secret) => "kubernetes_secret_v1.cluster".into(),
            _ => format!("kubernetes_manifest.{}", id.name.replace(['-', '.'], "_")),
        })
    });
    addresses.collect()
}
