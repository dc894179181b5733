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
    - matrix:
        generators:
          - clusters:
              selector:
                # Each cluster with this label, which argoboot sets unless `addons` says otherwise.
                matchLabels:
                  enable_argocd: "true"
          # One Application for a cluster that has addons_repo_url in its metadata, and none for any other.
          - list:
              elements: []
              elementsYaml: '[{{ if index .metadata.annotations "addons_repo_url" }}{}{{ end }}]'
  template:
    metadata:
      name: "addons-{{ .nameNormalized }}"
    spec:
      project: default
      source:
        repoURL: "{{ .metadata.annotations.addons_repo_url }}"
        path: '{{ index .metadata.annotations "addons_repo_path" | default "bootstrap" }}'
        targetRevision: '{{ index .metadata.annotations "addons_repo_revision" | default "HEAD" }}'
        directory:
          recurse: true
      destination:
        name: "{{ .name }}"
        namespace: argocd
      syncPolicy:
        automated: {}
