//! CRDs, and the kinds that only a `wait` entry names.

use serde_json::Value;

use super::{Verdict, explanation, is_stale, pending};
use crate::json::Fields;
use crate::object::Kind;

pub fn assess(kind: Kind, live: &Value) -> Verdict {
    let has_address = !live.items("/status/loadBalancer/ingress").is_empty();
    match kind {
        Kind::Crd if live.condition("NamesAccepted")["status"] == "False" => {
            Verdict::Failed(explanation(live.condition("NamesAccepted")).into())
        }
        Kind::Crd => assess_condition(live, "Established"),
        Kind::ApiService => assess_condition(live, "Available"),
        Kind::VolumeClaim if live.text("/status/phase") != "Bound" => pending("it isn't bound"),
        Kind::Ingress if !has_address => pending("it has no address"),
        Kind::Service if live.text("/spec/type") == "LoadBalancer" && !has_address => {
            pending("its load balancer has no address")
        }
        _ if !live.condition("Ready").is_null() => assess_condition(live, "Ready"),
        _ => Verdict::Ready("exists".into()),
    }
}

pub fn assess_condition(live: &Value, name: &str) -> Verdict {
    match live.items("/status/conditions").iter().find(|condition| condition.text("/type").eq_ignore_ascii_case(name)) {
        None => pending(format!("it has no {name} condition")),
        Some(condition) if is_stale(live, condition) => pending("its controller hasn't seen the latest change"),
        Some(condition) if condition["status"] == "True" => Verdict::Ready(name.into()),
        Some(condition) => pending(format!("it isn't {name}: {}", explanation(condition))),
    }
}
