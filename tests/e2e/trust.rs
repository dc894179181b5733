//! Which servers are trusted. kubectl and Helm are the oracles, for refusals too.

use std::sync::atomic::Ordering;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use serde_json::json;

use crate::NO_ARGOCD;
use crate::chart_sources::{archive, configure};
use crate::testbed::tls::Identity;
use crate::testbed::{ChartRepository, Cluster, Project, decoded, kubeconfig, proxy, tools};

type Edit = fn(&mut CertificateParams);

fn params(name: &str, edits: &[Edit]) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    for edit in edits {
        edit(&mut params);
    }
    params
}

fn self_signed(edits: &[Edit]) -> Identity {
    let key = KeyPair::generate().unwrap();
    let certificate = params("server", edits).self_signed(&key).unwrap().pem();
    Identity {
        ca: certificate.clone(),
        certificate,
        key: key.serialize_pem(),
    }
}

fn issued(of_root: &[Edit], of_leaf: &[Edit]) -> Identity {
    let root = CertifiedIssuer::self_signed(params("root", of_root), KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = params("server", of_leaf).signed_by(&key, &root).unwrap().pem();
    Identity {
        ca: root.pem(),
        certificate,
        key: key.serialize_pem(),
    }
}

fn through(of_root: &[Edit], of_intermediate: &[Edit]) -> Identity {
    let new_key = || KeyPair::generate().unwrap();
    let root = CertifiedIssuer::self_signed(params("root", of_root), new_key()).unwrap();
    let middle = CertifiedIssuer::signed_by(params("middle", of_intermediate), new_key(), &root).unwrap();
    let key = new_key();
    let certificate = params("server", &[]).signed_by(&key, &middle).unwrap().pem() + &middle.pem();
    Identity {
        ca: root.pem(),
        certificate,
        key: key.serialize_pem(),
    }
}

fn succeeds(project: &Project, program: &str, arguments: &str) -> bool {
    let mut command = project.command(tools::path(program));
    project.start(command.args(arguments.split(' '))).finish().code == Some(0)
}

#[test]
fn a_certificate_is_accepted_exactly_if_kubectl_and_helm_accept_it() {
    let ca: Edit = |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let expired: Edit = |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let misnamed: Edit = |params| params.subject_alt_names = vec![rcgen::SanType::DnsName("other".try_into().unwrap())];
    let for_clients: Edit = |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let stranger = Identity {
        ca: self_signed(&[ca]).ca,
        ..self_signed(&[ca])
    };
    let last_ca: Edit = |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let signs_nothing: Edit = |params| params.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature];
    let cases = [
        ("through an intermediate", through(&[ca], &[ca]), true),
        ("through one that the root forbids", through(&[last_ca], &[ca]), false),
        (
            "through one that may not sign",
            through(&[ca], &[ca, signs_nothing]),
            false,
        ),
        ("self-signed", self_signed(&[]), true),
        ("self-signed CA", self_signed(&[ca]), true),
        ("expired self-signed CA", self_signed(&[ca, expired]), false),
        ("self-signed CA for another name", self_signed(&[ca, misnamed]), false),
        ("self-signed CA for clients", self_signed(&[ca, for_clients]), false),
        ("another self-signed CA of the same name", stranger, false),
        ("CA from a CA", issued(&[ca], &[ca]), true),
        ("from an expired CA", issued(&[ca, expired], &[]), false),
        ("from a certificate that is no CA", issued(&[], &[]), false),
        ("from a CA for clients", issued(&[ca, for_clients], &[]), false),
    ];
    let cluster = Cluster::start();
    for (name, identity, is_trusted) in cases {
        let (front, repository) = (
            proxy::presenting(&cluster, &identity),
            ChartRepository::start(Some(&identity)),
        );
        repository.add("c", "1.0.0", archive("1.0.0"));
        let project = Project::new("");
        let config = kubeconfig(&front.url, &identity.ca, json!({"token": "argoboot-token"}));
        project
            .write(".kube/config", config.to_string())
            .write("ca.pem", &identity.ca);
        let status = project.run("status");
        let render = configure(&project, &repository.url, "version: 1.0.0, ca_file: ca.pem").run("render");
        let verdicts = [
            succeeds(&project, "kubectl", "get --raw /version"),
            succeeds(
                &project,
                "helm",
                &format!("pull c --repo {} --ca-file ca.pem", repository.url),
            ),
            status.code == Some(2),
            render.code == Some(0),
        ];
        assert_eq!(verdicts, [is_trusted; 4], "{name}:\n{status}\n{render}");
    }
}

#[test]
fn the_server_is_dialled_whatever_name_its_certificate_must_have() {
    let (cluster, (through, tunnels)) = (Cluster::start(), proxy::counting());
    let project = Project::new(NO_ARGOCD);
    for (name, is_proxied, is_trusted) in [
        ("testbed.internal", true, true),
        ("127.0.0.1", false, true),
        ("127.0.0.2", false, false),
        ("other.internal", true, false),
    ] {
        let host = if is_proxied { "127.0.0.1" } else { "localhost" };
        let mut config = cluster.kubeconfig(
            &cluster.url.replace("127.0.0.1", host),
            json!({"token": "argoboot-token"}),
        );
        config["clusters"][0]["cluster"]["tls-server-name"] = name.into();
        if is_proxied {
            config["clusters"][0]["cluster"]["proxy-url"] = through.url.as_str().into();
        }
        project.write(".kube/config", config.to_string());
        assert_eq!(
            succeeds(&project, "kubectl", "get --raw /version"),
            is_trusted,
            "{name}"
        );
        tunnels.store(0, Ordering::SeqCst);
        project.run("status").says(if is_trusted {
            "not installed"
        } else {
            "invalid peer certificate"
        });
        assert_eq!(tunnels.load(Ordering::SeqCst) > 0, is_proxied);
    }
}

#[test]
fn a_spoke_keeps_its_proxy() {
    let (cluster, (through, _)) = (Cluster::start(), proxy::counting());
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}clusters: {{spoke: {{context: test}}}}"));
    project
        .edit(
            ".kube/config",
            "\"server\"",
            &format!("\"proxy-url\":\"{}\",\"server\"", through.url),
        )
        .up();
    let settings: serde_json::Value =
        serde_json::from_str(&decoded(&cluster.get("secrets/argocd/spoke"), "config")).unwrap();
    assert_eq!(settings["proxyUrl"], through.url);
}
