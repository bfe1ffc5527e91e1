{{- define "podwire.ingressSelector" -}}
app.kubernetes.io/name: podwire-ingress
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "podwire.ingressLabels" -}}
{{ include "podwire.ingressSelector" . }}
{{ include "podwire.commonLabels" . }}
{{- end }}

{{/* As in values.yaml, which `helm upgrade --reuse-values` does not read. */}}
{{- define "podwire.ingressDefaults" -}}
enabled: false
className: podwire
defaultClass: false
takeOver: []
updateStatus: true
publishAddresses: []
defaultCertificate: null
secretNamespaces: []
hsts: true
accessLog: true
service:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  loadBalancerClass: null
  loadBalancerSourceRanges: []
  externalIPs: []
  httpNodePort: null
  httpsNodePort: null
  annotations: {}
replicas: 2
shutdownDelaySeconds: 10
drainSeconds: 240
resources: {requests: {cpu: 100m, memory: 64Mi}}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
podAnnotations: {}
{{- end }}

{{/* The values under `ingress`, with those defaults, as JSON. Sprig's merge would take false and 0 for absent. */}}
{{- define "podwire.ingressValues" -}}
{{- $values := include "podwire.ingressDefaults" . | fromYaml }}
{{- $given := .Values.ingress | default dict }}
{{- range $key, $value := omit $given "service" }}{{ $_ := set $values $key $value }}{{ end }}
{{- range $key, $value := $given.service }}{{ $_ := set $values.service $key $value }}{{ end }}
{{- toJson $values }}
{{- end }}

{{/* Those of them that go into the configuration file. */}}
{{- define "podwire.ingressSettings" -}}
{{- $values := include "podwire.ingressValues" . | fromJson }}
{{- $settings := pick $values "enabled" "className" "takeOver" "updateStatus" "publishAddresses" "defaultCertificate" "hsts" "accessLog" }}
{{- with include "podwire.secretNamespaces" . | fromJsonArray }}
  {{- $_ := set $settings "secretNamespaces" . }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{/* The namespaces whose Secrets the ingress may read, as JSON. None stands for all. */}}
{{- define "podwire.secretNamespaces" -}}
{{- $values := include "podwire.ingressValues" . | fromJson }}
{{- $namespaces := $values.secretNamespaces | default list }}
{{- if and $namespaces $values.defaultCertificate }}
  {{- $namespaces = splitList "/" $values.defaultCertificate | first | append $namespaces }}
{{- end }}
{{- uniq $namespaces | toJson }}
{{- end }}
