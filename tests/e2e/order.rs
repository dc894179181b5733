//! Order across charts and manifests, hooks, and webhooks that aren't up yet.

use serde_json::{Value, json};

use crate::testbed::server::{Reply, Server};
use crate::testbed::tls::Identity;
use crate::testbed::{Cluster, Project, base64, eventually, free_port};
use crate::{NO_ARGOCD, assert_order, config_map, hook_job, mini, stored_state, widget_crd};

const WIDGET: &str = "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, size: 1}\n";

#[test]
fn an_object_follows_its_namespace_and_crd_from_any_chart() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{a: {{chart: ./a}}, z: {{chart: ./z}}}}\nmanifests: [m.yaml]"),
    );
    project.chart("a", "1.0.0", &format!("{{{{ if .Capabilities.APIVersions.Has \"example.com/v1/Widget\" }}}}\n{WIDGET}{{{{ else }}}}{{{{ fail \"no Widgets\" }}}}{{{{ end }}}}"));
    // This chart installs its CRD only where it is absent, which it no longer is once the run is over.
    project.chart(
        "z",
        "1.0.0",
        &format!(
            "{{{{ if not (.Capabilities.APIVersions.Has \"example.com/v1\") }}}}\n{}{{{{ end }}}}",
            widget_crd("size: {type: integer}")
        ),
    );
    project.write(
        "m.yaml",
        config_map("early, namespace: made", "{}") + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: made}}\n",
    );
    // A group whose server is gone, as metrics.k8s.io is before there are nodes.
    let broken = json!({"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"}});
    cluster.create(
        "apiservices",
        json!({"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": broken}),
    );

    cluster.audit.assert_only_dry_runs(|| {
        drop(
            project
                .run("plan")
                .exits(0)
                .says("can't be validated until their CRDs are applied: Widget a/w"),
        )
    });
    let writes = cluster.audit.writes_during(|| drop(project.up()));
    assert_order(
        &writes,
        &["customresourcedefinitions/widgets.example.com", "widgets/a/w"],
    );
    assert_order(&writes, &["namespaces/made", "configmaps/made/early"]);
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn needs_orders_charts_and_the_rest_run_at_once() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!(
            "{NO_ARGOCD}charts: {{first: {{chart: ./slow}}, second: {{chart: ./quick, needs: [first]}}, free: {{chart: ./quick}}}}"
        ),
    );
    project
        .chart("slow", "1.0.0", &hook_job("slow", "helm.sh/hook: post-install"))
        .chart("quick", "1.0.0", &config_map("quick", "{}"));
    cluster.behave(|behaviour| behaviour.held_pods = vec!["slow"]);
    let mut running = project.spawn("up");
    running.wait_to_say("Job first/slow");
    eventually("the independent chart", || cluster.find("configmaps/free/quick"));
    assert!(cluster.find("configmaps/second/quick").is_none());
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    running.finish().exits(0);
    cluster.get("configmaps/second/quick");
}

#[test]
fn hooks_keep_their_events_weights_and_delete_policies() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, values: [{{v: 1}}]}}}}"),
    );
    let template = [
        hook_job(
            "a-heavy",
            "helm.sh/hook: pre-install, helm.sh/hook-weight: '10', helm.sh/hook-delete-policy: hook-succeeded",
        ),
        hook_job("z-light", "helm.sh/hook: pre-install, helm.sh/hook-weight: '-1'"),
        hook_job("vanishing", "helm.sh/hook: 'post-install, post-upgrade'")
            .replace("backoffLimit: 0", "ttlSecondsAfterFinished: 0"),
        hook_job("upgrade", "helm.sh/hook: pre-upgrade"),
        hook_job("unknown", "helm.sh/hook: 'pre-install,crd-install'"),
        config_map(
            "main",
            "{v: '{{ .Values.v }} {{ .Release.IsUpgrade }} {{ .Release.Revision }}'}",
        ),
    ];
    project.chart("c", "1.0.0", &template.concat());
    let writes = cluster.audit.writes_during(|| drop(project.up()));
    assert_order(
        &writes,
        &[
            "patch jobs/c/z-light",
            "patch jobs/c/a-heavy",
            "delete jobs/c/a-heavy",
            "configmaps/c/main",
            "patch jobs/c/vanishing",
        ],
    );
    assert!(
        !writes
            .iter()
            .any(|write| write.object.ends_with("/upgrade") || write.object.ends_with("/unknown"))
    );
    assert_eq!(cluster.get("configmaps/c/main")["data"]["v"], "1 false 1");
    cluster.delete("jobs/c/z-light");
    cluster.audit.assert_no_writes(|| drop(project.up()));

    // A failed hook leaves its Job, and the next run makes it anew.
    project.edit("argoboot.yaml", "v: 1", "v: 2");
    cluster.behave(|behaviour| behaviour.pod_status = Some(("upgrade", json!({"phase": "Failed"}))));
    project
        .run("up")
        .exits(1)
        .says("the pre-upgrade hook Job c/upgrade stopped the run");
    project.run("status").exits(2).says("interrupted");
    cluster.behave(|behaviour| behaviour.pod_status = None);
    let writes = cluster.audit.writes_during(|| drop(project.up()));
    assert_order(
        &writes,
        &[
            "delete jobs/c/upgrade",
            "patch jobs/c/upgrade",
            "configmaps/c/main",
            "patch jobs/c/vanishing",
        ],
    );
    assert_eq!(cluster.get("configmaps/c/main")["data"]["v"], "2 true 2");
}

fn webhook(port: u16, identity: &Identity, allows: bool) -> Server {
    Server::http_on(port, Some(identity), move |request| {
        let mut review = request.json();
        review["response"] =
            json!({"uid": review["request"]["uid"], "allowed": allows, "status": {"message": "not on Fridays"}});
        Some(Reply::json(&review))
    })
}

fn guard_services(cluster: &Cluster, port: u16, ca: &str) {
    let hook = json!({
        "name": "services.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": base64(ca)},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["services"]}],
    });
    let body: Value = json!({"metadata": {"name": "guard"}, "webhooks": [hook]});
    drop(
        cluster
            .try_create("validatingwebhookconfigurations", "someone", &body)
            .or_else(|_| cluster.try_patch("validatingwebhookconfigurations/guard", "someone", &body))
            .unwrap(),
    );
}

#[test]
fn a_webhook_that_is_not_up_is_waited_for_and_a_denial_is_not() {
    let (cluster, identity, port) = (Cluster::start(), Identity::new("webhook"), free_port());
    guard_services(&cluster, port, &Identity::new("wrong").ca);
    let project = mini(&cluster);
    let mut running = project.spawn("up");
    running.wait_to_say("the webhook services.example.com isn't answering");
    let server = webhook(port, &identity, true);
    running.wait_to_say("unknown authority");
    guard_services(&cluster, port, &identity.ca);
    running.finish().exits(0);

    drop(server);
    let _server = webhook(port, &identity, false);
    cluster.delete("services/argocd/argocd-server");
    let writes = cluster
        .audit
        .writes_during(|| drop(project.run("up").exits(1).says("not on Fridays")));
    assert!(
        writes
            .iter()
            .filter(|write| write.object.starts_with("services/") && !write.is_dry_run)
            .count()
            <= 1
    );
}

#[test]
fn crds_are_upgraded_and_never_pruned_however_large() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}"));
    let padding: String = (0..3000)
        .map(|n| format!(", p{n}: {{type: string, description: {}}}", "x".repeat(300)))
        .collect();
    project.chart("c", "1.0.0", WIDGET).write(
        "c/crds/w.yaml",
        widget_crd(&format!("size: {{type: integer}}{padding}")),
    );
    for other in ["gadget", "gizmo"] {
        project.write(
            &format!("c/crds/{other}.yaml"),
            widget_crd(&padding[2..])
                .replace("widget", other)
                .replace("Widget", &format!("G{}", &other[1..])),
        );
    }
    project.up();
    assert!(stored_state(&cluster, "test").len() < 5_000);

    project.write(
        "c/crds/w.yaml",
        widget_crd(&format!(
            "size: {{type: integer}}, colour: {{type: string}}{}",
            padding.replace('x', "z")
        )),
    );
    project.chart("c", "2.0.0", &WIDGET.replace("size: 1", "size: 1, colour: red"));
    assert!(project.run("plan").exits(0).says("field(s) of its schema").stdout.len() < 1_000);
    project.up();
    assert_eq!(cluster.get("widgets/c/w")["colour"], "red");

    project
        .edit("c/crds/w.yaml", "name: v1", "name: v2")
        .edit("c/templates/all.yaml", "/v1", "/v2");
    assert!(
        cluster
            .audit
            .changed_during(|| drop(project.run("up --allow-destroy").exits(1).says("storedVersions")))
            .is_empty()
    );
    std::fs::remove_dir_all(project.path("c/crds")).unwrap();
    project
        .edit("c/templates/all.yaml", "/v2", "/v1")
        .up()
        .says("kept      CustomResourceDefinition widgets.example.com");
    assert_eq!(cluster.get("widgets/c/w")["size"], 1);
}

#[test]
fn an_unchanged_workload_that_a_hook_breaks_is_not_ready() {
    for event in ["pre-upgrade", "post-upgrade"] {
        let cluster = Cluster::start();
        let project = Project::on(&cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}"));
        let web = crate::convergence::deployment("", "", "");
        project.chart("c", "1.0.0", &web).up();
        project.chart(
            "c",
            "1.1.0",
            &(web + &hook_job("migrate", &format!("helm.sh/hook: {event}"))),
        );
        cluster.behave(|behaviour| behaviour.held_pods = vec!["migrate", "web"]);
        let running = project.spawn("up --timeout 6s");
        eventually("the hook", || cluster.find("jobs/c/migrate"));
        let restart = json!({"spec": {"template": {"metadata": {"annotations": {"by": "the hook"}}}}});
        cluster.patch("deployments/c/web", "hook", restart);
        cluster.behave(|behaviour| behaviour.held_pods = vec!["web"]);
        running.finish().exits(2).says("Deployment c/web");
    }
}
