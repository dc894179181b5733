//! cert-manager's Certificates, and the chain from one to its issuer, Order and Challenges.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Verdict, explanation, is_owned_by, is_stale, pending};
use crate::cluster::{Api, Detail};
use crate::json::Fields;
use crate::object::ObjectId;
use crate::state::Rule;

const API: &str = "cert-manager.io/v1";
const ACME_API: &str = "acme.cert-manager.io/v1";

pub fn assess(live: &Value) -> Verdict {
    let (ready, issuing) = (live.condition("Ready"), live.condition("Issuing"));
    if ready.is_null() || is_stale(live, ready) {
        return pending("cert-manager hasn't seen it yet");
    }
    if ready["status"] == "True" {
        let expiry = live.at("/status/notAfter").as_str();
        return Verdict::Ready(expiry.map_or("issued".into(), |time| format!("issued, expires {time}")));
    }
    match next_attempt(live).filter(|_| issuing["status"] == "False" && !is_stale(live, issuing)) {
        Some(time) if time > Timestamp::now() => {
            let what = if explanation(issuing).contains("rateLimited") { "hit a rate limit" } else { "failed" };
            Verdict::Failed(format!("issuing {what}, and the next attempt is at {time}: {}", explanation(issuing)))
        }
        _ => pending(format!("it isn't issued ({})", explanation(ready))),
    }
}

/// Until ingress-shim follows a changed Ingress, its Certificate is Ready for the old hosts.
pub fn assess_hosts(live: &Value, wanted: &[String]) -> Verdict {
    let hosts: Vec<String> =
        live.items("/spec/dnsNames").iter().chain(live.items("/spec/ipAddresses")).map(Rule::host_digest).collect();
    let is_shims = live.items("/metadata/ownerReferences").iter().any(|owner| owner["kind"] == "Ingress");
    if is_shims && !wanted.iter().all(|host| hosts.contains(host)) {
        pending("it isn't for the Ingress's hosts yet")
    } else {
        assess(live)
    }
}

/// cert-manager waits an hour after a failure, doubling up to 32.
fn next_attempt(live: &Value) -> Option<Timestamp> {
    let failed_at: Timestamp = live.text("/status/lastFailureTime").parse().ok()?;
    let doublings = live.number("/status/failedIssuanceAttempts").clamp(1, 6) - 1;
    failed_at.checked_add(SignedDuration::from_hours(1 << doublings)).ok()
}

pub async fn cause(api: &Api, namespace: &str, certificate: &Value) -> Option<Verdict> {
    if let Some(problem) = issuer_problem(api, namespace, certificate.at("/spec/issuerRef")).await {
        return Some(pending(problem));
    }
    let request = owned(api, ObjectId::all(API, "CertificateRequest", namespace), certificate).await.pop()?;
    let Some(order) = owned(api, ObjectId::all(ACME_API, "Order", namespace), &request).await.pop() else {
        return Some(pending(format!(
            "CertificateRequest {}: {}",
            request.name(),
            explanation(request.condition("Ready"))
        )));
    };
    let challenges = owned(api, ObjectId::all(ACME_API, "Challenge", namespace), &order).await;
    let stuck = challenges.iter().find(|challenge| challenge.text("/status/state") != "valid");
    let (kind, object) = stuck.map_or(("Order", &order), |challenge| ("Challenge", challenge));
    let text =
        format!("{kind} {} is {}: {}", object.name(), object.text("/status/state"), object.text("/status/reason"));
    Some(pending(text.trim_end_matches([':', ' '])))
}

async fn issuer_problem(api: &Api, namespace: &str, reference: &Value) -> Option<String> {
    if !["", "cert-manager.io"].contains(&reference.text("/group")) {
        return None;
    }
    let id = match reference.text("/kind") {
        "ClusterIssuer" => ObjectId::new(API, "ClusterIssuer", "", reference.text("/name")),
        _ => ObjectId::new(API, "Issuer", namespace, reference.text("/name")),
    };
    match api.get(&id, Detail::Full).await.ok()? {
        None => Some(format!("its {id} doesn't exist")),
        Some(issuer) if issuer.has_condition("Ready") => None,
        Some(issuer) => Some(format!("its {id} isn't ready: {}", explanation(issuer.condition("Ready")))),
    }
}

/// Oldest first. Long names are shortened, so only the owner's UID finds them.
async fn owned(api: &Api, all: ObjectId, owner: &Value) -> Vec<Value> {
    let mut objects = api.list(&all, "", Detail::Full).await.unwrap_or_default();
    objects.retain(|object| is_owned_by(object, owner));
    objects.sort_by(|a, b| a.text("/metadata/creationTimestamp").cmp(b.text("/metadata/creationTimestamp")));
    objects
}
