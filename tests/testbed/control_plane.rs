//! etcd, kube-apiserver and kube-controller-manager.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::etcd::Etcd;
use super::tls::Identity;
use super::{Daemon, Kube, audit, eventually, free_port, kubeconfig, node};

/// `argoboot` is what the product logs in as. `guest` has no rights until a test grants some.
const USERS: &str =
    "admin-token,admin,1,system:masters\nargoboot-token,argoboot,2,system:masters\nguest-token,guest,3\n";
const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,namespace,garbagecollector,serviceaccount,serviceaccount-token,ttl-after-finished,pvc-protection";

/// How the API server is set up.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    /// For real charts, whose webhooks have no server here.
    pub without_webhooks: bool,
    /// A loopback URL that decides on bearer tokens, and its CA.
    pub token_webhook: Option<(String, String)>,
    /// The CA of client certificates.
    pub client_ca: Option<String>,
}

pub struct ControlPlane {
    pub identity: Identity,
    pub port: u16,
    pub kube: Kube,
    pub settings: Settings,
    controllers: Option<Daemon>,
    api_server: Option<Daemon>,
    pub etcd: Etcd,
    folder: TempDir,
}

impl ControlPlane {
    pub fn start(settings: Settings) -> Self {
        let (identity, folder, port) = (Identity::new("testbed"), tempfile::tempdir().unwrap(), free_port());
        let ca = reqwest::Certificate::from_pem(identity.ca.as_bytes()).unwrap();
        let http = reqwest::blocking::Client::builder()
            .tls_certs_only([ca])
            .no_proxy()
            .timeout(None)
            .build()
            .unwrap();
        let mut plane = Self {
            identity,
            port,
            settings,
            controllers: None,
            api_server: None,
            etcd: Etcd::start(folder.path(), &http),
            kube: Kube {
                http,
                url: format!("https://127.0.0.1:{port}"),
                token: "admin-token".into(),
            },
            folder,
        };
        plane.write_files();
        plane.restart_api_server();
        let controllers = if node::is_isolated() { "*" } else { CONTROLLERS };
        let flags = format!(
            "--kubeconfig=admin.json --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=500 --controllers={controllers}
             --service-account-private-key-file=accounts.key --root-ca-file=ca.crt --flex-volume-plugin-dir=plugins"
        );
        plane.controllers = Some(Daemon::with_flags("kube-controller-manager", &flags, plane.folder()));
        for namespace in ["default", "kube-system", "kube-public", "kube-node-lease"] {
            eventually("the controllers", || {
                plane.kube.find(&format!("serviceaccounts/{namespace}/default"))
            });
        }
        plane
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn audit_log(&self) -> PathBuf {
        self.folder().join("audit.log")
    }

    fn write_files(&self) {
        let (identity, account_key) = (&self.identity, rcgen::KeyPair::generate().unwrap());
        let admin = kubeconfig(&self.kube.url, &identity.ca, json!({"token": "admin-token"}));
        let mut files = vec![
            ("ca.crt", identity.ca.clone()),
            ("tls.crt", identity.certificate.clone()),
            ("tls.key", identity.key.clone()),
            ("accounts.key", account_key.serialize_pem()),
            ("accounts.pub", account_key.public_key_pem()),
            ("users.csv", format!("{USERS}{}", super::hub::tenant_users())),
            ("audit.json", audit::policy().to_string()),
            ("admin.json", admin.to_string()),
        ];
        if let Some(ca) = &self.settings.client_ca {
            files.push(("clients.crt", ca.clone()));
        }
        if let Some((url, ca)) = &self.settings.token_webhook {
            files.push(("webhook.json", kubeconfig(url, ca, json!({})).to_string()));
        }
        for (name, text) in files {
            std::fs::write(self.folder().join(name), text).unwrap();
        }
    }

    pub fn restart_api_server(&mut self) {
        self.api_server = None;
        self.api_server = Some(self.start_api_server(self.port, self.etcd.port));
    }

    /// Returns once it is ready.
    pub fn start_api_server(&self, port: u16, etcd_port: u16) -> Daemon {
        let network = if node::is_isolated() {
            format!(
                "--advertise-address={} --service-cluster-ip-range={}",
                node::ADDRESS,
                node::SERVICE_RANGE
            )
        } else {
            // The service range is loopback too, so that a chart's webhook is never dialled off this machine.
            "--enable-priority-and-fairness=false --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=127.77.0.0/16".into()
        };
        // Without WatchList, as in most supported versions, a new watch starts from the cache as it is. With it, one
        // waits for a report of progress that this etcd is too old to give.
        let mut flags = format!(
            "--etcd-servers=http://127.0.0.1:{etcd_port} --secure-port={port} {network} --feature-gates=WatchList=false
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=users.csv --authorization-mode=RBAC
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-mode=blocking --kubelet-preferred-address-types=InternalIP"
        );
        if self.settings.without_webhooks {
            flags += " --disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook";
        }
        if self.settings.client_ca.is_some() {
            flags += " --client-ca-file=clients.crt";
        }
        if self.settings.token_webhook.is_some() {
            flags += " --authentication-token-webhook-config-file=webhook.json --authentication-token-webhook-version=v1 --authentication-token-webhook-cache-ttl=1s";
        }
        let (server, started) = (
            Daemon::with_flags("kube-apiserver", &flags, self.folder()),
            Instant::now(),
        );
        let kube = Kube {
            url: format!("https://127.0.0.1:{port}"),
            ..self.kube.clone()
        };
        while kube.send(reqwest::Method::GET, "/readyz", "", &Value::Null).is_err() {
            assert!(
                started.elapsed() < Duration::from_secs(120),
                "kube-apiserver didn't start:\n{}",
                server.log()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }
}
