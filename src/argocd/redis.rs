//! Redis's password, which the chart has a hook Job make with `argocd admin redis-initial-password`.

use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

use crate::k8s::object::ObjectId;
use crate::support::json::{Fields, base64};

pub const KEY: &str = "auth";
const SECRET: &str = "argocd-redis";
const LENGTH: usize = 16;

/// The Secret that a Job makes, if that is all that the Job does.
pub fn password_made_by(job: &Value) -> Option<ObjectId> {
    let pod = job.at("/spec/template/spec");
    let [container] = pod.items("/containers") else {
        return None;
    };
    let words = [container.items("/command"), container.items("/args")].concat();
    let is_stock = job["kind"] == "Job"
        && words == ["argocd", "admin", "redis-initial-password"]
        && pod.items("/initContainers").is_empty();
    is_stock.then(|| ObjectId::secret(job.text("/metadata/namespace"), SECRET))
}

/// As the Job would make it, but with no password yet. It has no label of ours, so it outlives the release.
pub fn empty_secret(id: &ObjectId) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": {"name": id.name, "namespace": id.namespace}})
}

pub fn new_password() -> Value {
    json!({KEY: base64(Alphanumeric.sample_string(&mut rand::rng(), LENGTH))})
}
