# Argo CD's own release. argoboot installs what this says, and then Argo CD keeps it so.
# It has no finalizer: deleting it mustn't delete Argo CD.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: argocd
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: argocd
  syncPolicy:
    automated:
      selfHeal: true
    # The CRDs are too large for a client-side apply.
    syncOptions: [ServerSideApply=true]
  sources:
    - repoURL: https://argoproj.github.io/argo-helm
      chart: argo-cd
      targetRevision: 9.4.3
      helm:
