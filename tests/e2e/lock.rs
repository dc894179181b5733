//! The lock under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::testbed::server::Server;
use crate::testbed::{Cluster, Project, eventually, proxy};
use crate::{NO_ARGOCD, config_map};

const OBJECTS: usize = 640;
const LEASE: &str = "leases/argocd/argoboot-test";

#[derive(Default)]
struct Traffic {
    writes: AtomicUsize,
    drops_renewals: AtomicBool,
}

/// A project with many objects, behind a proxy in which each of their writes takes 2 s.
fn loaded(cluster: &Cluster) -> (Project, Server, Arc<Traffic>) {
    let project = Project::on(cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    project.write(
        "m.yaml",
        (0..OBJECTS)
            .map(|index| config_map(&format!("c{index}"), "{}"))
            .collect::<String>(),
    );
    let traffic = Arc::new(Traffic::default());
    let shared = traffic.clone();
    let proxy = proxy::intercepting(cluster, move |request, forward| {
        if request.method == "PATCH" && request.path.contains("/configmaps/") && !request.path.contains("dryRun") {
            shared.writes.fetch_add(1, Ordering::SeqCst);
            std::thread::sleep(Duration::from_secs(2));
        }
        if request.method == "PUT" && request.path.contains("/leases/") && shared.drops_renewals.load(Ordering::SeqCst)
        {
            return None;
        }
        forward(&request)
    });
    project.aim_at(cluster, &proxy.url);
    (project, proxy, traffic)
}

#[test]
fn renewals_pass_the_writes_that_are_queued() {
    let cluster = Cluster::start();
    let (project, _proxy, traffic) = loaded(&cluster);
    let first = project.spawn("up");
    eventually("the first writes", || {
        (traffic.writes.load(Ordering::SeqCst) > 0).then_some(())
    });
    let second = project.spawn("up");
    first.finish().exits(0);
    second.finish().exits(0).says("it is held by");
    assert_eq!(traffic.writes.load(Ordering::SeqCst), OBJECTS);
}

#[test]
fn queued_writes_stop_once_the_lock_can_not_be_renewed() {
    let cluster = Cluster::start();
    let (project, _proxy, traffic) = loaded(&cluster);
    let run = project.spawn("up");
    eventually("the first writes", || {
        (traffic.writes.load(Ordering::SeqCst) > 0).then_some(())
    });
    traffic.drops_renewals.store(true, Ordering::SeqCst);

    // By now another run could have taken the Lease.
    let duration = cluster.get(LEASE)["spec"]["leaseDurationSeconds"].as_u64().unwrap();
    std::thread::sleep(Duration::from_secs(duration));
    let sent = traffic.writes.load(Ordering::SeqCst);
    cluster.patch(LEASE, "someone", json!({"spec": {"holderIdentity": "a usurper"}}));
    std::thread::sleep(Duration::from_secs(3));
    traffic.drops_renewals.store(false, Ordering::SeqCst);
    run.finish().exits(1).says("lost the lock to a usurper");
    assert!(sent < OBJECTS);
    assert_eq!(traffic.writes.load(Ordering::SeqCst), sent);
}
