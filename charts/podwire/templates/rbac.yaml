apiVersion: v1
kind: ServiceAccount
metadata:
  name: podwire-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-agent
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # To clear NetworkUnavailable, and for the annotations that tell of this node, such as its MTU.
  # confinement.yaml narrows it to those.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To say why an object is refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if or .Values.services.enabled .Values.dns.enabled (include "podwire.bgp" .) }}
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  {{- end }}
  {{- $policy := ne (include "podwire.policy" .) "ignored" }}
  {{- if or $policy .Values.dns.enabled (include "podwire.podPools" .) }}
  - apiGroups: [""]
    resources: [namespaces{{ if or $policy (and .Values.dns.enabled (eq .Values.dns.podRecords "verified")) }}, pods{{ end }}]
    verbs: [list, watch]
  {{- end }}
  {{- if $policy }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies]
    verbs: [list, watch]
  # To notice when that kind is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusternetworkpolicies.policy.networking.k8s.io]
    verbs: [list, watch]
  {{- end }}
  {{- if include "podwire.bgp" . }}
  {{- include "podwire.balancingRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podwire-agent
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podwire-agent
subjects:
  - kind: ServiceAccount
    name: podwire-agent
    namespace: {{ .Release.Namespace }}
