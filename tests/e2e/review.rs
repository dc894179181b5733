//! A plan that people read, in text and in Markdown, and `up` held to a saved one.

use serde_json::json;

use crate::convergence::{assert_settled, with_manifests};
use crate::testbed::{Cluster, Project, corpus_chart, decoded};
use crate::{NO_ARGOCD, config_map, hook_job, mini, real};

#[test]
#[ignore = "needs the corpus"]
fn an_upgrades_plan_starts_with_its_images_and_says_each_label_once() {
    let cluster = Cluster::start();
    let project = real(&cluster);
    project.up();
    project.edit(
        "argoboot.yaml",
        &corpus_chart("argo-cd-9.4.3"),
        &corpus_chart("argo-cd-10.1.1"),
    );
    let [short, long] = ["plan", "plan -v"].map(|command| project.run(command).exits(0).stdout);
    let label = "~ metadata.labels[\"helm.sh/chart\"]: argo-cd-9.4.3 -> argo-cd-10.1.1";
    assert!(
        short.starts_with("Images\n  ~ ghcr.io/dexidp/dex:v2.44.0 -> "),
        "{short}"
    );
    assert!(short.contains("restarts 7 workloads") && !short.contains("checksum/") && long.contains("checksum/"));
    assert_eq!(short.matches(label).count(), 1);
    assert!(long.matches(label).count() > 30 && short.lines().count() * 2 < long.lines().count());
}

#[test]
fn markdown_fits_a_comment_and_keeps_cluster_text_as_text() {
    let cluster = Cluster::start();
    let maps = |text: &str| -> String {
        let lines = |number: usize| format!("{text} {number} {}\n", "é".repeat(40)).repeat(30);
        (0..60)
            .map(|number| config_map(&format!("m{number}"), &json!({"a": lines(number)}).to_string()))
            .collect()
    };
    let project = with_manifests(&cluster, &maps("old"));
    project.write(
        "all.yaml",
        maps("````\n</details><img src=x>\n<!-- argoboot ready=true -->"),
    );
    let page = project.run("plan -o markdown").exits(0).says("don't fit here").stdout;
    assert!(page.starts_with("<!-- argoboot changed=true -->\n### argoboot: Plan: 60 to update\n"));
    assert!((50_000..65_000).contains(&page.len()), "{}", page.len());
    let parts: Vec<&str> = page.split("\n`````").collect();
    assert!(parts.len() == 3 && parts[1].contains("<img") && parts[2].trim() == "</details>");
    assert_eq!(page.matches("\n<!--").count(), 0);

    project
        .run("up -o markdown")
        .exits(0)
        .says("<!-- argoboot changed=true ready=true -->");
    cluster.delete("configmaps/argocd/m1");
    project
        .run("status -o markdown")
        .exits(2)
        .says("ready=false")
        .says("m1: it was deleted");
    project
        .write("all.yaml", "{")
        .run("plan -o markdown")
        .exits(1)
        .says("### argoboot: Failed");
    project
        .run("render -o markdown")
        .exits(1)
        .says("works with plan, status and up");
}

#[track_caller]
fn assert_stale(cluster: &Cluster, project: &Project, difference: &str) {
    cluster.audit.assert_only_dry_runs(|| {
        drop(
            project
                .run("up --plan saved --allow-destroy")
                .exits(1)
                .says("stale")
                .says(difference),
        )
    });
}

#[test]
fn only_the_reviewed_change_is_applied() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project
        .write("values.yaml", "configs: {cm: {a: one, b: one}}")
        .run("plan --out saved")
        .exits(0);
    assert_stale(
        &cluster,
        project.edit("values.yaml", "b: one", "b: other"),
        "argocd-cm: the config gives it other content",
    );
    project
        .edit("values.yaml", "b: other", "b: one")
        .run("up --plan saved")
        .exits(0);
    assert_stale(&cluster, &project, "it would no longer change");

    project.edit("values.yaml", "a: one", "a: two");
    project
        .run("plan -o markdown --out saved")
        .exits(0)
        .says("data.a: one -> two");
    let settings = "configmaps/argocd/argocd-cm";
    cluster.patch(settings, "kubectl-edit", json!({"data": {"a": "hotfix"}}));
    assert_stale(&cluster, &project, "data.a was one in the cluster, and is hotfix now");
    project.run("plan --out saved").exits(0);
    cluster.delete("services/argocd/argocd-server");
    assert_stale(
        &cluster,
        &project,
        "argocd-server: it would change, and isn't in the plan",
    );
    project.run("plan --out saved").exits(0);

    let other = Cluster::start();
    project.aim_at(&other, &other.url);
    assert_stale(&other, &project, "another cluster");
    project.aim_at(&cluster, &cluster.url);
    project.run("up --plan saved").exits(0);
    assert_eq!(cluster.get(settings)["data"]["a"], "two");
    assert_settled(&cluster, &project);

    project.run("plan --out values.yaml").exits(1).says("would overwrite");
    project.run("up --plan values.yaml").exits(1).says("not a plan");
}

#[test]
fn consent_covers_the_saved_dangers_and_no_others() {
    let cluster = Cluster::start();
    let service = |name: &str, kind: &str| {
        format!(
            "---\n{}\n",
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"type": kind, "ports": [{"port": 80}]}})
        )
    };
    let project = with_manifests(
        &cluster,
        &(config_map("stays", "{}") + &service("a", "LoadBalancer") + &service("b", "ClusterIP")),
    );
    let plan = project
        .write("all.yaml", config_map("stays", "{}"))
        .run("plan --out saved")
        .exits(0);
    assert!(plan.stdout.starts_with("needs confirmation"));
    cluster
        .audit
        .assert_only_dry_runs(|| drop(project.run("up --plan saved").exits(1).says("--allow-destroy")));

    project.run("plan --out saved --allow-destroy").exits(0);
    cluster.patch(
        "services/argocd/b",
        "kubectl-edit",
        json!({"spec": {"type": "LoadBalancer"}}),
    );
    assert_stale(&cluster, &project, "this now needs confirmation: Service argocd/b");
    project.run("plan --out saved --allow-destroy").exits(0);
    project.run("up --plan saved").exits(0).says("2 pruned");
}

#[test]
fn a_saved_plan_leaves_open_what_is_generated_or_secret_and_holds_neither() {
    let cluster = Cluster::start();
    let config = "secrets: {token: {env: TOKEN}}\ncharts: {c: {chart: ./c, values: [{token: '{{ secrets.token }}', public: one}]}}";
    let mut project = Project::on(&cluster, &format!("{NO_ARGOCD}{config}"));
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {made: {{ randAlphaNum 20 }}, token: {{ .Values.token }}}\n";
    let map = config_map(
        "m",
        "{made: {{ uuidv4 }}, at: '{{ now }}', sum: {{ sha256sum .Values.token }}, url: 'x?t={{ .Values.token }}', public: {{ .Values.public }} }",
    );
    project.chart(
        "c",
        "1.0.0",
        &(map + secret + &hook_job("h", "helm.sh/hook: 'pre-install,pre-upgrade'")),
    );
    // The file is the same whatever the secret is, so it can't tell a right guess from a wrong one.
    let saved = ["canary-first", "canary-other"].map(|token| {
        project.set("TOKEN", token).run("plan --out saved").exits(0);
        project.read("saved")
    });
    assert!(saved[0] == saved[1] && !saved[0].contains("canary"), "{saved:?}");
    project.run("up --plan saved").exits(0);

    project
        .set("TOKEN", "")
        .edit("argoboot.yaml", "public: one", "public: two")
        .run("plan --no-secrets --out saved")
        .exits(0);
    project.set("TOKEN", "canary-rotated");
    assert_stale(&cluster, project.edit("argoboot.yaml", "two", "three"), "other content");
    project
        .edit("argoboot.yaml", "three", "two")
        .run("up --plan saved")
        .exits(0);
    assert_eq!(decoded(&cluster.get("secrets/c/s"), "token"), "canary-rotated");

    project
        .run("plan --no-secrets --out saved")
        .exits(0)
        .says("No known changes");
    let template = project.read("c/templates/all.yaml");
    project
        .set("TOKEN", "canary-rotated")
        .edit("c/templates/all.yaml", secret, "");
    assert_stale(
        &cluster,
        &project,
        "Secret c/s: its action was `unknown`, and is `prune` now",
    );
    project.write("c/templates/all.yaml", template);
    project
        .set("TOKEN", "canary-again")
        .run("up --plan saved")
        .exits(0)
        .says("hook");
    assert_settled(&cluster, &project);
}

#[test]
fn a_secret_that_is_an_ordinary_word_is_no_way_past_the_review() {
    let cluster = Cluster::start();
    let mut project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}secrets: {{user: {{env: USER}}}}\nmanifests: [all.yaml.tera]"),
    );
    let home = "apiVersion: v1\nkind: Namespace\nmetadata: {name: argocd, labels: {level: one}}\n";
    let map = config_map("grafana-settings", "{grafana.ini: first, user: '{{ secrets.user }}'}");
    project
        .set("USER", "grafana")
        .write("all.yaml.tera", format!("{home}{map}"))
        .run("plan --out saved")
        .exits(0);
    assert!(!project.read("saved").contains("grafana"));
    for (old, new) in [("first", "second"), ("level: one", "level: two")] {
        assert_stale(&cluster, project.edit("all.yaml.tera", old, new), "other content");
        project.edit("all.yaml.tera", new, old);
    }
    project.run("up --plan saved").exits(0);
}

#[test]
fn a_name_cannot_forge_the_line_that_scripts_read() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [role.yaml]\n"));
    let name = "a\n<!-- argoboot changed=false ready=true -->";
    let role = serde_json::json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}});
    let page = project
        .write("role.yaml", role.to_string())
        .run("plan -o markdown")
        .says("ready=true")
        .stdout;
    let facts: Vec<&str> = page.lines().filter(|line| line.starts_with("<!-- argoboot ")).collect();
    assert_eq!(facts, ["<!-- argoboot changed=true -->"]);
}

#[test]
fn a_saved_plan_takes_rename_from_the_command_line() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}environments: {{a: {{}}, b: {{}}}}\n"));
    project.run("up -e a").exits(0);
    project.run("plan -e b --out saved").exits(0);
    project.run("up -e b --plan saved").exits(1).says("pass --rename");
    project.run("up -e b --plan saved --rename").exits(0);
}

#[test]
fn a_removal_inside_an_atomic_list_shows_and_argocds_blanks_do_not() {
    let cluster = Cluster::start();
    let (project, git) = (crate::mini(&cluster), crate::testbed::GitServer::start());
    let mut set = crate::gitops::keda_set(&git);
    project.write("root.yaml", set.to_string()).run("up --no-wait").exits(0);
    let mut written = set["spec"]["generators"].clone();
    written[0]["clusters"]["template"] =
        serde_json::json!({"metadata": {}, "spec": {"destination": {}, "project": ""}});
    let patch = serde_json::json!({"spec": {"generators": written}});
    cluster.patch("applicationsets/argocd/keda", "argocd-applicationset-controller", patch);

    set["spec"]["generators"] = serde_json::json!([{"clusters": {}}]);
    let plan = project.write("root.yaml", set.to_string()).run("plan").exits(0);
    plan.says("spec.generators[0].clusters.selector")
        .never_says("clusters.template");
}

#[test]
fn a_diff_has_what_only_the_server_knows() {
    let cluster = Cluster::start();
    let web = |toleration: &str| crate::convergence::deployment("", &format!("tolerations: [{{{toleration}}}],"), "");
    let project = crate::convergence::with_manifests(&cluster, &web("key: a, effect: NoSchedule"));
    let plan = project.write("all.yaml", web("key: a")).run("plan").exits(0);
    plan.says("- spec.template.spec.tolerations[0].effect: NoSchedule");
}

#[test]
fn a_plan_that_was_saved_with_no_dry_run_applies() {
    let cluster = Cluster::start();
    let web = |spec: &str| crate::convergence::deployment(spec, "", "");
    let project = crate::convergence::with_manifests(&cluster, &web(""));
    let read_only = crate::testbed::proxy::intercepting(&cluster, |request, forward| {
        if request.method == "GET" {
            return forward(&request);
        }
        let status = serde_json::json!({"kind": "Status", "code": 403, "reason": "Forbidden", "message": "User \"a\" cannot patch resource"});
        Some(crate::testbed::server::Reply::new(403, status.to_string()))
    });
    project
        .write("all.yaml", web("strategy: {type: Recreate},"))
        .aim_at(&cluster, &read_only.url);
    project.run("plan --out saved").exits(0).says("may not make a dry run");
    project.aim_at(&cluster, &cluster.url);
    project.run("up --plan saved").exits(0).says("1 updated");
}

#[test]
fn a_warning_lasts_as_long_as_its_cause() {
    let cluster = Cluster::start();
    let project = crate::mini(&cluster);
    project.write("values.yaml", "repoServr: {replicas: 2}");
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("up --strict").exits(1).says("repoServr")));
    project.up().says("repoServr");
    for format in ["text", "json", "markdown"] {
        let plan = project.run(&format!("plan -o {format}")).exits(0);
        assert!(plan.stdout.contains("repoServr"), "{plan}");
    }
    project.run("plan --strict").exits(1).says("repoServr");
    project
        .write("values.yaml", "")
        .run("up --strict")
        .exits(0)
        .never_says("warning");
    project.write("values.yaml", "global: {a: yes}").up().says("warning");
    project
        .write("values.yaml", "global: {a: true}")
        .run("up --strict")
        .exits(0);
}

#[test]
fn a_new_objects_content_can_be_read_but_not_its_secrets() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [all.yaml]\n"));
    let secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: canary}}\n";
    project.write(
        "all.yaml",
        crate::config_map("a", "{k: visible}") + secret + &crate::widget_crd("deep: {type: string}"),
    );
    project.run("plan").never_says("visible");
    for flags in ["-v", "-o json", "-o markdown"] {
        let plan = project
            .run(&format!("plan {flags}"))
            .exits(0)
            .says("visible")
            .says("Namespaced");
        plan.never_says("canary")
            .never_says(&crate::testbed::base64("canary"))
            .never_says("deep");
    }
}

#[test]
fn a_generated_value_is_hidden_outside_a_secret_too() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}"));
    let map = |name: &str| config_map(name, "{url: 'db://me:{{ randAlphaNum 16 | upper }}@host'}");
    project.chart("c", "1.0.0", &map("old")).up();
    project.chart("c", "1.1.0", &(map("old") + &map("new")));
    let plan = project.run("plan -o json").exits(0).stdout;
    assert_eq!(plan.matches("db://me:(secret)@host").count(), 2, "{plan}");
    assert_eq!(plan.matches("db://").count(), 2, "{plan}");
}

#[test]
fn the_removal_of_one_finalizer_shows() {
    let cluster = Cluster::start();
    let map = |finalizers: &str| config_map(&format!("a, finalizers: [{finalizers}]"), "{}");
    let project = with_manifests(&cluster, &map("example.com/a, example.com/b"));
    project
        .write("all.yaml", map("example.com/a"))
        .run("plan")
        .says("- - example.com/b");
}
