# Runs argoboot inside the cluster that it bootstraps. Build the image from the Dockerfile, and first put the config in
# a ConfigMap: kubectl -n kube-system create configmap argoboot --from-file=argoboot.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: argoboot, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: argoboot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: argoboot, namespace: kube-system}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: argoboot, namespace: kube-system}
spec:
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: argoboot
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: argoboot
          image: registry.example.com/argoboot:0.1.0
          args: [up, --file, /config/argoboot.yaml]
          resources:
            requests: {cpu: 200m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /config, readOnly: true}]
      volumes: [{name: config, configMap: {name: argoboot}}]
