//! CRDs, and the kinds that only a `wait` entry names.

use k8s_openapi::api::core::v1::{LoadBalancerStatus, PersistentVolumeClaim, ServiceSpec};
use k8s_openapi::api::networking::v1::Ingress;
use serde::Deserialize;
use serde_json::Value;

use super::{Verdict, explanation, is_stale, pending};
use crate::k8s::object::Kind;
use crate::support::json::Fields;

pub fn assess(kind: Kind, live: &Value) -> Verdict {
    assess_kind(kind, live).unwrap_or_else(unreadable)
}

fn assess_kind(kind: Kind, live: &Value) -> serde_json::Result<Verdict> {
    Ok(match kind {
        Kind::Crd if live.condition("NamesAccepted")["status"] == "False" => {
            Verdict::Failed(explanation(live.condition("NamesAccepted")).into())
        }
        Kind::Crd => assess_condition(live, "Established"),
        Kind::ApiService => assess_condition(live, "Available"),
        Kind::VolumeClaim if !claim_is_bound(live)? => pending("it isn't bound"),
        Kind::Ingress if !ingress_has_address(live)? => pending("it has no address"),
        Kind::Service if service_awaits_address(live)? => pending("its load balancer has no address"),
        _ if !live.condition("Ready").is_null() => assess_condition(live, "Ready"),
        _ => Verdict::Ready("exists".into()),
    })
}

fn claim_is_bound(live: &Value) -> serde_json::Result<bool> {
    let status = PersistentVolumeClaim::deserialize(live)?.status.unwrap_or_default();
    Ok(status.phase.as_deref() == Some("Bound"))
}

fn ingress_has_address(live: &Value) -> serde_json::Result<bool> {
    let status = Ingress::deserialize(live)?.status.unwrap_or_default();
    let addresses = status.load_balancer.unwrap_or_default().ingress.unwrap_or_default();
    Ok(!addresses.is_empty())
}

/// Read in parts, because `Service` refuses a status whose conditions lack a `lastTransitionTime`.
fn service_awaits_address(live: &Value) -> serde_json::Result<bool> {
    let spec = Option::<ServiceSpec>::deserialize(&live["spec"])?.unwrap_or_default();
    let balancer = Option::<LoadBalancerStatus>::deserialize(&live["status"]["loadBalancer"])?.unwrap_or_default();
    Ok(spec.type_.as_deref() == Some("LoadBalancer") && balancer.ingress.unwrap_or_default().is_empty())
}

pub fn assess_condition(live: &Value, name: &str) -> Verdict {
    match live
        .items("/status/conditions")
        .iter()
        .find(|condition| condition.text("/type").eq_ignore_ascii_case(name))
    {
        None => pending(format!("it has no {name} condition")),
        Some(condition) if is_stale(live, condition) => pending("its controller hasn't seen the latest change"),
        Some(condition) if condition["status"] == "True" => Verdict::Ready(name.into()),
        Some(condition) => pending(format!("it isn't {name}: {}", explanation(condition))),
    }
}

pub(super) fn unreadable(error: serde_json::Error) -> Verdict {
    pending(format!("it can't be read: {error}"))
}

/// `explanation`, for a typed condition.
pub(super) fn message_or_reason<'c>(message: Option<&'c str>, reason: Option<&'c str>) -> &'c str {
    message
        .filter(|message| !message.is_empty())
        .or(reason)
        .unwrap_or_default()
}
