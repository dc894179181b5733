# `argoboot plan` shows what this would do, and `argoboot up` does it.
# For completion in an editor: argoboot schema > argoboot.schema.json

vars:
  domain: argocd.example.com

cluster:
  # The current kubeconfig context, unless you name one here, or an EKS cluster:
  # context: my-cluster
  # eks: {name: my-cluster, region: eu-west-1}
  name: in-cluster
  # Labels and annotations of the cluster secret, for ApplicationSets to select and read.
  addons:
    enable_metrics_server: true
  metadata:
    # addons_repo_url: https://github.com/example/addons.git
    addons_repo_path: bootstrap
    addons_repo_revision: HEAD

# For a private repository. Export GIT_TOKEN before you run argoboot.
# secrets:
#   git_token: {env: GIT_TOKEN}
# repositories:
#   addons: {url: https://github.com/example/addons.git, username: git, password: "{{ secrets.git_token }}"}

argocd:
  version: 9.4.3
  values: [values.yaml.tera]

# The root ApplicationSet, which needs addons_repo_url above.
# apps: [bootstrap/addons.yaml]
