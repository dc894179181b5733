//! Helm's hook annotations.

use serde_json::{Value, json};

use super::{Object, Role};
use crate::k8s::object::{Kind, ObjectId};
use crate::state::{Bootstrap, HookEvent, ReleaseId};
use crate::support::json::{self, Fields};

#[derive(Clone, PartialEq, Eq)]
pub struct Hook {
    /// Empty if the annotation names an event that Helm doesn't know, for which Helm drops the object.
    pub events: Vec<HookEvent>,
    pub weight: i64,
    pub deletes_before: bool,
    pub deletes_on_success: bool,
    pub deletes_on_failure: bool,
    /// The object is created with a new password in it, unless it exists. It is then no longer ours.
    pub is_redis_password: bool,
}

/// Helm's order of kinds, which breaks ties between hooks of one weight and name.
const KIND_ORDER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy \
    PodDisruptionBudget ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim \
    CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod \
    ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress \
    APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration";

const STORED_KEY: &str = "hooks.json.gz";

impl Hook {
    pub fn of(body: &Value) -> Option<Self> {
        let words = |list: &str| {
            list.split(',')
                .map(|word| word.trim().to_lowercase())
                .collect::<Vec<String>>()
        };
        let events = serde_json::from_value(words(body.annotation("helm.sh/hook")?).into()).unwrap_or_default();
        let policies = words(
            body.annotation("helm.sh/hook-delete-policy")
                .unwrap_or("before-hook-creation"),
        );
        let has = |policy: &str| policies.iter().any(|given| given == policy);
        let weight = &body.at("/metadata/annotations")["helm.sh/hook-weight"];
        Some(Self {
            events,
            weight: weight.as_i64().or_else(|| weight.as_str()?.parse().ok()).unwrap_or(0),
            deletes_before: has("before-hook-creation"),
            deletes_on_success: has("hook-succeeded"),
            deletes_on_failure: has("hook-failed"),
            is_redis_password: false,
        })
    }

    /// It comes when the Job that it stands for would.
    pub fn for_redis_password(job: &Self) -> Self {
        Self {
            events: job.events.clone(),
            weight: job.weight,
            deletes_before: false,
            deletes_on_success: false,
            deletes_on_failure: false,
            is_redis_password: true,
        }
    }
}

/// Only these are waited for. Other hooks are done once they exist.
pub fn runs(id: &ObjectId) -> bool {
    id.is(Kind::Job) || id.is(Kind::Pod)
}

/// The hooks for `event`, in Helm's order.
pub fn for_event(objects: &[Object], event: HookEvent) -> Vec<(&Object, &Hook)> {
    let mut hooks: Vec<(&Object, &Hook)> = objects
        .iter()
        .filter_map(|object| Some((object, object.hook().filter(|hook| hook.events.contains(&event))?)))
        .collect();
    hooks.sort_by_key(|(object, hook)| {
        let rank = KIND_ORDER
            .split(' ')
            .position(|kind| kind == object.id.kind)
            .unwrap_or(usize::MAX);
        (hook.weight, &object.id.name, rank, &object.id.kind)
    });
    hooks
}

pub fn store_id(bootstrap: &Bootstrap, ReleaseId { namespace, name }: &ReleaseId) -> ObjectId {
    ObjectId::secret(
        &bootstrap.namespace,
        &format!("argoboot-{}.{namespace}.{name}.delete-hooks", bootstrap.name),
    )
}

/// Delete hooks run when the chart and its values may be long gone, so a Secret keeps them ready to apply.
pub fn store(id: &ObjectId, objects: &[Object]) -> anyhow::Result<Option<Object>> {
    let is_for_deletion = |hook: &Hook| hook.events.iter().any(|event| HookEvent::DELETE.contains(event));
    let bodies: Vec<&Value> = objects
        .iter()
        .filter(|o| o.hook().is_some_and(is_for_deletion))
        .map(|o| &o.body)
        .collect();
    if bodies.is_empty() {
        return Ok(None);
    }
    let data = json!({STORED_KEY: json::base64(json::gzip(&serde_json::to_vec(&bodies)?)?)});
    let metadata = json!({"name": id.name, "namespace": id.namespace});
    let body = json!({"apiVersion": "v1", "kind": "Secret", "type": "argoboot/delete-hooks", "metadata": metadata, "data": data});
    Ok(Some(Object::new(body, "the chart's delete hooks")))
}

pub fn from_store(secret: &Value) -> anyhow::Result<Vec<Object>> {
    let bodies: Vec<Value> = json::from_gzip(&secret.secret_bytes(STORED_KEY).unwrap_or_default())?;
    let hooks = bodies.into_iter().filter_map(|body| {
        Some(Object {
            role: Role::Hook(Hook::of(&body)?),
            ..Object::new(body, "a delete hook")
        })
    });
    Ok(hooks.collect())
}
