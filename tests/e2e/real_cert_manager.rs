//! Real cert-manager on a real node, with its webhook, cainjector and ingress-shim.

use serde_json::json;

use crate::gitops::matching_chart;
use crate::on_node::{new_user, up_until};
use crate::testbed::node::{CERT_MANAGER, isolated};
use crate::testbed::{Cluster, corpus_chart, decoded, tools};

const SECRET: &str = "secrets/argocd/argocd-server-tls";
const CERTIFICATE: &str = "certificates/argocd/argocd-server-tls";

/// The CA issuers `one` and `two`.
fn issuers() -> String {
    let start = "---\napiVersion: cert-manager.io/v1\nkind:";
    let mut text = format!("{start} ClusterIssuer\nmetadata: {{name: root}}\nspec: {{selfSigned: {{}}}}\n");
    for name in ["one", "two"] {
        text += &format!(
            "{start} Certificate\nmetadata: {{name: {name}, namespace: cert-manager}}\n\
             spec: {{isCA: true, commonName: {name}, secretName: {name}, privateKey: {{algorithm: ECDSA}}, issuerRef: {{kind: ClusterIssuer, name: root}}}}\n\
             {start} ClusterIssuer\nmetadata: {{name: {name}}}\nspec: {{ca: {{secretName: {name}}}}}\n"
        );
    }
    text
}

/// The issuer and the host of the certificate that Argo CD has now.
fn issued(cluster: &Cluster) -> String {
    let (_, pem) = x509_parser::pem::parse_x509_pem(decoded(&cluster.get(SECRET), "tls.crt").as_bytes()).unwrap();
    let certificate = pem.parse_x509().unwrap();
    let hosts = certificate.subject_alternative_name().unwrap().unwrap();
    format!("{} {}", certificate.issuer(), hosts.value.general_names[0])
}

#[test]
#[ignore = "needs root, the corpus, and cert-manager's programs in ARGOBOOT_TOOLS"]
fn argocd_gets_its_certificate_through_changes_of_host_and_issuer() {
    for program in CERT_MANAGER {
        assert!(tools::given(program).is_some(), "ARGOBOOT_TOOLS has no {program}");
    }
    isolated(|| {
        let chart = corpus_chart("cert-manager-v1.21.1");
        let cluster = Cluster::on_node(&[&matching_chart(), &chart]);
        let (project, _git, _repository) = new_user(&cluster);
        let values = "{crds: {enabled: true}}";
        project
            .append(
                "argoboot.yaml",
                &format!(
                    "charts: {{cert-manager: {{chart: {chart}, values: [{values}]}}}}\nmanifests: [issuers.yaml]\n"
                ),
            )
            .write("issuers.yaml", issuers());
        let edit = |old: &str, new: &str| project.edit("values.yaml.tera", old, new);
        let ingress = "enabled: true\n    tls: true\n    hostname: a.example.com\n    annotations: {cert-manager.io/cluster-issuer: one}";
        println!("{}", edit("enabled: false", ingress).run("up --timeout 90s").exits(0));
        assert_eq!(issued(&cluster), "CN=one DNSName(a.example.com)");
        cluster.audit.assert_no_writes(|| drop(project.up()));

        edit("a.example", "b.example").up();
        assert_eq!(issued(&cluster), "CN=one DNSName(b.example.com)");
        edit("issuer: one", "issuer: two").up();
        assert_eq!(issued(&cluster), "CN=two DNSName(b.example.com)");

        let (working, broken) = ("ca: {secretName: two}", "ca: {secretName: absent}");
        project.edit("issuers.yaml", working, broken);
        edit("b.example", "c.example");
        println!("{}", up_until(&project, "its ClusterIssuer two isn't ready"));
        project.edit("issuers.yaml", broken, working).up();
        assert_eq!(issued(&cluster), "CN=two DNSName(c.example.com)");

        // This issuer is Ready, and fails each request, after which cert-manager backs off.
        let part = |ca: &str, key: &str| cluster.get(&format!("secrets/cert-manager/{ca}"))["data"][key].take();
        let data = json!({"tls.crt": part("one", "tls.crt"), "tls.key": part("two", "tls.key")});
        cluster.create(
            "secrets/cert-manager",
            json!({"metadata": {"name": "mismatched"}, "data": data}),
        );
        let failing = "ca: {secretName: mismatched}";
        project.edit("issuers.yaml", working, failing).up();
        let failed = edit("c.example", "d.example").run("up --timeout 20s").exits(1);
        println!(
            "{}",
            failed
                .says("cmctl renew -n argocd argocd-server-tls")
                .says("doesn't match")
        );
        project.edit("issuers.yaml", failing, working);
        project.run("up").exits(1).says("cmctl renew");
        // What that command writes.
        let mut conditions = cluster.get(CERTIFICATE)["status"]["conditions"].take();
        for condition in conditions.as_array_mut().unwrap() {
            if condition["type"] == "Issuing" {
                (condition["status"], condition["reason"]) = ("True".into(), "ManuallyTriggered".into());
                // It has to be later than the failure, in whole seconds.
                let now = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
                condition["lastTransitionTime"] = format!("{now:.0}").into();
            }
        }
        cluster.patch(
            &format!("{CERTIFICATE}/status"),
            "cmctl",
            json!({"status": {"conditions": conditions}}),
        );
        project.up();
        assert_eq!(issued(&cluster), "CN=two DNSName(d.example.com)");

        edit("cert-manager.io/cluster-issuer: two", "kubernetes.io/tls-acme: 'true'");
        edit("d.example", "e.example");
        println!("{}", up_until(&project, "failed to determine issuer name"));
        let default = "{crds: {enabled: true}, ingressShim: {defaultIssuerKind: ClusterIssuer, defaultIssuerName: one}, global: {leaderElection: {leaseDuration: 5s, renewDeadline: 4s, retryPeriod: 1s}}}";
        project
            .edit("argoboot.yaml", values, default)
            .run("up --timeout 2m")
            .exits(0);
        assert_eq!(issued(&cluster), "CN=one DNSName(e.example.com)");
    });
}
