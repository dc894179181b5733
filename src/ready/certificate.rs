//! cert-manager's Certificates, and the chain from one to its issuer, Order and Challenges.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::issuance_backoff::IssuanceBackoff;
use super::other::{message_or_reason, unreadable};
use super::{Verdict, explanation, pending, pod};
use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::state::Rule;
use crate::support::json::Fields;

const API: &str = "cert-manager.io/v1";
const ACME_API: &str = "acme.cert-manager.io/v1";
/// The default timeout.
const WORTH_WAITING: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Certificate {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    dns_names: Option<Vec<Value>>,
    ip_addresses: Option<Vec<Value>>,
    issuer_ref: IssuerRef,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IssuerRef {
    group: String,
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    not_after: Option<String>,
    last_failure_time: Option<Timestamp>,
    failed_issuance_attempts: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
    message: Option<String>,
    observed_generation: Option<i64>,
}

/// Of an Order or a Challenge.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AcmeStatus {
    state: String,
    reason: String,
}

impl Certificate {
    /// The condition of this type, unless it describes an older spec.
    fn current(&self, name: &str) -> Option<&Condition> {
        let condition = self
            .status
            .conditions
            .iter()
            .find(|condition| condition.r#type == name)?;
        let is_stale = condition
            .observed_generation
            .is_some_and(|seen| seen < self.metadata.generation.unwrap_or(0));
        if is_stale { None } else { Some(condition) }
    }

    /// Why and when the last attempt failed, unless another has begun.
    fn failure(&self) -> Option<(&str, Timestamp)> {
        let issuing = self.current("Issuing").filter(|issuing| issuing.status == "False")?;
        Some((issuing.explanation(), self.status.last_failure_time?))
    }
}

impl Condition {
    fn explanation(&self) -> &str {
        message_or_reason(self.message.as_deref(), self.reason.as_deref())
    }
}

impl AcmeStatus {
    fn of(object: &Value) -> Self {
        Self::deserialize(&object["status"]).unwrap_or_default()
    }
}

pub fn assess(live: &Value) -> Verdict {
    Certificate::deserialize(live).map_or_else(unreadable, |certificate| assess_issuance(&certificate))
}

fn assess_issuance(certificate: &Certificate) -> Verdict {
    let Some(ready) = certificate.current("Ready") else {
        return pending("cert-manager hasn't seen it yet");
    };
    if ready.status == "True" {
        let expiry = certificate.status.not_after.as_ref();
        return Verdict::Ready(expiry.map_or("issued".into(), |time| format!("issued, expires {time}")));
    }
    if let Some((why, _)) = certificate.failure() {
        return pending(format!("issuing failed: {why}"));
    }
    pending(format!("it isn't issued ({})", ready.explanation()))
}

/// Until ingress-shim follows a changed Ingress, its Certificate is Ready for the old hosts, from the old issuer.
pub fn lags_its_ingress(live: &Value, rule: &Rule) -> bool {
    let (Rule::FromIngress(wanted), Ok(Certificate { metadata, spec, .. })) = (rule, Certificate::deserialize(live))
    else {
        return false;
    };
    let mut present = vec![Rule::issuer_digest(&spec.issuer_ref.kind, &spec.issuer_ref.name)];
    for host in spec.dns_names.iter().chain(&spec.ip_addresses).flatten() {
        present.push(Rule::digest(host.text("")));
    }
    let is_shims = metadata
        .owner_references
        .iter()
        .flatten()
        .any(|owner| owner.kind == "Ingress");
    is_shims && !wanted.iter().all(|digest| present.contains(digest))
}

/// cert-manager backs off after a failure, and goes on doing so when the issuer is put right.
async fn back_off(api: &Api, certificate: &Certificate, id: &ObjectId) -> Option<Verdict> {
    let (why, failed_at) = certificate.failure()?;
    let failures = certificate.status.failed_issuance_attempts.unwrap_or(1);
    let next = failed_at
        .checked_add(IssuanceBackoff::read(api).await.after(failures))
        .ok()?;
    let what = if why.contains("rateLimited") {
        "hit a rate limit"
    } else {
        "failed"
    };
    let text = format!(
        "cert-manager's last attempt {what}, and the next attempt is at {next}\n  \
         Once the cause is fixed, `cmctl renew -n {} {}` makes it try at once",
        id.namespace, id.name
    );
    Some(if Timestamp::now().duration_until(next) > WORTH_WAITING {
        Verdict::Failed(text)
    } else {
        Verdict::Pending(text)
    })
}

/// ingress-shim says only in an event on the Ingress why it leaves a Certificate unmade, or as it was.
pub async fn ingress_problem(api: &Api, id: &ObjectId) -> Option<Verdict> {
    let all = ObjectId::all("networking.k8s.io/v1", "Ingress", &id.namespace);
    let ingresses = api.list(&all, "", Detail::Full).await.ok()?;
    let ingress = ingresses.iter().find(|ingress| {
        let mut entries = ingress.items("/spec/tls").iter();
        entries.any(|entry| entry["secretName"] == id.name)
    })?;
    let warning = pod::last_warning(api, &id.namespace, ingress).await?;
    Some(pending(format!("{warning}, on the Ingress {}", ingress.name())))
}

pub async fn cause(api: &Api, id: &ObjectId, live: &Value) -> Option<Verdict> {
    let certificate = Certificate::deserialize(live).ok()?;
    let of_issuer = issuer_problem(api, &id.namespace, &certificate.spec.issuer_ref)
        .await
        .map(pending);
    match back_off(api, &certificate, id).await {
        Some(verdict) => Some(verdict.because(of_issuer)),
        None if of_issuer.is_some() => of_issuer,
        None => stuck_request(api, &id.namespace, live).await,
    }
}

async fn stuck_request(api: &Api, namespace: &str, certificate: &Value) -> Option<Verdict> {
    let request = owned(api, ObjectId::all(API, "CertificateRequest", namespace), certificate)
        .await
        .pop()
        // That one is for the certificate before.
        .filter(|request| !request.has_condition("Ready"))?;
    let Some(order) = owned(api, ObjectId::all(ACME_API, "Order", namespace), &request)
        .await
        .pop()
    else {
        return Some(pending(format!(
            "CertificateRequest {}: {}",
            request.name(),
            explanation(request.condition("Ready"))
        )));
    };
    let challenges = owned(api, ObjectId::all(ACME_API, "Challenge", namespace), &order).await;
    let stuck = challenges
        .iter()
        .find(|challenge| AcmeStatus::of(challenge).state != "valid");
    let (kind, object) = stuck.map_or(("Order", &order), |challenge| ("Challenge", challenge));
    let AcmeStatus { state, reason } = AcmeStatus::of(object);
    let text = format!("{kind} {} is {state}: {reason}", object.name());
    Some(pending(text.trim_end_matches([':', ' '])))
}

async fn issuer_problem(api: &Api, namespace: &str, reference: &IssuerRef) -> Option<String> {
    if !["", "cert-manager.io"].contains(&reference.group.as_str()) {
        return None;
    }
    let id = match reference.kind.as_str() {
        "ClusterIssuer" => ObjectId::new(API, "ClusterIssuer", "", &reference.name),
        _ => ObjectId::new(API, "Issuer", namespace, &reference.name),
    };
    match api.get(&id, Detail::Full).await.ok()? {
        None => Some(format!("its {id} doesn't exist")),
        Some(issuer) if issuer.has_condition("Ready") => None,
        Some(issuer) => Some(format!(
            "its {id} isn't ready: {}",
            explanation(issuer.condition("Ready"))
        )),
    }
}

/// Oldest first. Long names are shortened, so only the owner's UID finds them.
async fn owned(api: &Api, all: ObjectId, owner: &Value) -> Vec<Value> {
    let mut objects = api.list(&all, "", Detail::Full).await.unwrap_or_default();
    objects.retain(|object| object.is_owned_by(owner));
    objects.sort_by(|a, b| {
        a.text("/metadata/creationTimestamp")
            .cmp(b.text("/metadata/creationTimestamp"))
    });
    objects
}
