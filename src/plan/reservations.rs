//! Node ports and cluster IPs, which only one Service can have at a time.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Effect, Plan};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::support::json::{Fields, remove_pointer};

/// One Service takes what another has now, so that one has to be deleted or updated first.
pub struct Succession {
    pub taker: ObjectId,
    pub holder: ObjectId,
    /// As in `node port 30080`.
    pub what: String,
}

/// Each with its place in the Service.
fn reservations(service: &Value) -> Vec<(String, String)> {
    let mut ports: Vec<String> = vec!["/spec/healthCheckNodePort".into()];
    for index in 0..service.items("/spec/ports").len() {
        ports.push(format!("/spec/ports/{index}/nodePort"));
    }
    let mut found = Vec::new();
    for pointer in ports {
        if service.number(&pointer) > 0 {
            found.push((format!("node port {}", service.number(&pointer)), pointer));
        }
    }
    for (address, pointer) in [
        ("/spec/clusterIP", "/spec/clusterIP"),
        ("/spec/clusterIPs/0", "/spec/clusterIPs"),
    ] {
        if !["", "None"].contains(&service.text(address)) {
            found.push((format!("cluster IP {}", service.text(address)), pointer.into()));
        }
    }
    found
}

pub fn reserved(service: &Value) -> BTreeSet<String> {
    reservations(service).into_iter().map(|(what, _)| what).collect()
}

/// The server keeps what it has given to a Service, unless the update asks for another or has no use for it.
fn kept_by(body: &Value, live: &Value) -> BTreeSet<String> {
    let mut after = json!({"spec": {"ports": [], "clusterIP": live.at("/spec/clusterIP")}});
    if ["NodePort", "LoadBalancer"].contains(&body.text("/spec/type")) {
        let mut ports = Vec::new();
        for port in body
            .items("/spec/ports")
            .iter()
            .filter(|port| port.number("/nodePort") == 0)
        {
            ports.extend(
                live.items("/spec/ports")
                    .iter()
                    .find(|old| old.text("/name") == port.text("/name"))
                    .cloned(),
            );
        }
        after["spec"]["ports"] = ports.into();
        if body.text("/spec/externalTrafficPolicy") == "Local" {
            after["spec"]["healthCheckNodePort"] = live.at("/spec/healthCheckNodePort").clone();
        }
    }
    reserved(&after).into_iter().chain(reserved(body)).collect()
}

/// For a dry run, at which time they aren't free yet.
pub fn leave_out(service: &mut Value, is_taken: impl Fn(&str) -> bool) {
    for (what, pointer) in reservations(service) {
        if is_taken(&what) {
            remove_pointer(service, &pointer);
        }
    }
}

impl Plan {
    /// The snapshot has to hold the Services that change whole.
    pub(super) fn find_successions(&self, snapshot: &Snapshot) -> Result<Vec<Succession>> {
        let services = || self.changes().filter(|change| change.id.is(Kind::Service));
        let mut freed: Vec<(&ObjectId, String)> = Vec::new();
        for change in services() {
            let body = match &change.effect {
                Effect::Delete(_) => None,
                Effect::Apply(object, _) => Some(&object.body),
                Effect::None | Effect::SetKeys(_) | Effect::Patch(_) | Effect::ReplacePod { .. } => continue,
            };
            let Some(live) = snapshot.whole(&change.id)? else {
                continue;
            };
            let kept = body.map(|body| kept_by(body, live)).unwrap_or_default();
            for what in reserved(live).difference(&kept) {
                freed.push((&change.id, what.clone()));
            }
        }
        let mut successions = Vec::new();
        for object in services().filter_map(|change| change.object()) {
            let wanted = reserved(&object.body);
            for (holder, what) in freed.iter().filter(|(_, what)| wanted.contains(what)) {
                successions.push(Succession {
                    taker: object.id.clone(),
                    holder: (*holder).clone(),
                    what: what.clone(),
                });
            }
        }
        Ok(successions)
    }
}
