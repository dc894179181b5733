//! A real node: containerd, the kubelet, kube-proxy, the scheduler and CoreDNS. It has no cgroups, so enforces no limit.

mod images;
mod isolation;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::{Daemon, Project, eventually, items, tools};

pub use images::{CERT_MANAGER, IDLE_IMAGE};
pub use isolation::{is_isolated, isolated, run_isolated};

/// Of the node, and of the bridge that its pods are on.
pub const ADDRESS: &str = "10.88.0.1";
pub const SERVICE_RANGE: &str = "10.96.0.0/16";
/// Of the Service `kubernetes`.
pub const API_ADDRESS: &str = "10.96.0.1";
const POD_RANGE: &str = "10.88.0.0/16";
const SOCKET: &str = "/run/containerd/containerd.sock";

pub struct Node {
    daemons: Vec<Daemon>,
    folder: Project,
}

impl Node {
    /// Returns once pods can run.
    pub fn start(plane: &ControlPlane) -> Self {
        assert!(is_isolated(), "a node may start only under `isolated`");
        let mut node = Self {
            daemons: Vec::new(),
            folder: Project::new(""),
        };
        node.folder
            .write("admin.json", std::fs::read(plane.folder().join("admin.json")).unwrap());
        node.start_containerd();
        node.start_kubelet();
        node.start_networking();
        node.run(
            "kube-scheduler",
            "--kubeconfig=admin.json --leader-elect=false --secure-port=0",
        );
        eventually("the node", || {
            let node = plane.kube.find("nodes/node")?;
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            (items(&node, "/status/conditions").iter().any(is_ready) && node["spec"]["taints"].is_null()).then_some(())
        });
        eventually("kube-proxy", || {
            let address = format!("{API_ADDRESS}:443").parse().unwrap();
            std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_millis(200)).ok()
        });
        node
    }

    /// Any other image gives a real ErrImagePull.
    pub fn add_images_of(&self, chart: &str) {
        self.import(&images::names_in(chart));
    }

    fn import(&self, names: &BTreeSet<String>) {
        self.folder
            .write("images.tar", images::archive(names))
            .tool("ctr", "-n k8s.io images import --snapshotter native images.tar");
    }

    fn run(&mut self, program: &str, flags: &str) {
        let iptables = tools::path("xtables-nft-multi");
        let packages = tools::path("containerd").parent().unwrap().to_owned();
        let libraries = iptables.with_file_name(format!("../lib/{}-linux-gnu", std::env::consts::ARCH));
        let path = format!(
            "{}:{}:/usr/bin:/bin",
            self.folder.path("bin").display(),
            packages.display()
        );
        let environment = [
            ("PATH".into(), path),
            ("LD_LIBRARY_PATH".into(), libraries.display().to_string()),
            ("XTABLES_LIBDIR".into(), libraries.join("xtables").display().to_string()),
        ];
        let arguments: Vec<String> = flags.split_whitespace().map(String::from).collect();
        let daemon = Daemon::with_environment(&tools::path(program), &arguments, &self.folder.path(""), &environment);
        self.daemons.push(daemon);
    }

    fn start_containerd(&mut self) {
        let folder = &self.folder;
        let mut spec = folder.tool("ctr", "oci spec").json();
        let mounts = spec["mounts"].as_array_mut().unwrap();
        mounts.retain(|mount| mount["destination"] != "/run");
        for (source, place) in images::shared_folders() {
            mounts.push(json!({"destination": place, "type": "bind", "source": source, "options": ["bind", "ro"]}));
        }
        spec["process"]["rlimits"] = json!([]);
        spec["linux"]["cgroupsPath"] = "".into();
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge", "bridge": "cni0", "hairpinMode": true,
            "ipam": {"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0", "gw": ADDRESS}]},
        }]});
        let runc = format!("exec '{}' --rootless=true \"$@\"", tools::path("runc").display());
        let (runc, root, plugins) = (
            folder.script("runc-without-cgroups", &runc),
            folder.path(""),
            tools::path("bridge").with_file_name(""),
        );
        let config = format!(
            r#"
version = 2
root = {root:?}
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IDLE_IMAGE}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{bin_dir = {plugins:?}, conf_dir = {:?}}}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = {:?}
options = {{BinaryName = {runc:?}}}
"#,
            folder.path("cni"),
            folder.path("spec.json"),
        );
        folder
            .write("spec.json", spec.to_string())
            .write("cni/pods.conflist", network.to_string())
            .write("containerd.toml", config);
        self.run("containerd", "--config containerd.toml");
        eventually("containerd", || Path::new(SOCKET).exists().then_some(()));
        self.import(&BTreeSet::from([IDLE_IMAGE.into()]));
    }

    fn start_kubelet(&mut self) {
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{SOCKET}"), "volumePluginDir": self.folder.path("volume-plugins"),
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [ADDRESS], "clusterDomain": "cluster.local", "resolvConf": "",
            "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "localStorageCapacityIsolation": false, "failSwapOn": false,
            "evictionHard": {"memory.available": "0%"}, "imageGCHighThresholdPercent": 100, "makeIPTablesUtilChains": false,
            "featureGates": {"KubeletInUserNamespace": true},
        });
        self.folder.write("kubelet.json", config.to_string());
        let root = self.folder.path("kubelet");
        self.run(
            "kubelet",
            &format!(
                "--config=kubelet.json --kubeconfig=admin.json --node-ip={ADDRESS} --root-dir={0} --cert-dir={0}",
                root.display()
            ),
        );
    }

    fn start_networking(&mut self) {
        std::fs::create_dir(self.folder.path("bin")).unwrap();
        for name in ["iptables", "iptables-save", "iptables-restore"] {
            let link = self.folder.path("bin").join(name);
            std::os::unix::fs::symlink(tools::path("xtables-nft-multi"), link).unwrap();
        }
        // With 0, it leaves the machine's own limits as they are.
        self.run(
            "kube-proxy",
            &format!(
                "--kubeconfig=admin.json --cluster-cidr={POD_RANGE} --conntrack-max-per-core=0 --oom-score-adj=0
                 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
            ),
        );
        self.folder.write(
            "Corefile",
            ".:53 {\n  kubernetes cluster.local {\n    kubeconfig admin.json test\n  }\n}\n",
        );
        self.run("coredns", "-conf Corefile");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for daemon in &self.daemons {
            let log = daemon.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the end of a log\n{}",
                lines[lines.len().saturating_sub(8)..].join("\n")
            );
        }
    }
}
