//! Terraform's state: what it marks as sensitive, and the `removed` blocks that make it forget what was adopted.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::live::ownership::{main_entries, tool_of};
use crate::plan::{Action, Facts, Plan};
use crate::state::UnitId;
use crate::support::json::{Fields, visit_scalars};
use crate::yaml::{self, Numbers};

const LOCAL_STATE: &str = "terraform.tfstate";

pub fn has_written(live: &Value) -> bool {
    main_entries(live).any(|entry| tool_of(entry.text("/manager")) == "Terraform")
}

/// None if Terraform has nothing left to forget.
pub fn removed_blocks(plan: &Plan, facts: Facts<'_>, state_file: Option<&Path>) -> Result<Option<String>> {
    let mut taken: Vec<&ObjectId> = Vec::new();
    for change in plan.changes().filter(|_| plan.intent.adopts) {
        let is_taken = matches!(
            change.action,
            Action::Adopt | Action::Recreate | Action::HandedOver | Action::Prune
        );
        if is_taken && facts.snapshot.if_read(&change.id).is_some_and(has_written) {
            taken.push(&change.id);
        }
    }
    if taken.is_empty() {
        return Ok(None);
    }
    let (mut text, addresses) = if let Some(state) = read_state(state_file)? {
        (String::new(), from_state(plan, &taken, &state))
    } else {
        // What Argo CD syncs keeps Terraform's marks for ever, so those don't show that Terraform still has it.
        taken.retain(|id| facts.previous.entry(id).is_none() || !plan.retired.is_empty());
        let heading = "# These addresses are guesses: check them with `terraform state list`, or pass --tf-state to `plan --adopt`.\n";
        (heading.to_owned(), guessed(plan, facts.snapshot, &taken))
    };
    if addresses.is_empty() {
        return Ok(None);
    }
    if addresses.iter().any(|address| address.starts_with("module.")) {
        text += "# Delete the whole `module` block first: Terraform refuses these while it is there.\n";
    }
    let blocks = addresses
        .iter()
        .map(|address| format!("removed {{\n  from = {address}\n  lifecycle {{\n    destroy = false\n  }}\n}}\n"));
    Ok(Some(text + &blocks.collect::<Vec<String>>().join("\n")))
}

/// The one that was named, or else the one in the working directory.
pub fn read_state(file: Option<&Path>) -> Result<Option<Value>> {
    let local = Some(Path::new(LOCAL_STATE)).filter(|path| path.exists());
    let Some(path) = file.or(local) else { return Ok(None) };
    let state = serde_json::from_str(&crate::config::read_file(path)?);
    state
        .map(Some)
        .with_context(|| format!("{} is not a Terraform state", path.display()))
}

/// Helm's own records don't have it.
pub fn chart_repository<'s>(state: &'s Value, namespace: &str, release: &str) -> Option<&'s str> {
    for resource in state
        .items("/resources")
        .iter()
        .filter(|resource| resource["type"] == "helm_release")
    {
        for attributes in resource
            .items("/instances")
            .iter()
            .map(|instance| &instance["attributes"])
        {
            if attributes["name"] == release && attributes["namespace"] == namespace {
                let of_chart = attributes.text("/chart").strip_suffix("/argo-cd");
                let mut candidates = [attributes["repository"].as_str(), of_chart].into_iter().flatten();
                return candidates.find(|url| url.contains("://"));
            }
        }
    }
    None
}

/// Each text that the state marks as sensitive.
pub fn sensitive_values(state: &Value) -> Vec<String> {
    let mut marked: Vec<&Value> = Vec::new();
    for (_, output) in state
        .entries("/outputs")
        .filter(|(_, output)| output["sensitive"] == true)
    {
        marked.push(&output["value"]);
    }
    for resource in state.items("/resources") {
        for instance in resource.items("/instances") {
            marked.extend(
                instance
                    .items("/attributes/set_sensitive")
                    .iter()
                    .map(|set| &set["value"]),
            );
            // The provider marks all of a Secret's data, a cluster's name included, and those are read by themselves.
            if !resource.text("/type").starts_with("kubernetes_secret") {
                marked.extend(
                    instance
                        .items("/sensitive_attributes")
                        .iter()
                        .map(|path| attribute_at(instance, path)),
                );
            }
        }
    }
    let mut texts = Vec::new();
    for value in marked {
        visit_scalars(value, "", &mut |pointer, scalar| {
            if scalar.is_string() && !pointer.ends_with("/name") && !pointer.ends_with("/type") {
                add_forms(scalar.text(""), &mut texts);
            }
        });
    }
    texts
}

fn attribute_at<'i>(instance: &'i Value, path: &Value) -> &'i Value {
    let mut value = &instance["attributes"];
    for step in path.items("") {
        value = match step["value"].get("value").unwrap_or(&step["value"]) {
            Value::String(key) => &value[key],
            Value::Number(index) => &value[index.as_u64().unwrap_or(0) as usize],
            // An element of a set, which has no index.
            _ => break,
        };
    }
    value
}

/// `set` takes a backslash before a comma or a dot. A file of values is marked as a whole, if any part is sensitive.
fn add_forms(text: &str, texts: &mut Vec<String>) {
    texts.extend([text.to_owned(), text.replace("\\,", ",").replace("\\.", ".")]);
    if let Ok(document @ Value::Object(_)) = yaml::parse_value(text, Numbers::Integer) {
        visit_scalars(&document, "", &mut |_, scalar| {
            texts.extend(scalar.as_str().map(String::from))
        });
    }
}

fn from_state(plan: &Plan, taken: &[&ObjectId], state: &Value) -> BTreeSet<String> {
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
    addresses.collect()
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
