//! etcd, kube-apiserver and kube-controller-manager.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::audit::{self, Audit};
use super::stand_ins::{Behaviour, StandIns};
use super::tls::Identity;
use super::{Daemon, Kube, free_port, kubeconfig, tools};
use super::{base64, text};

/// `argoboot` is what the product logs in as. `guest` has no rights until a test grants some.
const USERS: &str =
    "admin-token,admin,1,system:masters\nargoboot-token,argoboot,2,system:masters\nguest-token,guest,3\n";
const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,namespace,garbagecollector,serviceaccount,serviceaccount-token,ttl-after-finished";

#[derive(Clone, Default)]
pub struct Settings {
    /// Runs the pods of Argo CD and Redis for real.
    pub with_argocd: bool,
    /// For real charts, whose webhooks have no server here.
    pub without_webhooks: bool,
    /// A loopback URL that decides on bearer tokens, and its CA.
    pub token_webhook: Option<(String, String)>,
    /// The CA of client certificates.
    pub client_ca: Option<String>,
}

pub struct Cluster {
    pub identity: Identity,
    pub port: u16,
    pub audit: Audit,
    kube: Kube,
    stand_ins: Option<StandIns>,
    controllers: Option<Daemon>,
    api_server: Option<Daemon>,
    etcd: Option<Daemon>,
    etcd_port: u16,
    settings: Settings,
    folder: TempDir,
}

impl std::ops::Deref for Cluster {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.kube
    }
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(Settings::default())
    }

    /// For a test whose outcome depends on what Argo CD does.
    pub fn with_argocd() -> Self {
        Self::with(Settings {
            with_argocd: true,
            ..Settings::default()
        })
    }

    pub fn without_webhooks() -> Self {
        Self::with(Settings {
            without_webhooks: true,
            ..Settings::default()
        })
    }

    pub fn with(settings: Settings) -> Self {
        let (identity, folder, port) = (Identity::new("testbed"), tempfile::tempdir().unwrap(), free_port());
        let account_key = rcgen::KeyPair::generate().unwrap();
        let files = [
            ("ca.crt", identity.ca.clone()),
            ("tls.crt", identity.certificate.clone()),
            ("tls.key", identity.key.clone()),
            ("accounts.key", account_key.serialize_pem()),
            ("accounts.pub", account_key.public_key_pem()),
            ("users.csv", format!("{USERS}{}", super::hub::tenant_users())),
            ("audit.json", audit::policy().to_string()),
        ];
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let ca = reqwest::Certificate::from_pem(identity.ca.as_bytes()).unwrap();
        let http = reqwest::blocking::Client::builder()
            .tls_certs_only([ca])
            .no_proxy()
            .timeout(None)
            .build()
            .unwrap();
        let kube = Kube {
            http,
            url: format!("https://127.0.0.1:{port}"),
            token: "admin-token".into(),
        };
        let audit = Audit {
            path: folder.path().join("audit.log"),
            user: None,
        };
        let (stand_ins, controllers, api_server, etcd) = Default::default();
        let mut cluster = Self {
            identity,
            port,
            audit,
            kube,
            stand_ins,
            controllers,
            api_server,
            etcd,
            etcd_port: 0,
            settings,
            folder,
        };
        cluster.boot();
        cluster
    }

    /// Writes an object straight into etcd, which keeps the UID and the `managedFields` that it had in another cluster.
    pub fn restore(&self, plural: &str, object: &Value) {
        let prefix = match plural {
            "applications" | "appprojects" => format!("argoproj.io/{plural}"),
            "customresourcedefinitions" => format!("apiextensions.k8s.io/{plural}"),
            "services" => "services/specs".into(),
            _ => plural.into(),
        };
        let parts = [
            &prefix[..],
            text(object, "/metadata/namespace"),
            text(object, "/metadata/name"),
        ];
        let key = format!("/registry/{}", parts.join("/").replace("//", "/"));
        let body = json!({"key": base64(key), "value": base64(object.to_string())});
        let request = self.http.post(format!("http://127.0.0.1:{}/v3/kv/put", self.etcd_port));
        request
            .body(body.to_string())
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn daemon(&self, program: &str, flags: &str) -> Option<Daemon> {
        Some(Daemon::start(
            &tools::path(program),
            &flags.split_whitespace().map(String::from).collect::<Vec<String>>(),
            self.folder.path(),
        ))
    }

    fn boot(&mut self) {
        self.etcd_port = free_port();
        let (clients, peers) = (
            format!("http://127.0.0.1:{}", self.etcd_port),
            format!("http://127.0.0.1:{}", free_port()),
        );
        let flags = format!(
            "--data-dir=etcd-{} --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers} --heartbeat-interval=20 --election-timeout=100",
            self.etcd_port
        );
        self.etcd = self.daemon("etcd", &flags);
        self.start_api_server();
        std::fs::write(
            self.file("admin.json"),
            self.kubeconfig(&self.url, json!({"token": "admin-token"})).to_string(),
        )
        .unwrap();
        let flags = format!(
            "--kubeconfig=admin.json --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=500 --controllers={CONTROLLERS}
             --service-account-private-key-file=accounts.key --root-ca-file=ca.crt"
        );
        self.controllers = self.daemon("kube-controller-manager", &flags);
        self.stand_ins = Some(StandIns::start(
            self.kube.clone(),
            &self.identity,
            self.settings.with_argocd,
        ));
        super::eventually("the controllers", || self.find("serviceaccounts/default/default"));
    }

    fn start_api_server(&mut self) {
        // The service range is loopback too, so that a chart's webhook is never dialled off this machine.
        let mut flags = format!(
            "--etcd-servers=http://127.0.0.1:{} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --service-cluster-ip-range=127.77.0.0/16 --watch-cache=false
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=users.csv --authorization-mode=RBAC
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-mode=blocking --kubelet-preferred-address-types=InternalIP",
            self.etcd_port, self.port
        );
        if self.settings.without_webhooks {
            flags += " --disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook";
        }
        if let Some(ca) = &self.settings.client_ca {
            std::fs::write(self.file("clients.crt"), ca).unwrap();
            flags += " --client-ca-file=clients.crt";
        }
        if let Some((url, ca)) = &self.settings.token_webhook {
            let config = kubeconfig(url, ca, json!({}));
            std::fs::write(self.file("webhook.json"), config.to_string()).unwrap();
            flags += " --authentication-token-webhook-config-file=webhook.json --authentication-token-webhook-version=v1 --authentication-token-webhook-cache-ttl=1s";
        }
        self.api_server = self.daemon("kube-apiserver", &flags);
        let started = Instant::now();
        while self.send(reqwest::Method::GET, "/readyz", "", &Value::Null).is_err() {
            assert!(
                started.elapsed() < Duration::from_secs(120),
                "kube-apiserver didn't start:\n{}",
                self.api_server.as_ref().unwrap().log()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn restart_api_server(&mut self) {
        self.api_server = None;
        self.start_api_server();
    }

    /// A new, empty cluster at the same address.
    pub fn rebuild(&mut self) {
        (self.stand_ins, self.controllers, self.api_server, self.etcd) = Default::default();
        self.boot();
    }

    /// `server` may be a proxy in front of this cluster.
    pub fn kubeconfig(&self, server: &str, user: Value) -> Value {
        kubeconfig(server, &self.identity.ca, user)
    }

    /// The name and log of each real pod whose name contains `part`, oldest first.
    pub fn pod_logs(&self, part: &str) -> Vec<(String, String)> {
        self.stand_ins.as_ref().unwrap().real_pods().logs(part)
    }

    /// The loopback port that leads to a Service's real pods.
    pub fn service_port(&self, namespace: &str, name: &str, port: u64) -> u16 {
        self.stand_ins
            .as_ref()
            .unwrap()
            .real_pods()
            .network
            .port_of_service(namespace, name, port)
    }

    /// Delays, breaks or mends the stand-ins.
    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        self.stand_ins.as_ref().unwrap().behave(change);
    }
}
