//! cert-manager's controller and its ingress-shim, while its pod runs.

use serde_json::{Value, json};

use super::super::base64;
use super::{Identity, Issuance, World, items, owned_by, text};

const API: &str = "cert-manager.io/v1";
const ACME_API: &str = "acme.cert-manager.io/v1";
const RATE_LIMITED: &str =
    "Failed to create Order: 429 urn:ietf:params:acme:error:rateLimited: too many certificates already issued";

fn condition(object: &Value, kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": reason, "message": message, "observedGeneration": object["metadata"]["generation"]})
}

pub fn reconcile(world: &mut World) {
    if world.running("cert-manager").is_empty() {
        return;
    }
    for (name, issuer) in [world.all("issuers"), world.all("clusterissuers")].concat() {
        let ready = match world.behaviour.issuance {
            Issuance::IssuerNotReady => condition(
                &issuer,
                "Ready",
                false,
                "ErrRegisterACMEAccount",
                "Failed to register ACME account: invalid contact domain",
            ),
            _ => condition(&issuer, "Ready", true, "IsReady", ""),
        };
        world.ensure(
            &name,
            "/status",
            "cert-manager-issuers",
            json!({"status": {"conditions": [ready]}}),
        );
    }
    for (_, ingress) in world.all("ingresses") {
        let annotations = &ingress["metadata"]["annotations"];
        let default = (annotations["kubernetes.io/tls-acme"] == "true").then_some("default");
        let Some(issuer) = annotations["cert-manager.io/cluster-issuer"].as_str().or(default) else {
            continue;
        };
        let certificates = format!("certificates/{}", text(&ingress, "/metadata/namespace"));
        for entry in items(&ingress, "/spec/tls") {
            let name = format!("{certificates}/{}", text(entry, "/secretName"));
            let spec = json!({"secretName": entry["secretName"], "dnsNames": entry["hosts"], "issuerRef": {"kind": "ClusterIssuer", "name": issuer}});
            if world.objects.contains_key(&name) {
                if !world.behaviour.holds_ingress_shim {
                    world.ensure(&name, "", "cert-manager-ingress-shim", json!({"spec": spec}));
                }
                continue;
            }
            let certificate = json!({"apiVersion": API, "kind": "Certificate", "metadata": owned_by(&ingress, text(entry, "/secretName")), "spec": spec});
            drop(
                world
                    .kube
                    .try_create(&certificates, "cert-manager-ingress-shim", &certificate),
            );
        }
    }
    world
        .all("certificates")
        .into_iter()
        .for_each(|(name, certificate)| issue(world, &name, &certificate));
}

fn issue(world: &mut World, name: &str, certificate: &Value) {
    let (namespace, reference) = (
        text(certificate, "/metadata/namespace"),
        &certificate["spec"]["issuerRef"],
    );
    let scope = if reference["kind"] == "ClusterIssuer" {
        "clusterissuers".into()
    } else {
        format!("issuers/{namespace}")
    };
    let has_issuer = world
        .objects
        .contains_key(&format!("{scope}/{}", text(reference, "/name")));
    let issuance = if has_issuer {
        world.behaviour.issuance
    } else {
        Issuance::IssuerNotReady
    };
    if !world.done.insert(format!(
        "{} {} {}",
        certificate["metadata"]["uid"], certificate["metadata"]["generation"], issuance as u8
    )) {
        return;
    }
    let unready = condition(
        certificate,
        "Ready",
        false,
        "DoesNotExist",
        "Issuing certificate as Secret does not exist",
    );
    let mut status = json!({"conditions": [unready, condition(certificate, "Issuing", true, "DoesNotExist", "")]});
    match issuance {
        Issuance::Prompt => {
            store(world, certificate, "Stand-in CA");
            let ready = condition(
                certificate,
                "Ready",
                true,
                "Ready",
                "Certificate is up to date and has not expired",
            );
            status = json!({"conditions": [ready], "notAfter": "2099-01-01T00:00:00Z", "revision": 1, "lastFailureTime": null});
        }
        Issuance::Temporary => store(world, certificate, "cert-manager.local"),
        Issuance::IssuerNotReady => drop(request(world, certificate)),
        Issuance::SelfCheckFails => drop(request(world, certificate).and_then(|request| challenge(world, &request))),
        Issuance::RateLimited => {
            status["conditions"][1] = condition(
                certificate,
                "Issuing",
                false,
                "Failed",
                &format!("The certificate request has failed to complete and will be retried: {RATE_LIMITED}"),
            );
            (status["lastFailureTime"], status["failedIssuanceAttempts"]) =
                (format!("{:.0}", jiff::Timestamp::now()).into(), 2.into());
        }
    }
    world.ensure(
        name,
        "/status",
        "cert-manager-certificates-readiness",
        json!({"status": status}),
    );
}

fn store(world: &World, certificate: &Value, issuer: &str) {
    let (identity, name) = (Identity::new(issuer), text(certificate, "/spec/secretName"));
    let metadata =
        json!({"name": name, "annotations": {"cert-manager.io/certificate-name": certificate["metadata"]["name"]}});
    let secret = json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": {"tls.crt": base64(identity.certificate), "tls.key": base64(identity.key)}});
    let (secrets, manager) = (
        format!("secrets/{}", text(certificate, "/metadata/namespace")),
        "cert-manager-certificates-issuing",
    );
    drop(world.kube.try_create(&secrets, manager, &secret).or_else(|_| {
        world.kube.try_patch(
            &format!("{secrets}/{name}"),
            manager,
            &json!({"metadata": metadata, "data": secret["data"]}),
        )
    }));
}

/// Makes the next link in the chain from a Certificate to its Challenge.
fn link(world: &World, owner: &Value, (api, kind): (&str, &str), spec: Value, status: Value) -> Option<Value> {
    let (objects, name) = (
        format!("{}s/{}", kind.to_lowercase(), text(owner, "/metadata/namespace")),
        format!("{}-1", text(owner, "/metadata/name")),
    );
    drop(world.kube.try_create(
        &objects,
        "cert-manager",
        &json!({"apiVersion": api, "kind": kind, "metadata": owned_by(owner, &name), "spec": spec}),
    ));
    world
        .kube
        .try_patch(
            &format!("{objects}/{name}/status"),
            "cert-manager",
            &json!({"status": status}),
        )
        .ok()
}

fn request(world: &World, certificate: &Value) -> Option<Value> {
    let pending = json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Pending", "message": "Waiting on certificate issuance"}]});
    link(
        world,
        certificate,
        (API, "CertificateRequest"),
        json!({"issuerRef": certificate["spec"]["issuerRef"], "request": base64("csr")}),
        pending,
    )
}

fn challenge(world: &World, request: &Value) -> Option<Value> {
    let order = link(
        world,
        request,
        (ACME_API, "Order"),
        request["spec"].clone(),
        json!({"state": "pending"}),
    )?;
    let spec = json!({
        "issuerRef": request["spec"]["issuerRef"], "type": "HTTP-01", "dnsName": "argocd.example.com", "solver": {},
        "url": "https://acme.invalid/1", "authorizationURL": "https://acme.invalid/2", "token": "t", "key": "k",
    });
    let reason = "Waiting for HTTP-01 challenge propagation: wrong status code '404', expected '200'";
    link(
        world,
        &order,
        (ACME_API, "Challenge"),
        spec,
        json!({"state": "pending", "presented": true, "processing": true, "reason": reason}),
    )
}
