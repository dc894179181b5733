# What `argoboot status` needs for the argo-cd chart, cert-manager and root apps. Add any other group that you install.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: argoboot-status}
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets, services, serviceaccounts, namespaces, pods, pods/log, events, nodes]
    verbs: [get, list, watch]
  - apiGroups:
      - apps
      - batch
      - policy
      - autoscaling
      - coordination.k8s.io
      - networking.k8s.io
      - rbac.authorization.k8s.io
      - apiextensions.k8s.io
      - admissionregistration.k8s.io
      - argoproj.io
      - cert-manager.io
      - acme.cert-manager.io
    resources: ["*"]
    verbs: [get, list, watch]
