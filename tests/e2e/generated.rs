//! Values that a chart generates hold still, and what controllers fill in is left alone.

use serde_json::json;

use crate::testbed::{Cluster, Project, base64, corpus_chart, decoded};
use crate::{NO_ARGOCD, config_map};

const GENERATING: &str = r#"
{{- $ca := genCA "ca" 365 }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "guarded").data }}
apiVersion: v1
kind: Secret
metadata: {name: guarded}
data:
  password: {{ if $kept }}{{ $kept.password }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}
---
apiVersion: v1
kind: Secret
metadata: {name: generated}
stringData:
  ca: {{ quote $ca.Cert }}
  cert: {{ (genSignedCert "a" nil nil 1 (genCAWithKey "ec" 1 (genPrivateKey "ecdsa"))).Cert | quote }}
  rest: {{ list (randAlphaNum 9) now (htpasswd "u" "p") uuidv4 | toJson | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data:
  ca: {{ quote $ca.Cert }}
  other: {{ quote .Values.other }}
  seen: {{ dig "data" "k" "none" (lookup "v1" "ConfigMap" "default" "foreign") }}
"#;

#[test]
fn generated_values_hold_still_until_the_inputs_change() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, values: [{{other: 1}}]}}}}"),
    );
    project.chart("c", "1.0.0", GENERATING).up();
    let data = |name: &str| cluster.get(&format!("secrets/c/{name}"))["data"].clone();
    let (generated, guarded) = (data("generated"), data("guarded"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    cluster.audit.assert_no_writes(|| drop(project.up()));

    cluster.delete("secrets/c/generated");
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["secrets/c/generated"]
    );
    assert_eq!(data("generated"), generated);

    cluster.create(
        "configmaps/default",
        json!({"metadata": {"name": "foreign"}, "data": {"k": "found"}}),
    );
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["configmaps/c/copy"]
    );
    assert_eq!(cluster.get("configmaps/c/copy")["data"]["seen"], "found");

    project.edit("argoboot.yaml", "other: 1", "other: 2").up();
    assert_eq!(
        cluster.get("configmaps/c/copy")["data"]["ca"],
        decoded(&cluster.get("secrets/c/generated"), "ca")
    );
    assert_eq!(data("guarded"), guarded);
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
#[ignore = "needs the corpus"]
fn the_load_balancer_controllers_ca_still_matches_after_a_repair() {
    let cluster = Cluster::without_webhooks();
    let chart = format!(
        "{{chart: {}, namespace: kube-system, values: [{{clusterName: c}}]}}",
        corpus_chart("aws-load-balancer-controller-3.5.0")
    );
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{aws-load-balancer-controller: {chart}}}"),
    );
    project.up();
    let (secret, webhook) = (
        "secrets/kube-system/aws-load-balancer-tls",
        "mutatingwebhookconfigurations/aws-load-balancer-webhook",
    );
    let before = cluster.get(secret)["data"].clone();
    for deleted in [secret, webhook] {
        cluster.audit.assert_no_writes(|| drop(project.up()));
        cluster.delete(deleted);
        assert_eq!(cluster.audit.changed_during(|| drop(project.up())), [deleted]);
        assert_eq!(cluster.get(secret)["data"], before);
        assert_eq!(
            cluster.get(webhook)["webhooks"][0]["clientConfig"]["caBundle"],
            before["ca.crt"]
        );
    }
}

#[test]
fn a_placeholder_is_neither_drift_nor_written_over_the_real_value() {
    let cluster = Cluster::start();
    let ignore = "ignore: [{kind: ConfigMap, fields: [data.tuned.by]}]";
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, values: [{{v: 1}}], {ignore}}}}}"),
    );
    let metadata = "metadata: {name: c, labels: {v: '{{ .Values.v }}'}}";
    let hook = "{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: 'https://127.0.0.1:1', caBundle: Cg==}}";
    let template = format!(
        "{{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, {metadata}, data: {{tls.crt: '', tls.key: ''}}}}\n---
{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, {metadata}, webhooks: [{hook}]}}\n{}",
        config_map("c", "{tuned.by: chart, v: '{{ .Values.v }}'}")
    );
    project.chart("c", "1.0.0", &template).up();

    let (mut webhooks, real) = (
        cluster.get("validatingwebhookconfigurations/c")["webhooks"].clone(),
        base64(&cluster.identity.ca),
    );
    webhooks[0]["clientConfig"]["caBundle"] = real.clone().into();
    cluster.patch(
        "validatingwebhookconfigurations/c",
        "injector",
        json!({"webhooks": webhooks}),
    );
    cluster.patch(
        "secrets/c/c",
        "controller",
        json!({"data": {"tls.crt": real, "tls.key": real}}),
    );
    cluster.patch(
        "configmaps/c/c",
        "controller",
        json!({"data": {"tuned.by": "controller"}}),
    );
    cluster
        .audit
        .assert_no_writes(|| drop((project.up(), project.run("status").exits(0))));

    project.edit("argoboot.yaml", "v: 1", "v: 2").up().says("3 updated");
    assert_eq!(cluster.get("validatingwebhookconfigurations/c")["webhooks"], webhooks);
    assert_eq!(cluster.get("secrets/c/c")["data"]["tls.crt"], real);
    assert_eq!(
        cluster.get("configmaps/c/c")["data"],
        json!({"tuned.by": "controller", "v": "2"})
    );
}

#[test]
fn the_admin_password_changes_only_when_it_changes() {
    let cluster = Cluster::with_argocd();
    let (mut project, _git) = crate::gitops::with_root_app(&cluster);
    project
        .edit(
            "argoboot.yaml",
            "  values:",
            "  admin_password: '{{ secrets.admin }}'\n  values:",
        )
        .append("argoboot.yaml", "secrets: {admin: {file: admin}}\n");
    project.write("admin", "first password\n").up();
    let secret = || cluster.get("secrets/argocd/argocd-secret");
    let before = secret();
    assert!(bcrypt::verify("first password", &decoded(&before, "admin.password")).unwrap());
    project.run("password").exits(1).says("set by `admin_password`");

    std::thread::sleep(std::time::Duration::from_secs(1));
    project
        .set("TZ", "Asia/Tokyo")
        .write("values.yaml", "configs: {cm: {unrelated: change}}")
        .up();
    assert_eq!(secret(), before);

    let writes = cluster
        .audit
        .writes_during(|| drop(project.write("admin", "second password").up()));
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.object.ends_with("/argocd-secret") && !write.is_dry_run)
            .count(),
        1
    );
    assert!(bcrypt::verify("second password", &decoded(&secret(), "admin.password")).unwrap());
    let changed_at: jiff::Timestamp = decoded(&secret(), "admin.passwordMtime").parse().unwrap();
    assert!(
        changed_at > decoded(&before, "admin.passwordMtime").parse().unwrap() && changed_at <= jiff::Timestamp::now()
    );
    let current = secret();
    project
        .edit("argoboot.yaml", "  admin_password: '{{ secrets.admin }}'\n", "")
        .up();
    assert_eq!(secret(), current);
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
#[ignore = "needs the corpus"]
fn a_hash_in_the_values_keeps_its_time_stamp() {
    let cluster = Cluster::with_argocd();
    let chart = crate::gitops::matching_chart();
    let project = Project::on(&cluster, &format!("argocd: {{chart: {chart}, values: [values.yaml]}}"));
    project
        .write(
            "values.yaml",
            format!(
                "configs:\n  secret: {{argocdServerAdminPassword: '{}'}}\n",
                bcrypt::hash("p", 4).unwrap()
            ),
        )
        .up();
    let before = cluster.get("secrets/argocd/argocd-secret");
    project
        .append("values.yaml", "  rbac: {policy.default: 'role:readonly'}\n")
        .up();
    assert_eq!(cluster.get("secrets/argocd/argocd-secret"), before);
}
