{{- if include "podwire.ingress" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-gateway
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
rules:
  # To notice when the Gateway API is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range list "gatewayclasses" "gateways" "httproutes" "grpcroutes" "referencegrants" }}
      - {{ . }}.gateway.networking.k8s.io
      {{- end }}
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, httproutes, grpcroutes, referencegrants]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, httproutes/status, grpcroutes/status]
    verbs: [patch]
  # To make sure that a Gateway is gone, before its Service goes.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways]
    verbs: [get]
  # The class is made once its definition is there, with the IngressClass for its owner.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    resourceNames: [{{ (include "podwire.ingressValues" . | fromJson).className | quote }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podwire-gateway
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
rules:
  # One for each Gateway. Their names are not known beforehand, so confinement.yaml narrows this.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, patch, delete]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: podwire-gateway
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "podwire.ingressLabels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: podwire-gateway
subjects:
  - kind: ServiceAccount
    name: podwire-ingress
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
