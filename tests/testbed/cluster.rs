//! An empty cluster that one test has to itself.

use std::sync::{Arc, Weak};

use serde_json::Value;

use super::audit::Audit;
use super::control_plane::{ControlPlane, Settings};
use super::node::Node;
use super::pool::Reusable;
use super::stand_ins::{Behaviour, StandIns};
use super::tls::Identity;
use super::{Kube, kubeconfig, text};

/// What becomes of a pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    /// It is only marked as running.
    StandIns,
    /// Those of Argo CD and Redis run as processes.
    Processes,
    /// A kubelet runs it. Only under `node::isolated`.
    Containers,
}

pub struct Cluster {
    pub identity: Identity,
    pub port: u16,
    pub audit: Audit,
    kube: Kube,
    runtime: Runtime,
    stand_ins: Option<StandIns>,
    node: Option<Node>,
    /// None only while it is dropped.
    borrowed: Option<Reusable>,
    turn: Arc<()>,
}

impl std::ops::Deref for Cluster {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.kube
    }
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(Settings::default())
    }

    /// For a test whose outcome depends on what Argo CD does.
    pub fn with_argocd() -> Self {
        Self::new(Settings::default(), Runtime::Processes)
    }

    /// The node has the images that these charts use.
    pub fn on_node(charts: &[&str]) -> Self {
        let cluster = Self::new(Settings::default(), Runtime::Containers);
        for chart in charts {
            cluster.node.as_ref().unwrap().add_images_of(chart);
        }
        cluster
    }

    pub fn without_webhooks() -> Self {
        Self::with(Settings {
            without_webhooks: true,
            ..Settings::default()
        })
    }

    pub fn with(settings: Settings) -> Self {
        Self::new(settings, Runtime::StandIns)
    }

    pub fn new(settings: Settings, runtime: Runtime) -> Self {
        let borrowed = Reusable::take(settings);
        let plane = &borrowed.plane;
        let mut cluster = Self {
            identity: plane.identity.clone(),
            port: plane.port,
            audit: Audit {
                path: plane.audit_log(),
                user: None,
            },
            kube: plane.kube.clone(),
            runtime,
            stand_ins: None,
            node: None,
            borrowed: Some(borrowed),
            turn: Arc::default(),
        };
        cluster.start_runtime();
        cluster
    }

    fn start_runtime(&mut self) {
        if self.runtime == Runtime::Containers {
            self.node = Some(Node::start(self.plane()));
            return;
        }
        let with_argocd = self.runtime == Runtime::Processes;
        self.stand_ins = Some(StandIns::start(self.kube.clone(), &self.identity, with_argocd));
    }

    pub(super) fn plane(&self) -> &ControlPlane {
        &self.borrowed.as_ref().unwrap().plane
    }

    /// It lives until the control plane may pass to another test.
    pub(super) fn turn(&self) -> Weak<()> {
        Arc::downgrade(&self.turn)
    }

    /// Writes an object straight into etcd, which keeps the UID and the `managedFields` that it had in another cluster.
    pub fn restore(&self, plural: &str, object: &Value) {
        let prefix = match plural {
            "applications" | "appprojects" => format!("argoproj.io/{plural}"),
            "customresourcedefinitions" => format!("apiextensions.k8s.io/{plural}"),
            "services" => "services/specs".into(),
            _ => plural.into(),
        };
        let parts = [
            &prefix[..],
            text(object, "/metadata/namespace"),
            text(object, "/metadata/name"),
        ];
        let key = format!("/registry/{}", parts.join("/").replace("//", "/"));
        self.plane().etcd.put(&key, &object.to_string());
    }

    pub fn restart_api_server(&mut self) {
        self.borrowed.as_mut().unwrap().plane.restart_api_server();
    }

    /// An empty cluster at the same address.
    pub fn rebuild(&mut self) {
        self.stand_ins = None;
        self.borrowed.as_mut().unwrap().empty();
        self.start_runtime();
    }

    /// `server` may be a proxy in front of this cluster.
    pub fn kubeconfig(&self, server: &str, user: Value) -> Value {
        kubeconfig(server, &self.identity.ca, user)
    }

    /// The name and log of each real pod whose name contains `part`, oldest first.
    pub fn pod_logs(&self, part: &str) -> Vec<(String, String)> {
        self.stand_ins.as_ref().unwrap().real_pods().logs(part)
    }

    /// The loopback port that leads to a Service's real pods.
    pub fn service_port(&self, namespace: &str, name: &str, port: u64) -> u16 {
        self.stand_ins
            .as_ref()
            .unwrap()
            .real_pods()
            .network
            .port_of_service(namespace, name, port)
    }

    /// Delays, breaks or mends the stand-ins.
    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        self.stand_ins.as_ref().unwrap().behave(change);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        (self.stand_ins, self.turn) = Default::default();
        // A test that has failed may have broken it, and a node's containers go on writing to it.
        let is_reusable = !std::thread::panicking() && self.node.is_none();
        if let Some(borrowed) = self.borrowed.take().filter(|_| is_reusable) {
            borrowed.give_back();
        }
    }
}
