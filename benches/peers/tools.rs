//! The standard job, as each tool does it.

use crate::measure::Bench;
use crate::testbed::gitops_bridge;

const CLUSTER_SECRET: &str = "
apiVersion: v1
kind: Secret
metadata: {name: green, namespace: argocd, labels: {argocd.argoproj.io/secret-type: cluster}}
stringData: {name: green, server: 'https://kubernetes.default.svc', config: '{}'}
";

const HELMFILE: &str = "
repositories: [{name: argo, url: 'REPO'}]
releases:
  - {name: argo-cd, namespace: argocd, chart: argo/argo-cd, version: 9.4.3, values: [tf-values.yaml], wait: true}
  - {name: root, namespace: argocd, chart: ./bootstrap, needs: [argo-cd]}
";

const APPLY: &str = "kubectl apply --server-side --force-conflicts";
const ROLLED_OUT: &str = "kubectl -n argocd rollout status deployment,statefulset";
const AVAILABLE: &str = "kubectl -n argocd wait deployment --all --for=condition=Available";
const KEY_WRITTEN: &str = r"kubectl -n argocd wait secret/argocd-secret --for=jsonpath='{.data.server\.secretkey}'";
const APP: &str = "kubectl -n argocd wait application/root-green --timeout=10m";
const HEALTHY: &str = "--for=jsonpath='{.status.health.status}'=Healthy";
const SYNCED: &str = "--for=jsonpath='{.status.sync.status}'=Synced";

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Tool {
    Argoboot,
    Terraform,
    Helmfile,
    Helm,
    Pipe,
}

impl Tool {
    pub const ALL: [Self; 5] = [Self::Argoboot, Self::Terraform, Self::Helmfile, Self::Helm, Self::Pipe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Argoboot => "argoboot",
            Self::Terraform => "Terraform",
            Self::Helmfile => "helmfile",
            Self::Helm => "Helm + kubectl",
            Self::Pipe => "helm template + kubectl",
        }
    }

    /// Writes the tool's own files.
    pub fn prepare(self, bench: &Bench) {
        let project = &bench.project;
        project.write("secret.yaml", CLUSTER_SECRET);
        match self {
            Self::Argoboot | Self::Helm => {}
            Self::Terraform => gitops_bridge(project, &bench.repository_url),
            Self::Helmfile => {
                project.write("helmfile.yaml", HELMFILE.replace("REPO", &bench.repository_url));
                project.chart("bootstrap", "0.1.0", r#"{{ .Files.Get "objects.yaml" }}"#);
                let objects = format!("{CLUSTER_SECRET}---\n{}", project.read("root.yaml"));
                project.write("bootstrap/objects.yaml", objects);
            }
            Self::Pipe => {
                let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}";
                project.write("namespace.yaml", namespace);
            }
        }
    }

    /// Applies everything, and waits for Argo CD's workloads.
    pub fn converge(self, bench: &Bench) -> String {
        let repository = &bench.repository_url;
        let chart = format!("argo-cd argo-cd --repo {repository} --version 9.4.3 -n argocd -f tf-values.yaml");
        let root = format!("{APPLY} -f secret.yaml -f root.yaml");
        match self {
            Self::Argoboot => "argoboot up".into(),
            Self::Terraform => "terraform apply -auto-approve".into(),
            Self::Helmfile => "helmfile sync".into(),
            Self::Helm => format!("helm upgrade --install {chart} --create-namespace --wait; {KEY_WRITTEN}; {root}"),
            Self::Pipe => {
                format!("helm template {chart} | {APPLY} -f namespace.yaml -f -; {ROLLED_OUT}; {KEY_WRITTEN}; {root}")
            }
        }
    }

    /// Goes on until the app is Synced and Healthy, as `argoboot up` does by itself.
    pub fn install(self, bench: &Bench) -> String {
        let converge = self.converge(bench);
        if self == Self::Argoboot {
            return converge;
        }
        format!("{converge}; {APP} --for=create; {APP} {SYNCED}; {APP} {HEALTHY}")
    }

    /// kubectl's is the least that tells whether the workloads, the key and the app are ready. It sees no drift.
    pub fn check(self) -> Option<String> {
        match self {
            Self::Argoboot => Some("argoboot status".into()),
            Self::Terraform | Self::Helmfile => None,
            Self::Helm | Self::Pipe => Some(format!("{AVAILABLE}; {KEY_WRITTEN}; {APP} {SYNCED}")),
        }
    }
}
