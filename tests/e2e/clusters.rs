//! Hub and spokes, and several environments at once.

use serde_json::{Value, json};

use crate::gitops::keda_set;
use crate::testbed::{Cluster, GitServer, Kube, Project, base64, decoded};
use crate::{assert_order, mini};

fn cluster_secrets(hub: &Cluster) -> Vec<String> {
    hub.list("secrets/argocd", "argocd.argoproj.io/secret-type=cluster")
        .iter()
        .map(|secret| secret["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

/// Uses a cluster secret as Argo CD would.
fn as_argocd(secret: &Value) -> Kube {
    let config: Value = serde_json::from_str(&decoded(secret, "config")).unwrap();
    let ca = data_encoding::BASE64
        .decode(config["tlsClientConfig"]["caData"].as_str().unwrap().as_bytes())
        .unwrap();
    let http = reqwest::blocking::Client::builder()
        .tls_certs_only([reqwest::Certificate::from_pem(&ca).unwrap()])
        .no_proxy()
        .build()
        .unwrap();
    Kube {
        http,
        url: decoded(secret, "server"),
        token: config["bearerToken"].as_str().unwrap().into(),
    }
}

#[test]
fn a_rebuilt_spoke_keeps_its_one_secret() {
    let (hub, first) = (Cluster::start(), Cluster::start());
    let project = mini(&hub);
    project
        .append("argoboot.yaml", "clusters: {edge: {context: edge}}\n")
        .aim_at_all(&[("edge", &first), ("hub", &hub)]);
    first.audit.assert_no_writes(|| {
        drop(
            project
                .run("plan")
                .exits(0)
                .says("service account will be made on the cluster edge"),
        )
    });
    project.up();
    let before = hub.get("secrets/argocd/edge");
    as_argocd(&before).create("namespaces", json!({"metadata": {"name": "by-argocd"}}));
    first
        .audit
        .assert_no_writes(|| hub.audit.assert_no_writes(|| drop(project.up())));

    drop(first);
    let second = Cluster::start();
    project.aim_at_all(&[("edge", &second), ("hub", &hub)]);
    assert_eq!(hub.audit.changed_during(|| drop(project.up())), ["secrets/argocd/edge"]);
    let after = hub.get("secrets/argocd/edge");
    assert_eq!(
        (cluster_secrets(&hub), &after["metadata"]["uid"]),
        (vec!["edge".into(), "green".into()], &before["metadata"]["uid"])
    );
    as_argocd(&after).create("namespaces", json!({"metadata": {"name": "by-argocd"}}));
    second.get("namespaces/by-argocd");
}

#[test]
fn spokes_register_themselves_and_duplicates_are_replaced_only_when_asked() {
    let hub = Cluster::start();
    mini(&hub).up();
    let spoke = |heading: &str, name: &str| {
        let cluster = format!(
            "{{server: 'https://{name}.invalid/', ca: {}, token: token-of-{name}}}",
            base64(&hub.identity.ca)
        );
        Project::on(
            &hub,
            &format!("{heading}argocd: {{install: false}}\nclusters: {{{name}: {cluster}}}\n"),
        )
    };
    hub.audit.assert_no_writes(|| {
        spoke("", "a")
            .run("down --yes")
            .exits(1)
            .says("give this config its own `name`");
        drop(
            spoke("", "a")
                .run("up --allow-destroy")
                .exits(1)
                .says("give this config its own `name`"),
        )
    });
    assert_eq!(
        hub.audit.changed_during(|| drop(spoke("name: a\n", "a").up())),
        ["secrets/argocd/a"]
    );
    assert_eq!(decoded(&hub.get("secrets/argocd/a"), "server"), "https://a.invalid");

    let by_hand = |secret: &str, name: &str, server: &str| {
        let metadata = json!({"name": secret, "labels": {"argocd.argoproj.io/secret-type": "cluster"}});
        hub.create(
            "secrets/argocd",
            json!({"metadata": metadata, "stringData": {"name": name, "server": server}}),
        );
    };
    by_hand("cluster-b-123", "b", "https://old-b.invalid");
    by_hand("cluster-other-456", "other", "https://b.invalid/");
    let b = spoke("name: b\n", "b");
    hub.audit.assert_no_writes(|| {
        drop(
            b.run("up")
                .exits(1)
                .says("Secret argocd/cluster-b-123 already registers the cluster with the name b"),
        )
    });
    let writes = hub.audit.writes_during(|| drop(b.run("up --adopt").exits(0)));
    assert_order(
        &writes,
        &["patch secrets/argocd/b", "delete secrets/argocd/cluster-b-123"],
    );
    assert_eq!(cluster_secrets(&hub), ["a", "b", "green"]);
}

#[test]
fn a_rename_or_a_lost_label_needs_consent_and_names_the_application_sets() {
    let (hub, git) = (Cluster::with_argocd(), GitServer::start());
    let project = mini(&hub);
    project
        .write("root.yaml", keda_set(&git).to_string())
        .edit(
            "argoboot.yaml",
            "name: green",
            "name: green\n  addons: {enable_keda: true, unused: true}",
        )
        .up();
    project.edit("argoboot.yaml", ", unused: true", "").up();

    let stopped = |message: &str| {
        project.run("plan").exits(0).says(message);
        assert!(
            hub.audit
                .changed_during(|| drop(project.run("up").exits(1).says(message).says("--allow-destroy")))
                .is_empty()
        );
    };
    project.edit("argoboot.yaml", "enable_keda: true", "enable_keda: false");
    stopped("these ApplicationSets may delete their Applications for it: keda (keda-green)");
    project
        .edit("argoboot.yaml", "enable_keda: false", "enable_keda: true")
        .edit("argoboot.yaml", "name: green", "name: blue");
    let mismatch = "bootstrapped with the name `green`, and the config says `blue`";
    let danger =
        "the cluster green is removed or renamed, so these ApplicationSets may delete their Applications for it: keda";
    project.run("plan").exits(0).says(mismatch).says(danger);
    hub.audit.assert_only_dry_runs(|| {
        project
            .run("up --allow-destroy")
            .exits(1)
            .says(mismatch)
            .says("--rename");
        project.run("up --rename").exits(1).says(danger).says("--allow-destroy");
    });
    project
        .run("down --yes")
        .exits(1)
        .says("bootstrapped with the name `green`");
    project.run("up --rename --allow-destroy").exits(0);
    assert_eq!(cluster_secrets(&hub), ["blue"]);
}

#[test]
fn all_environments_run_at_once_and_one_failure_stops_no_other() {
    let (dev, prod) = (Cluster::start(), Cluster::start());
    let project = mini(&dev);
    project.append("argoboot.yaml", "environments:\n  dev: {cluster: {context: dev}}\n  prod: {cluster: {context: prod}}\n  vague: {}\n  lost: {cluster: {context: lost}}\n");
    project.aim_at_all(&[("dev", &dev), ("prod", &prod)]);
    dev.behave(|behaviour| behaviour.holds_signing_key = true);
    let running = project.spawn("up --all-envs");
    crate::testbed::eventually("prod, while dev waits", || prod.find("applications/argocd/root"));
    dev.behave(|behaviour| behaviour.holds_signing_key = false);
    running
        .finish()
        .exits(1)
        .says("dev    ready")
        .says("prod   ready")
        .says("vague names no cluster of its own")
        .says("[lost] there is no context");
    assert_eq!(
        prod.get("secrets/argocd/green")["metadata"]["labels"]["environment"],
        "prod"
    );

    project.edit("argoboot.yaml", "  vague: {}\n  lost: {cluster: {context: lost}}\n", "");
    assert_eq!(
        project.run("status --all-envs -o json").exits(0).json()["environments"]["prod"]["status"],
        "ready"
    );
    project.run("plan --all-envs --detailed-exitcode").exits(0);
    project
        .run("render --all-envs --only clusters")
        .exits(0)
        .says("environment: prod")
        .says("environment: dev");
    prod.audit.assert_no_writes(|| {
        drop(
            project
                .run("up -e dev --context prod")
                .exits(1)
                .says("bootstrapped with the environment `prod`"),
        )
    });
}

#[test]
fn a_large_hub_fits_and_a_larger_one_is_refused() {
    let hub = Cluster::start();
    let project = Project::on(&hub, "");
    let with = |count: usize| {
        let clusters: String = (0..count)
            .map(|n| format!("  c{n}: {{server: 'https://c{n}.invalid', token: token-{n}}}\n"))
            .collect();
        project.write("argoboot.yaml", format!("{}clusters:\n{clusters}", crate::NO_ARGOCD))
    };
    hub.audit
        .assert_no_writes(|| drop(with(5001).run("up").exits(1).says("past the limit of 5000")));
    with(200).up();
    hub.delete("secrets/argocd/c77");
    assert_eq!(hub.audit.changed_during(|| drop(project.up())), ["secrets/argocd/c77"]);
    let before = hub.audit.requests().len();
    project.up();
    assert!(hub.audit.requests().len() - before < 10);
}
