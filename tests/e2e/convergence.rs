//! After `up`, what the config dropped is gone from the live object, and what it gave up keeps its value.

use serde_json::{Value, json};

use crate::gitops::{application, await_status, documents};
use crate::testbed::server::Reply;
use crate::testbed::{Cluster, Project, Tenant, decoded, eventually, proxy};
use crate::{NO_ARGOCD, config_map};

const WEB: &str = "deployments/argocd/web";

/// `spec` and `container` are the insides of YAML maps, each ending in a comma if it has anything.
pub fn deployment(spec: &str, pod: &str, container: &str) -> String {
    format!(
        "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec: {{{spec} selector: {{matchLabels: {{app: web}}}}, \
        template: {{metadata: {{labels: {{app: web}}}}, spec: {{{pod} containers: [{{{container} name: main, image: registry.invalid/web}}]}}}}}}\n"
    )
}

pub fn with_manifests(cluster: &Cluster, manifests: &str) -> Project {
    let project = Project::on(cluster, &format!("{NO_ARGOCD}manifests: [all.yaml]\n"));
    project.write("all.yaml", manifests).up();
    project
}

#[track_caller]
pub fn assert_settled(cluster: &Cluster, project: &Project) {
    cluster.audit.assert_no_writes(|| drop(project.up()));
    project.run("status").exits(0);
}

/// As Velero does it: a new object, with every field under its name.
pub fn restore_from_backup(cluster: &Cluster, name: &str) {
    let mut object = cluster.get(name);
    let kept = ["name", "namespace", "labels", "annotations"];
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| kept.contains(&key.as_str()));
    cluster.delete(name);
    let (list, _) = name.rsplit_once('/').unwrap();
    cluster.try_create(list, "velero-server", &object).unwrap();
}

#[test]
fn a_dropped_service_account_goes_with_its_twin_field_in_one_rollout() {
    let cluster = Cluster::start();
    let account = "---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: web}\n";
    let project = with_manifests(&cluster, &(deployment("", "serviceAccountName: web,", "") + account));
    project.write("all.yaml", deployment("", "", "args: [new],"));
    project.run("plan").exits(0).says("serviceAccountName");
    project.up();
    let pod = &cluster.get(WEB)["spec"]["template"]["spec"];
    assert_eq!([&pod["serviceAccountName"], &pod["serviceAccount"]], [&Value::Null; 2]);
    assert_eq!(cluster.list("replicasets/argocd", "").len(), 2);
    assert_settled(&cluster, &project);
}

#[test]
fn a_root_app_goes_from_sources_to_source_though_argocd_holds_the_list() {
    let tenant = Tenant::new();
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &tenant;
    git.commit(&[
        ("old/map.yaml", &config_map("old", "{}")),
        ("new/map.yaml", &config_map("new", "{}")),
    ]);
    let mut single = application(name, git, "new", name);
    single["spec"]["syncPolicy"]["automated"]["prune"] = true.into();
    let mut several = single.clone();
    several["spec"].as_object_mut().unwrap().remove("source");
    several["spec"]["sources"] = json!([{"repoURL": git.url, "path": "old", "directory": {"recurse": false}}]);
    project.write("root.yaml", documents(&[&several])).up();
    let live = format!("applications/argocd/{name}");
    eventually("Argo CD to rewrite the list", || {
        cluster.get(&live)["spec"]["sources"][0]["directory"]["recurse"]
            .is_null()
            .then_some(())
    });

    project.write("root.yaml", documents(&[&single]));
    project.run("plan").exits(0).says("spec.sources");
    project.up();
    assert_eq!(cluster.get(&live)["spec"]["sources"], Value::Null);
    await_status(cluster, name, "/sync/status", "Synced");
    cluster.get(&format!("configmaps/{name}/new"));
}

#[test]
fn what_is_dropped_after_a_restore_goes_and_what_others_set_stays() {
    let cluster = Cluster::start();
    let map = "configmaps/argocd/settings";
    let probe = "livenessProbe: {httpGet: {port: 80}},";
    let before = deployment(
        "",
        "",
        &format!("{probe} env: [{{name: A, value: a}}, {{name: B, value: b}}],"),
    ) + &config_map("settings", "{a: a, b: b}");
    let after = deployment("", "", "env: [{name: A, value: a}],") + &config_map("settings", "{a: a}");
    let project = with_manifests(&cluster, &before);
    cluster.patch(map, "operator", json!({"data": {"theirs": "x"}}));

    for repairs_first in [false, true] {
        project.write("all.yaml", &before).up();
        for name in [WEB, map, "secrets/argocd/argoboot-test"] {
            restore_from_backup(&cluster, name);
        }
        if repairs_first {
            project.up();
        }
        project.write("all.yaml", &after);
        project
            .run("plan")
            .exits(0)
            .says("data.b")
            .says("env[B]")
            .says("livenessProbe");
        project.up();
        assert_eq!(cluster.get(map)["data"], json!({"a": "a", "theirs": "x"}));
        let container = &cluster.get(WEB)["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["env"], json!([{"name": "A", "value": "a"}]));
        assert_eq!(container["livenessProbe"], Value::Null);
        assert_settled(&cluster, &project);
    }
}

#[test]
fn the_admins_password_outlives_its_setting_after_a_restore() {
    let cluster = Cluster::start();
    let (project, secret) = (crate::mini(&cluster), "secrets/argocd/argocd-secret");
    let setting = "  admin_password: correct-horse\n";
    project.edit("argoboot.yaml", "apps: [root.yaml]\n", setting).up();
    let before = cluster.get(secret)["data"].clone();
    restore_from_backup(&cluster, secret);
    project.edit("argoboot.yaml", setting, "").up();
    assert_eq!(cluster.get(secret)["data"], before);
}

#[test]
fn a_field_that_becomes_ignored_keeps_its_value() {
    let cluster = Cluster::start();
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: first-one}\n";
    let pod = "tolerations: [{key: a, value: one}],";
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts:\n  web:\n    chart: ./web\n    namespace: argocd\n"),
    );
    project
        .chart("web", "1.0.0", &(deployment("replicas: 4,", pod, "") + secret))
        .up();
    let ignore = "[spec.replicas, data.password, 'spec.template.spec.tolerations[*].value', spec.selector]";
    project.append("argoboot.yaml", &format!("    ignore: [{{fields: {ignore}}}]\n"));
    project
        .run("plan")
        .exits(0)
        .never_says("replicas")
        .never_says("recreate");

    // The second time round, the chart sets other values, and the object is written again.
    for _ in 0..2 {
        project.up();
        let live = cluster.get(WEB);
        assert_eq!(live["spec"]["replicas"], 4);
        assert_eq!(live["spec"]["template"]["spec"]["tolerations"][0]["value"], "one");
        assert_eq!(decoded(&cluster.get("secrets/argocd/login"), "password"), "first-one");
        assert_settled(&cluster, &project);
        let changed = deployment("replicas: 2,", &pod.replace("one", "two"), "args: [new],");
        project.chart("web", "1.0.1", &(changed + &secret.replace("first", "second")));
    }
}

#[test]
fn a_default_that_conflicts_with_an_update_goes_in_place() {
    let cluster = Cluster::start();
    let set = |strategy: &str| deployment(strategy, "", "").replace("Deployment", "StatefulSet");
    let variable = |source: &str| format!("env: [{{name: A, {source}}}],");
    let project = with_manifests(
        &cluster,
        &(deployment("", "volumes: [{name: a}],", &variable("value: a")) + &set("")),
    );
    let containers = json!([{"name": "main", "image": "registry.invalid/web", "env": [{"name": "A", "value": "b"}]}]);
    cluster.patch(
        WEB,
        "kubectl-set",
        json!({"spec": {"template": {"spec": {"containers": containers}}}}),
    );
    let uid = cluster.get(WEB)["metadata"]["uid"].clone();

    let changed = deployment(
        "strategy: {type: Recreate},",
        "volumes: [{name: a, configMap: {name: a}}],",
        &variable("valueFrom: {fieldRef: {fieldPath: metadata.name}}"),
    ) + &set("updateStrategy: {type: OnDelete},");
    project.write("all.yaml", &changed);
    project
        .run("plan")
        .exits(0)
        .says("spec.strategy.rollingUpdate")
        .says("emptyDir")
        .never_says("needs confirmation");
    project.up();
    let live = cluster.get(WEB);
    assert_eq!(live["metadata"]["uid"], uid);
    assert_eq!(live["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(
        cluster.get("statefulsets/argocd/web")["spec"]["updateStrategy"],
        json!({"type": "OnDelete"})
    );
    assert_settled(&cluster, &project);

    project.write(
        "all.yaml",
        changed.replace("type: Recreate", "type: Recreate, rollingUpdate: {maxSurge: 1}"),
    );
    cluster
        .audit
        .assert_only_dry_runs(|| drop(project.run("up").exits(1).says("the API server rejects")));
}

#[test]
fn dropped_replicas_stay_if_there_is_an_autoscaler() {
    let cluster = Cluster::start();
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"maxReplicas": 9, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}},
    });
    let (fixed, open) = (deployment("replicas: 3,", "", ""), deployment("", "", ""));
    let project = with_manifests(&cluster, &fixed);
    let replicas_after = |manifests: &str| {
        project.write("all.yaml", &fixed).up();
        project.write("all.yaml", manifests).up();
        assert_settled(&cluster, &project);
        cluster.get(WEB)["spec"]["replicas"].clone()
    };
    assert_eq!(replicas_after(&(open.clone() + &documents(&[&autoscaler]))), 3);
    assert_eq!(replicas_after(&open), 1);
    cluster.create("horizontalpodautoscalers/argocd", autoscaler);
    assert_eq!(replicas_after(&open), 3);
}

#[test]
fn a_service_takes_the_node_port_of_one_that_goes_or_gives_it_up() {
    let cluster = Cluster::start();
    let service = |name: &str, node_port: u16| {
        let spec = format!("{{type: NodePort, ports: [{{port: 80, nodePort: {node_port}}}]}}");
        format!("---\napiVersion: v1\nkind: Service\nmetadata: {{name: {name}}}\nspec: {spec}\n")
    };
    let port_of = |name: &str| cluster.get(&format!("services/argocd/{name}"))["spec"]["ports"][0]["nodePort"].clone();
    let project = with_manifests(&cluster, &service("old", 30080));

    project.write("all.yaml", service("new", 30080));
    let danger = "Service argocd/old is deleted before Service argocd/new is ready, which takes its node port 30080";
    crate::assert_needs_consent(&cluster.audit, &project, danger);
    project.run("up --allow-destroy").exits(0);
    assert_eq!(
        (port_of("new"), cluster.find("services/argocd/old")),
        (json!(30080), None)
    );

    project
        .write("all.yaml", service("another", 30080) + &service("new", 30081))
        .up();
    assert_eq!([port_of("another"), port_of("new")], [30080, 30081]);
    assert_settled(&cluster, &project);

    // A Service that only stops naming its port keeps it.
    project.write("all.yaml", service("another", 0) + &service("new", 30080));
    cluster
        .audit
        .assert_only_dry_runs(|| drop(project.run("up").exits(1).says("already allocated")));
    project.write("all.yaml", service("another", 30080) + &service("new", 30081));
    project.append("all.yaml", &service("third", 30081));
    cluster
        .audit
        .assert_only_dry_runs(|| drop(project.run("up").exits(1).says("already allocated")));
}

#[test]
fn reverting_a_stateful_sets_bad_image_replaces_the_pod_that_never_started() {
    let cluster = Cluster::start();
    let good = deployment("replicas: 2,", "", "").replace("Deployment", "StatefulSet");
    let bad = good.replace("invalid/web", "invalid/web:missing");
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [all.yaml]\n"));
    let break_pod = |name: &str| {
        project.write("all.yaml", &bad).run("up --no-wait").exits(0);
        eventually("the pod that can't start", || {
            let set = cluster.get("statefulsets/argocd/web");
            let is_counted = set["status"]["updatedReplicas"] == 1 && set["status"]["readyReplicas"] != 2;
            cluster
                .find(name)
                .filter(|pod| is_counted && pod["spec"].to_string().contains(":missing"))
        });
        project.write("all.yaml", &good);
    };

    // Bad from the first install, and then as an update.
    for name in ["web-0", "web-1"] {
        break_pod(&format!("pods/argocd/{name}"));
        project.run("plan").exits(0).says(&format!("Pod argocd/{name}"));
        let changed = cluster.audit.changed_during(|| drop(project.up()));
        assert_eq!(
            changed,
            [format!("pods/argocd/{name}"), "statefulsets/argocd/web".into()]
        );
        assert_settled(&cluster, &project);
    }
}

#[test]
fn a_job_that_expires_stays_done_unless_it_failed() {
    let cluster = Cluster::start();
    let job = |name: &str, command: &str| {
        crate::gitops::job(name, command, "").replace("backoffLimit", "ttlSecondsAfterFinished: 0, backoffLimit")
    };
    let expired = |name: &str| {
        eventually("the Job to expire", || {
            cluster.find(&format!("jobs/argocd/{name}")).is_none().then_some(())
        })
    };
    let waits = "wait: [{kind: Job, name: ours}, {kind: Job, name: theirs}]\n";
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [all.yaml]\n{waits}"));
    let mut running = project.write("all.yaml", job("ours", "true")).spawn("up --timeout 1m");
    running.wait_to_say("Job argocd/theirs");
    project
        .write("theirs.yaml", job("theirs", "true"))
        .tool("kubectl", "-n argocd create -f theirs.yaml");
    running.finish().exits(0);
    expired("ours");
    expired("theirs");
    assert_settled(&cluster, &project);

    project
        .write("all.yaml", job("ours", "false"))
        .run("up")
        .exits(1)
        .says("it failed");
    expired("ours");
    project.run("status").exits(2);
    project.run("plan").exits(0).says("never seen to succeed");
    project.run("up").exits(1).says("it failed");
}

#[test]
fn a_proxy_that_swallows_watch_events_only_slows_a_run() {
    struct Silence;
    impl std::io::Read for Silence {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            std::thread::sleep(std::time::Duration::from_secs(90));
            Ok(0)
        }
    }
    let cluster = Cluster::start();
    let front = proxy::intercepting(&cluster, |request, forward| {
        if !request.path.contains("watch=true") {
            return forward(&request);
        }
        Some(Reply {
            status: 200,
            headers: Vec::new(),
            body: Box::new(Silence),
        })
    });
    let project = Project::new(&format!("{NO_ARGOCD}charts: {{web: {{chart: ./web}}}}\n"));
    let hook = crate::hook_job("first", "helm.sh/hook: pre-install");
    project
        .chart("web", "1.0.0", &(deployment("", "", "") + &hook))
        .aim_at(&cluster, &front.url);
    project.up().says("Ready");
}

#[test]
fn what_only_looks_dropped_is_left_alone() {
    let cluster = Cluster::start();
    let ports = "[{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]";
    let service = format!("---\napiVersion: v1\nkind: Service\nmetadata: {{name: dns}}\nspec: {{ports: {ports}}}\n");
    let project = with_manifests(&cluster, &(config_map("open", "{}") + &service));
    cluster.patch("configmaps/argocd/open", "operator", json!({"data": {"theirs": "x"}}));
    project
        .edit("all.yaml", "data: {}", "")
        .edit("all.yaml", "spec: {", "spec: {selector: {a: b}, ")
        .up();
    assert_eq!(cluster.get("configmaps/argocd/open")["data"], json!({"theirs": "x"}));
    assert_settled(&cluster, &project);
}
