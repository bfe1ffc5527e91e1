{{- /* The agents may read, by name, the Secrets in bgp.secrets and those that MetalLB's peers name now. */}}
{{- if include "podwire.bgp" . }}
{{- $secrets := .Values.bgp | default dict | dig "secrets" (list "podwire-bgp") }}
{{- $metallb := include "podwire.metallbNamespace" . }}
{{- if and $metallb (.Capabilities.APIVersions.Has "metallb.io/v1beta2/BGPPeer") }}
  {{- range lookup "metallb.io/v1beta2" "BGPPeer" $metallb "" | dig "items" list }}
    {{- with dig "spec" "passwordSecret" "name" "" . }}
      {{- $secrets = append $secrets (printf "%s/%s" $metallb .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $byNamespace := dict }}
{{- range $secrets }}
  {{- $parts := splitList "/" . }}
  {{- $namespace := eq (len $parts) 1 | ternary $.Release.Namespace (first $parts) }}
  {{- $_ := set $byNamespace $namespace (append (dig $namespace list $byNamespace) (last $parts) | uniq) }}
{{- end }}
{{- range $namespace, $names := $byNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podwire-bgp-secrets
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "podwire.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson $names }}
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podwire-bgp-secrets
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "podwire.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podwire-bgp-secrets
subjects:
  - kind: ServiceAccount
    name: podwire-agent
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
