//! One real Argo CD, shared by the tests that only add apps to it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde_json::json;

use super::{Audit, Cluster, GitServer, Project, fixture};

const MAX_TENANTS: usize = 100;

/// A test's share of the hub: a user, a bootstrap, a namespace and a Git repository, all its own.
pub struct Tenant {
    /// Of its user, bootstrap and namespace. The names of its apps start with it too.
    pub name: String,
    pub project: Project,
    pub git: GitServer,
    pub audit: Audit,
    pub cluster: Arc<Cluster>,
}

/// Lines for the API server's token file.
pub fn tenant_users() -> String {
    (0..MAX_TENANTS)
        .map(|n| format!("t{n}-token,t{n},t{n},system:masters\n"))
        .collect()
}

/// It stops with the last test that holds it, so nothing is left when the tests end.
fn shared_cluster() -> Arc<Cluster> {
    static RUNNING: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(cluster) = running.upgrade() {
        return cluster;
    }
    let cluster = Arc::new(Cluster::with_argocd());
    Project::on(&cluster, &format!("argocd: {{chart: {}}}", fixture("mini-argocd"))).up();
    *running = Arc::downgrade(&cluster);
    cluster
}

impl Tenant {
    /// Its config has the root apps in `root.yaml`.
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("t{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let cluster = shared_cluster();
        cluster.create("namespaces", json!({"metadata": {"name": name}}));
        let project = Project::on(
            &cluster,
            &format!("name: {name}\nargocd: {{install: false}}\napps: [root.yaml]\n"),
        );
        project.edit(".kube/config", "argoboot-token", &format!("{name}-token"));
        let audit = Audit {
            user: Some(name.clone()),
            ..cluster.audit.clone()
        };
        Self {
            name,
            project,
            git: GitServer::start(),
            audit,
            cluster,
        }
    }
}
