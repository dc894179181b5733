//! Real Terraform, doing what the gitops-bridge module does.

use serde_json::json;

use super::{Project, tools};

pub const PROVIDERS: &str = r#"
provider "helm" {
  kubernetes = { config_path = "~/.kube/config" }
}
provider "kubernetes" {
  config_path = "~/.kube/config"
}
"#;

/// Writes and initialises a module that installs argo-cd 9.4.3 with `tf-values.yaml`, a cluster secret, and
/// `root.yaml` as a release of its own.
pub fn gitops_bridge(project: &Project, repository: &str) {
    project.chart("resources", "0.1.0", "{{ .Values.resource }}");
    let resources = format!(
        r#"
resource "helm_release" "argocd" {{
  name             = "argo-cd"
  namespace        = "argocd"
  create_namespace = true
  repository       = {}
  chart            = "argo-cd"
  version          = "9.4.3"
  values           = [file("tf-values.yaml")]
}}
resource "kubernetes_secret_v1" "cluster" {{
  metadata {{
    name        = "green"
    namespace   = helm_release.argocd.namespace
    annotations = {{ cluster_name = "green", environment = "dev", aws_account_id = "012345678901" }}
    labels = {{
      "argocd.argoproj.io/secret-type" = "cluster"
      cluster_name = "green", environment = "dev", enable_argocd = "true", enable_cert_manager = "true"
    }}
  }}
  data = {{ name = "green", server = "https://kubernetes.default.svc", config = jsonencode({{ tlsClientConfig = {{ insecure = false }} }}) }}
}}
resource "helm_release" "bootstrap" {{
  for_each   = {{ root = file("root.yaml") }}
  name       = each.key
  namespace  = helm_release.argocd.namespace
  chart      = "./resources"
  values     = [yamlencode({{ resource = each.value }})]
  depends_on = [kubernetes_secret_v1.cluster]
}}
"#,
        json!(repository)
    );
    project
        .write("providers.tf", PROVIDERS)
        .write("bridge/main.tf", resources);
    project.write("main.tf", "module \"gitops_bridge\" {\n  source = \"./bridge\"\n}\n");
    let plugins = tools::path("terraform").parent().unwrap().join("../plugins");
    project.tool(
        "terraform",
        &format!("init -no-color -plugin-dir={}", plugins.display()),
    );
}
