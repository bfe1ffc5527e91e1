{{- if include "podwire.ingress" . }}
{{- $secretNamespaces := include "podwire.secretNamespaces" . | fromJsonArray }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podwire-ingress
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-ingress
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [list, watch]
  {{- if not $secretNamespaces }}
  # Any namespace's Ingress may name a Secret. Only those that are named are kept.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  {{- if (include "podwire.ingressValues" . | fromJson).updateStatus }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podwire-ingress
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
rules:
  # RBAC cannot limit this verb to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podwire-ingress]
    verbs: [get, patch]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: podwire-ingress
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "podwire.ingressLabels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: podwire-ingress
subjects:
  - kind: ServiceAccount
    name: podwire-ingress
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- range $secretNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podwire-ingress-secrets
  namespace: {{ quote . }}
  labels:
    {{- include "podwire.ingressLabels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podwire-ingress-secrets
  namespace: {{ quote . }}
  labels:
    {{- include "podwire.ingressLabels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podwire-ingress-secrets
subjects:
  - kind: ServiceAccount
    name: podwire-ingress
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
