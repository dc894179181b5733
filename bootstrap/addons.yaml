# Deploys the folder that the cluster secret's annotations name, as in gitops-bridge.
# The {{ }} here are Argo CD's: argoboot renders only files that end in .tera.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: addons
spec:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  syncPolicy:
    preserveResourcesOnDeletion: true
  generators:
    - clusters:
        selector:
          # Each cluster with this label, which argoboot sets unless `addons` says otherwise.
          matchLabels:
            enable_argocd: "true"
  template:
    metadata:
      name: "addons-{{ .nameNormalized }}"
    spec:
      project: default
      source:
        repoURL: "{{ .metadata.annotations.addons_repo_url }}"
        path: "{{ .metadata.annotations.addons_repo_path }}"
        targetRevision: "{{ .metadata.annotations.addons_repo_revision }}"
        directory:
          recurse: true
      destination:
        name: "{{ .name }}"
        namespace: argocd
      syncPolicy:
        automated: {}
