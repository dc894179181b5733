//! The plain objects in Argo CD's namespace: an install with no chart, or what stands beside a chart's.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Map, Value, json};

use super::{Importer, own_keys};
use crate::argocd::{SYNC_MANAGER, TYPE_LABEL};
use crate::cluster::Detail;
use crate::k8s::field_set;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::ownership::{is_installer, main_entries};
use crate::migrate::secret_references::to_file;
use crate::support::json::{Fields, map_at, remove_pointer};

const FOLDER: &str = "install";
const PART_OF: &str = "app.kubernetes.io/part-of=argocd";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const NAMESPACED_KINDS: [(&str, &str); 12] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("networking.k8s.io/v1", "Ingress"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    ("policy/v1", "PodDisruptionBudget"),
    (RBAC, "Role"),
    (RBAC, "RoleBinding"),
];
const GLOBAL_KINDS: [(&str, &str); 3] = [
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    (RBAC, "ClusterRole"),
    (RBAC, "ClusterRoleBinding"),
];

/// What installers, people and Git have set, and no controller.
fn declared_fields(live: &Value) -> Value {
    let mut fields = json!({});
    for entry in main_entries(live) {
        let manager = entry.text("/manager");
        if is_installer(manager) || [SYNC_MANAGER, "kubectl-edit", "kubectl-patch"].contains(&manager) {
            field_set::unite(&mut fields, &entry["fieldsV1"]);
        }
    }
    // An apply holds a Secret's keys under the name that it wrote them with.
    if let Some(keys) = field_set::remove(&mut fields, &["f:stringData".into()]) {
        field_set::insert(&mut fields, &["f:data".into()], &keys);
    }
    fields
}

fn as_declared(id: &ObjectId, live: &Value) -> Value {
    let mut body = field_set::extract(&declared_fields(live), live).unwrap_or_default();
    let mut metadata = json!({"name": id.name});
    for map in ["labels", "annotations"] {
        let keys = own_keys(&body, &format!("/metadata/{map}"));
        if !keys.is_empty() {
            metadata[map] = keys.into();
        }
    }
    (body["apiVersion"], body["kind"], body["metadata"]) = (json!(id.api_version), json!(id.kind), metadata);
    remove_pointer(&mut body, "/status");
    if id.is(Kind::Secret) {
        // As text, so that each variable takes the value itself.
        let mut texts = Map::new();
        map_at(&mut body, &["data"]).retain(|key, _| {
            texts.extend(live.secret_text(key).map(|text| (key.clone(), text.into())));
            !texts.contains_key(key)
        });
        body["stringData"] = texts.into();
        map_at(&mut body, &[]).retain(|_, value| *value != json!({}));
    }
    body
}

impl Importer<'_> {
    /// What was installed or written by hand, and is no cluster, repository or record of Helm's.
    async fn declared(
        &self,
        kinds: &[(&str, &str)],
        namespace: &str,
        selector: &str,
    ) -> Result<Vec<(ObjectId, Value)>> {
        let kinds: Vec<ObjectId> = kinds
            .iter()
            .map(|(version, kind)| ObjectId::all(version, kind, namespace))
            .collect();
        let lists = try_join_all(kinds.iter().map(|all| self.api.list(all, selector, Detail::Full))).await?;
        let mut found = Vec::new();
        for (all, objects) in kinds.iter().zip(lists) {
            for object in objects {
                let is_other = object.label(TYPE_LABEL).is_some() || object.label("owner") == Some("helm");
                let is_generated = !object.items("/metadata/ownerReferences").is_empty();
                if !is_other && !is_generated && !field_set::is_leaf(&declared_fields(&object)) {
                    found.push((all.named(object.name()), object));
                }
            }
        }
        Ok(found)
    }

    /// For upstream's install.yaml, or an overlay on it.
    pub(super) async fn plain_install(&mut self) -> Result<()> {
        let (local, global) = tokio::try_join!(
            self.declared(&NAMESPACED_KINDS, self.namespace, ""),
            self.declared(&GLOBAL_KINDS, "", PART_OF)
        )?;
        for (id, live) in local.into_iter().chain(global) {
            let mut body = as_declared(&id, &live);
            // A schema only describes passwords.
            if !id.is(Kind::Crd) {
                self.references.replace(&mut body, &id.to_string());
            }
            self.files.push(to_file(
                &format!("{FOLDER}/{}-{}", id.kind.to_lowercase(), id.name),
                &body,
            ));
        }
        self.config["argocd"] = json!({"namespace": self.namespace, "manifests": [FOLDER]});
        self.notes.push(format!(
            "this Argo CD wasn't installed from a chart, so {FOLDER}/ has its objects as they are, less any custom resources: if you have the manifests that it came from, name those under `argocd.manifests` instead"
        ));
        Ok(())
    }

    pub(super) async fn name_the_rest(&mut self) -> Result<()> {
        if self.release.is_empty() {
            return Ok(());
        }
        for (id, live) in self.declared(&NAMESPACED_KINDS, self.namespace, "").await? {
            let is_of_chart = live.annotation("meta.helm.sh/release-name").is_some()
                || live.label("app.kubernetes.io/instance") == Some(&self.release);
            if !is_of_chart && self.apps.syncer(&id, &live).is_none() {
                self.leave_out(
                    &id,
                    "it is not part of the chart; add it under `manifests` if Argo CD needs it",
                );
            }
        }
        Ok(())
    }
}
