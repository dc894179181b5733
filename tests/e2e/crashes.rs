//! Kills, faults, races and lost state.

use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Mutex};

use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::testbed::server::Reply;
use crate::testbed::{Cluster, Project, base64, eventually, fixture, proxy};
use crate::{config_map, inventory, mini, stored_state};

const LEASE: &str = "leases/argocd/argoboot-default";
const STATE: &str = "secrets/argocd/argoboot-default";

/// Kills argoboot once its `count`th write has reached the server, and lets no later one through.
fn kill_after(cluster: &Cluster, project: &Project, command: &str, count: usize) {
    let (left, has_landed) = (AtomicIsize::new(count as isize), Arc::new(AtomicIsize::new(0)));
    let landed = has_landed.clone();
    let front = proxy::intercepting(cluster, move |request, forward| {
        if request.method == "GET" || request.path.contains("dryRun") {
            return forward(&request);
        }
        let turn = left.fetch_sub(1, Ordering::SeqCst);
        let reply = (turn > 0).then(|| forward(&request))?;
        landed.fetch_add(1, Ordering::SeqCst);
        reply.filter(|_| turn > 1)
    });
    project.aim_at(cluster, &front.url);
    let mut running = project.spawn(command);
    eventually("the write", || {
        (has_landed.load(Ordering::SeqCst) >= count as isize || running.child.try_wait().unwrap().is_some())
            .then_some(())
    });
    drop(running);
    project.aim_at(cluster, &cluster.url);
    // Its expiry has a test of its own.
    drop(cluster.try_delete(LEASE));
}

/// With ARGOBOOT_EVERY_KILL set, at every write. Otherwise at a seeded sample of them.
fn survives_kills(seed: u64, command: &str, prepare: impl Fn(&Cluster) -> Project) {
    let (expected, total) = {
        let cluster = Cluster::start();
        let project = prepare(&cluster);
        let writes = cluster.audit.writes_during(|| drop(project.run(command).exits(0)));
        (
            inventory(&cluster),
            writes.iter().filter(|write| !write.is_dry_run).count(),
        )
    };
    let sample = if std::env::var_os("ARGOBOOT_EVERY_KILL").is_some() {
        total
    } else {
        2
    };
    for count in (1..=total).sample(&mut ChaCha8Rng::seed_from_u64(seed), sample) {
        let cluster = Cluster::start();
        let project = prepare(&cluster);
        kill_after(&cluster, &project, command, count);
        project.run(command).exits(0);
        assert_eq!(inventory(&cluster), expected, "after write {count} of {total}");
        assert!(cluster.list("secrets/argocd", "owner=helm").is_empty());
        cluster.audit.assert_no_writes(|| drop(project.up()));
        eprintln!("survived a kill after write {count} of {total}");
    }
}

const BEFORE: &str =
    "server: {env: [{name: OLD, value: x}]}\nextraObjects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}]";

#[test]
fn an_install_survives_a_kill() {
    survives_kills(1, "up", mini);
}

#[test]
fn an_upgrade_survives_a_kill() {
    survives_kills(2, "up --allow-destroy", |cluster| {
        let project = mini(cluster);
        project.write("values.yaml", BEFORE).up();
        project.write("values.yaml", "server: {selector: {new: label}}\nconfigs: {cm: {a: b}}\nextraObjects: [{apiVersion: v1, kind: Secret, metadata: {name: new}}]");
        project
    });
}

#[test]
fn an_adoption_survives_a_kill() {
    survives_kills(3, "up --adopt", |cluster| {
        let project = mini(cluster);
        project.write("old.yaml", BEFORE).tool(
            "helm3",
            &format!(
                "install argocd {} -n argocd --create-namespace -f old.yaml",
                fixture("mini-argocd")
            ),
        );
        project
    });
}

#[test]
fn up_converges_when_a_fifth_of_requests_fail() {
    let cluster = Cluster::start();
    let random = Mutex::new(ChaCha8Rng::seed_from_u64(4));
    let front = proxy::intercepting(&cluster, move |request, forward| {
        let roll = random.lock().unwrap().random_range(0..25);
        match roll {
            0 => Some(Reply::new(429, "{}").with("retry-after", "1")),
            1 => Some(Reply::new(503, "upstream connect error")),
            2 => None,
            // The request lands, and its reply is lost or cut short.
            3 => forward(&request).and(None),
            4 => forward(&request).map(|reply| {
                Reply {
                    body: Box::new(std::io::Read::take(reply.body, 20)),
                    ..reply
                }
                .with("content-length", "9999")
            }),
            _ => forward(&request),
        }
    });
    let project = mini(&cluster);
    project.aim_at(&cluster, &front.url);
    project.up();
    for round in 0..3 {
        project
            .write(
                "values.yaml",
                format!("server: {{env: [{{name: ROUND, value: '{round}'}}]}}"),
            )
            .up();
    }
    cluster.audit.assert_no_writes(|| drop(project.up()));
    project.run("down --yes").exits(0);
}

#[test]
fn a_wait_outlasts_an_api_server_restart_and_an_expired_watch() {
    let mut cluster = Cluster::start();
    let project = mini(&cluster);
    cluster.behave(|behaviour| behaviour.holds_signing_key = true);
    let mut running = project.spawn("up");
    running.wait_to_say("server.secretkey");
    cluster.restart_api_server();
    cluster.behave(|behaviour| behaviour.holds_signing_key = false);
    running.finish().exits(0);

    let gone = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
    let front = proxy::intercepting(&cluster, move |request, forward| {
        if request.path.contains("watch=true") {
            Some(Reply::new(200, format!("{gone}\n")))
        } else {
            forward(&request)
        }
    });
    project.aim_at(&cluster, &front.url);
    project.write("values.yaml", "image: registry.invalid/argocd:v2").up();
}

#[test]
fn five_runs_at_once_all_succeed_and_only_one_writes_objects() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    let writes = cluster.audit.writes_during(|| {
        let runs: Vec<_> = (0..5).map(|_| project.spawn("up")).collect();
        runs.into_iter().for_each(|run| drop(run.finish().exits(0)));
    });
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.object.starts_with("deployments/") && !write.is_dry_run)
            .count(),
        4
    );
}

#[test]
fn a_dead_runs_lock_expires_and_a_run_that_loses_it_stops() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    cluster.behave(|behaviour| behaviour.held_pods = vec!["secret-init"]);
    let mut first = project.spawn("up");
    first.wait_to_say("secret-init");
    assert!(cluster.get(LEASE)["spec"]["leaseDurationSeconds"].as_i64().unwrap() <= 15);
    let holder = format!("(pid {}", first.child.id());
    drop(first);

    let mut second = project.spawn("up");
    second.wait_to_say(&holder);
    second.wait_to_say("secret-init");
    cluster.patch(LEASE, "someone", json!({"spec": {"holderIdentity": "a usurper"}}));
    second.finish().exits(1).says("lost the lock to a usurper");
    assert_eq!(cluster.get(LEASE)["spec"]["holderIdentity"], "a usurper");
}

#[test]
fn lost_state_is_rebuilt_and_unreadable_state_is_left_alone() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project
        .append("argoboot.yaml", "manifests: [m.yaml]\n")
        .write("m.yaml", config_map("leaves", "{}") + &config_map("stays", "{}"))
        .up();
    let template = cluster.get("deployments/argocd/argocd-server")["spec"].clone();
    cluster.delete(STATE);
    project
        .write("m.yaml", config_map("stays", "{}"))
        .up()
        .says("pruned    ConfigMap argocd/leaves")
        .says("(pre-upgrade)");
    assert_eq!(cluster.get("deployments/argocd/argocd-server")["spec"], template);
    cluster.audit.assert_no_writes(|| drop(project.up()));

    for (data, message) in [
        (json!({"format": base64("99")}), "a newer argoboot"),
        (
            json!({"format": base64("1"), "state.json.gz": base64("junk")}),
            "can't be read",
        ),
    ] {
        cluster.patch(STATE, "someone", json!({"data": data}));
        cluster.audit.assert_no_writes(|| {
            ["up", "plan", "status", "down --yes"]
                .iter()
                .for_each(|command| drop(project.run(command).exits(1).says(message)))
        });
    }
    cluster.delete(STATE);
    project.run("down --yes").exits(0);
    assert!(cluster.find("configmaps/argocd/stays").is_none());
}

/// Never edit the fixture: it is what format 1 looks like, and every later release must open it whole.
#[test]
fn state_format_1_opens_whole() {
    let cluster = Cluster::start();
    let stored = std::fs::read_to_string(fixture("state-format-1.json")).unwrap();
    let mut packed = Vec::new();
    std::io::copy(
        &mut flate2::read::GzEncoder::new(stored.as_bytes(), flate2::Compression::fast()),
        &mut packed,
    )
    .unwrap();
    cluster.create("namespaces", json!({"metadata": {"name": "argocd"}}));
    cluster.create("secrets/argocd", json!({"metadata": {"name": "argoboot-default"}, "type": "argoboot/state", "data": {"format": base64("1"), "state.json.gz": base64(packed)}}));
    let project = mini(&cluster);
    let status = project.run("status -o json").exits(2).json();
    let counts: Vec<_> = status["units"]
        .as_array()
        .unwrap()
        .iter()
        .map(|unit| format!("{} {}", unit["name"].as_str().unwrap(), unit["objects"]))
        .collect();
    assert_eq!(counts, ["argocd 3", "apps 1", "wait 0"]);

    // A release that is handed over is carried from the old state into the new one, field for field.
    let crds = project
        .tool(
            "helm",
            &format!("template {} -s templates/crds.yaml", fixture("mini-argocd")),
        )
        .stdout;
    project.write("crds.yaml", crds).tool("kubectl", "create -f crds.yaml");
    let app = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "self"}});
    eventually("the CRD", || {
        cluster.try_create("applications/argocd", "someone", &app).ok()
    });
    let labels = json!({"argoboot/bootstrap": "default", "argocd.argoproj.io/instance": "self"});
    let synced = json!({"metadata": {"name": "argocd-cm", "labels": labels}});
    cluster
        .try_create("configmaps/argocd", "argocd-controller", &synced)
        .unwrap();
    project
        .edit("argoboot.yaml", "apps: [root.yaml]", "")
        .run("up --no-wait")
        .exits(0);
    let migrated = std::fs::read_to_string(fixture("state-format-2.json")).unwrap();
    let [expected, after] = [migrated, stored_state(&cluster, "default")]
        .map(|text| serde_json::from_str::<serde_json::Value>(&text).unwrap());
    let argocd = "/units/argocd~1argocd";
    assert!(expected.pointer(argocd).is_some());
    assert_eq!(
        (&after["key"], after.pointer(argocd)),
        (&expected["key"], expected.pointer(argocd))
    );
}
