# Does what a network's own DaemonSet does, and so must run before any network exists.
apiVersion: v1
kind: ServiceAccount
metadata: {name: host-probe, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: host-probe}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: host-probe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: host-probe}
subjects:
- {kind: ServiceAccount, name: host-probe, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: host-probe, namespace: kube-system}
spec:
  selector: {matchLabels: {app: host-probe}}
  template:
    metadata: {labels: {app: host-probe}}
    spec:
      serviceAccountName: host-probe
      hostNetwork: true
      hostPID: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
      - name: probe
        image: host-probe:test
        command: [sleep, "2147483647"]
        securityContext: {privileged: true}
        volumeMounts:
        - {name: cni-conf, mountPath: /host/etc/cni/net.d}
        - {name: cni-bin, mountPath: /host/opt/cni/bin}
      volumes:
      - {name: cni-conf, hostPath: {path: /etc/cni/net.d, type: Directory}}
      - {name: cni-bin, hostPath: {path: /opt/cni/bin, type: Directory}}
