//! From a pod's first container to a command that runs here.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::super::kube::{items, text};
use super::super::{Daemon, Kube, decoded, free_port, kubeconfig, tools};
use super::network::{Network, Port, find_port};

const REDIS: &str = "redis-server";
const RUNNABLE: [&str; 6] = [
    "argocd",
    "argocd-server",
    "argocd-repo-server",
    "argocd-application-controller",
    "argocd-applicationset-controller",
    REDIS,
];

/// Where Argo CD would otherwise use the image's own paths.
const PATH_VARIABLES: [&str; 10] = [
    "TMPDIR",
    "ARGOCD_TLS_DATA_PATH",
    "ARGOCD_SSH_DATA_PATH",
    "ARGOCD_APP_CONF_PATH",
    "ARGOCD_PLUGINSOCKFILEPATH",
    "ARGOCD_GPG_DATA_PATH",
    "KUBECACHEDIR",
    "HELM_CACHE_HOME",
    "HELM_CONFIG_HOME",
    "HELM_DATA_HOME",
];

const FIXED_VARIABLES: [(&str, &str); 10] = [
    // The cluster `https://kubernetes.default.svc` is then the one in the kubeconfig.
    ("ARGOCD_FAKE_IN_CLUSTER", "true"),
    ("ARGOCD_GPG_ENABLED", "false"),
    ("ARGOCD_SERVER_LISTEN_ADDRESS", "127.0.0.1"),
    ("ARGOCD_SERVER_METRICS_LISTEN_ADDRESS", "127.0.0.1"),
    ("ARGOCD_REPO_SERVER_LISTEN_ADDRESS", "127.0.0.1"),
    ("ARGOCD_REPO_SERVER_METRICS_LISTEN_ADDRESS", "127.0.0.1"),
    // Whatever isn't on loopback leads to a closed port.
    ("http_proxy", "http://127.0.0.1:1"),
    ("https_proxy", "http://127.0.0.1:1"),
    ("no_proxy", "127.0.0.1,localhost"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
];

/// argocd-server redirects to its own certificate, which a kubelet doesn't check.
static PROBER: LazyLock<Client> = LazyLock::new(|| {
    let builder = Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.tls_danger_accept_invalid_certs(true).build().unwrap()
});

pub struct Launch {
    pub ports: Vec<Port>,
    program: PathBuf,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    folder: PathBuf,
    pod: Value,
    ca: String,
}

fn words(container: &Value) -> Vec<&str> {
    let mut words = Vec::new();
    for word in items(container, "/command").iter().chain(items(container, "/args")) {
        words.push(word.as_str().unwrap());
    }
    // The image's entry point supplies the program.
    if text(container, "/image").contains("/redis:") && container["command"].is_null() {
        words.insert(0, REDIS);
    }
    words
}

/// What the pod runs, if that can run here. Dex and the notifications controller can't, and remain stand-ins.
pub fn program_of(pod: &Value) -> Option<&'static str> {
    let words = words(&pod["spec"]["containers"][0]);
    let name = Path::new(words.first()?).file_name()?;
    RUNNABLE.into_iter().find(|known| name == *known)
}

impl Launch {
    pub fn new(pod: &Value, folder: PathBuf, kube: &Kube, ca: &str, network: &Network) -> Self {
        std::fs::create_dir_all(folder.join("tmp")).unwrap();
        let (container, name) = (&pod["spec"]["containers"][0], program_of(pod).unwrap());
        let mut ports = Vec::new();
        for port in items(container, "/ports") {
            let declared = port["containerPort"].as_u64().unwrap();
            ports.push(Port {
                name: text(port, "/name").into(),
                declared,
                actual: free_port(),
            });
        }

        let mut environment = Vec::new();
        for variable in items(container, "/env") {
            let name = text(variable, "/name");
            if let Some(mut value) = value_of(variable, pod, kube) {
                if name.ends_with("_SERVER") {
                    value = through_forwarder(&value, text(pod, "/metadata/namespace"), network).unwrap_or(value);
                }
                environment.push((name.to_owned(), value));
            }
        }
        let mut arguments = Vec::new();
        for word in &words(container)[1..] {
            arguments.push(with_own_port(&expand(word, &environment), &ports));
        }
        if name == REDIS {
            arguments = redis_arguments(&arguments, &ports);
        }
        environment.extend(host_variables(pod, &folder));

        // Argo CD is one binary, which goes by the name that it is called with.
        let program = folder.join(name);
        std::os::unix::fs::symlink(tools::path(if name == REDIS { REDIS } else { "argocd" }), &program).unwrap();
        Self {
            ports,
            program,
            arguments,
            environment,
            folder,
            pod: pod.clone(),
            ca: ca.into(),
        }
    }

    pub fn log_path(&self) -> PathBuf {
        Daemon::log_path(&self.program, &self.folder)
    }

    pub fn start(&self, kube: &Kube) -> Daemon {
        let namespace = text(&self.pod, "/metadata/namespace");
        let account = format!(
            "serviceaccounts/{namespace}/{}/token",
            text(&self.pod, "/spec/serviceAccountName")
        );
        let issued = kube
            .try_create(&account, "kubelet", &json!({"spec": {}}))
            .unwrap_or_default();
        let mut config = kubeconfig(&kube.url, &self.ca, json!({"token": issued["status"]["token"]}));
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        std::fs::write(self.folder.join("kubeconfig"), config.to_string()).unwrap();
        Daemon::with_environment(&self.program, &self.arguments, &self.folder, &self.environment)
    }

    /// As a kubelet's, but with no initial delay. A pod with no probe is ready at once.
    pub fn passes_probe(&self) -> bool {
        let probe = &self.pod["spec"]["containers"][0]["readinessProbe"]["httpGet"];
        let Some(port) = find_port(&self.ports, &probe["port"]) else {
            return true;
        };
        let request = PROBER.get(format!("http://127.0.0.1:{port}{}", text(probe, "/path")));
        request
            .timeout(Duration::from_secs(1))
            .send()
            .is_ok_and(|response| response.status().is_success())
    }
}

fn value_of(variable: &Value, pod: &Value, kube: &Kube) -> Option<String> {
    let (source, namespace) = (&variable["valueFrom"], text(pod, "/metadata/namespace"));
    if let Some(path) = source["fieldRef"]["fieldPath"].as_str() {
        return Some(text(pod, &format!("/{}", path.replace('.', "/"))).into());
    }
    for (field, plural) in [("configMapKeyRef", "configmaps"), ("secretKeyRef", "secrets")] {
        if let Some(name) = source[field]["name"].as_str() {
            let (holder, key) = (
                kube.try_get(&format!("{plural}/{namespace}/{name}")).ok()?,
                text(&source[field], "/key"),
            );
            let value = holder["data"][key].as_str()?;
            return Some(if plural == "secrets" {
                decoded(&holder, key)
            } else {
                value.into()
            });
        }
    }
    Some(text(variable, "/value").into())
}

/// For an address such as `argocd-redis:6379` or `https://argocd-dex-server:5556`.
fn through_forwarder(address: &str, namespace: &str, network: &Network) -> Option<String> {
    let (host, port) = address.rsplit_once(':')?;
    let service = host.rsplit('/').next()?;
    let forwarder = network.port_of_service(namespace, service, port.parse().ok()?);
    Some(format!("{}127.0.0.1:{forwarder}", host.strip_suffix(service)?))
}

fn expand(word: &str, environment: &[(String, String)]) -> String {
    let mut word = word.to_owned();
    for (name, value) in environment {
        word = word.replace(&format!("$({name})"), value);
    }
    word
}

fn with_own_port(word: &str, ports: &[Port]) -> String {
    for port in ports {
        if let Some(flag) = word.strip_suffix(&format!("={}", port.declared)) {
            return format!("{flag}={}", port.actual);
        }
        if let Some(flag) = word.strip_suffix(&format!("=:{}", port.declared)) {
            return format!("{flag}=127.0.0.1:{}", port.actual);
        }
    }
    word.into()
}

/// The chart passes `--requirepass PASSWORD` as one word.
fn redis_arguments(given: &[String], ports: &[Port]) -> Vec<String> {
    let mut arguments = vec![
        "--bind".into(),
        "127.0.0.1".into(),
        "--port".into(),
        ports[0].actual.to_string(),
    ];
    for word in given {
        arguments.extend(word.splitn(2, ' ').map(String::from));
    }
    arguments
}

fn host_variables(pod: &Value, folder: &Path) -> Vec<(String, String)> {
    let inside = |name: &str| folder.join(name).display().to_string();
    let programs =
        ["argocd", "helm3", "kustomize", "git"].map(|program| tools::path(program).parent().unwrap().to_owned());
    let mut variables = vec![
        (
            "PATH".into(),
            std::env::join_paths(programs).unwrap().into_string().unwrap(),
        ),
        ("HOSTNAME".into(), text(pod, "/metadata/name").into()),
        ("KUBECONFIG".into(), inside("kubeconfig")),
        ("ARGOCD_ASK_PASS_SOCK".into(), inside("askpass")),
    ];
    for name in PATH_VARIABLES {
        variables.push((name.into(), inside("tmp")));
    }
    for (name, value) in FIXED_VARIABLES {
        variables.push((name.into(), value.into()));
    }
    variables
}
