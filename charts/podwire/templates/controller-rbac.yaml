{{- if include "podwire.controller" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podwire-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.controllerLabels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-controller
  labels:
    {{- include "podwire.controllerLabels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if or (include "podwire.loadBalancer" .) (include "podwire.podPools" .) }}
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  {{- end }}
  {{- if include "podwire.loadBalancer" . }}
  # A pool may be for some namespaces only.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To give a Service its address, and to record the pool.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [podwire.io]
    resources: [ipaddresspools/status, l2advertisements/status, bgpadvertisements/status]
    verbs: [get, patch]
  {{- end }}
  {{- if include "podwire.bgp" . }}
  - apiGroups: [podwire.io]
    resources: [bgppeers/status]
    verbs: [get, patch]
  {{- include "podwire.balancingRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podwire-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.controllerLabels" . | nindent 4 }}
rules:
  # RBAC cannot limit this verb to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podwire-controller]
    verbs: [get, patch]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: podwire-controller
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "podwire.controllerLabels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: podwire-controller
subjects:
  - kind: ServiceAccount
    name: podwire-controller
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
