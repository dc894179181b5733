//! Services: a loopback port for each, which leads to a pod that is ready.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde_json::Value;

use super::super::kube::items;
use super::super::server::Server;
use super::super::{Kube, free_port, proxy};

/// One of a pod's container ports, and the loopback port that stands for it.
#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub declared: u64,
    pub actual: u16,
}

/// A ready pod. It gets traffic until this is dropped.
pub struct Endpoint {
    metadata: Value,
    ports: Vec<Port>,
}

type Endpoints = Arc<Mutex<Vec<Weak<Endpoint>>>>;

pub struct Network {
    kube: Kube,
    endpoints: Endpoints,
    /// By the Service and its port.
    forwarders: Mutex<BTreeMap<(String, u64), Server>>,
}

/// `wanted` is a port's name or its declared number.
pub fn find_port(ports: &[Port], wanted: &Value) -> Option<u16> {
    let port = ports
        .iter()
        .find(|port| *wanted == port.name || *wanted == port.declared)?;
    Some(port.actual)
}

impl Network {
    pub fn new(kube: Kube) -> Self {
        Self {
            kube,
            endpoints: Arc::default(),
            forwarders: Mutex::default(),
        }
    }

    pub fn add_endpoint(&self, pod: &Value, ports: &[Port]) -> Arc<Endpoint> {
        let endpoint = Arc::new(Endpoint {
            metadata: pod["metadata"].clone(),
            ports: ports.to_vec(),
        });
        self.endpoints.lock().unwrap().push(Arc::downgrade(&endpoint));
        endpoint
    }

    /// The Service needn't exist yet.
    pub fn port_of_service(&self, namespace: &str, name: &str, port: u64) -> u16 {
        let service = format!("services/{namespace}/{name}");
        let (kube, endpoints) = (self.kube.clone(), self.endpoints.clone());
        let mut forwarders = self.forwarders.lock().unwrap();
        let forwarder = forwarders.entry((service.clone(), port)).or_insert_with(|| {
            Server::tcp(free_port(), move |client| {
                if let Some(target) = choose_pod(&kube, &endpoints, &service, port) {
                    proxy::splice(client, target, &|| Duration::ZERO);
                }
            })
        });
        forwarder.port
    }
}

fn choose_pod(kube: &Kube, endpoints: &Endpoints, service: &str, port: u64) -> Option<u16> {
    let service = kube.try_get(service).ok()?;
    let target = &items(&service, "/spec/ports")
        .iter()
        .find(|listed| listed["port"] == port)?["targetPort"];
    let selector = service["spec"]["selector"].as_object()?;
    for endpoint in endpoints.lock().unwrap().iter().rev().filter_map(Weak::upgrade) {
        let has_labels = selector
            .iter()
            .all(|(key, value)| endpoint.metadata["labels"][key] == *value);
        if has_labels && endpoint.metadata["namespace"] == service["metadata"]["namespace"] {
            return find_port(&endpoint.ports, target);
        }
    }
    None
}
