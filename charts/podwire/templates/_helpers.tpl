{{- define "podwire.selector" -}}
app.kubernetes.io/name: podwire-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "podwire.labels" -}}
{{ include "podwire.selector" . }}
app.kubernetes.io/part-of: podwire
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
The address that kubelets give pods as their resolver. Installers agree on the tenth of the Service range,
and default/kubernetes has the first. `helm template` sees no cluster, and gets kubeadm's default.
*/}}
{{- define "podwire.dnsAddress" -}}
{{- $existing := lookup "v1" "Service" "kube-system" "kube-dns" | dig "spec" "clusterIP" "None" }}
{{- $first := lookup "v1" "Service" "default" "kubernetes" | dig "spec" "clusterIP" "10.96.0.1" }}
{{- if .Values.dns.address }}
  {{- .Values.dns.address }}
{{- else if ne $existing "None" }}
  {{- $existing }}
{{- else if contains ":" $first }}
  {{- trimSuffix "1" $first }}a
{{- else }}
  {{- $octets := splitList "." $first }}
  {{- append (initial $octets) (last $octets | atoi | add 9) | join "." }}
{{- end }}
{{- end }}

{{/* The agent's configuration file, as JSON. */}}
{{- define "podwire.settings" -}}
{{- $settings := pick .Values "routing" "fastPath" "mtu" "noMasquerade" "services" "dns" "policy" "conntrack" "healthPort" "metricsAddress" | deepCopy }}
{{- if .Values.dns.enabled }}
  {{- $_ := set $settings.dns "address" (include "podwire.dnsAddress" .) }}
{{- end }}
{{- /* During an upgrade, agents from before policy read this file too, and refuse keys they do not know. */}}
{{- if eq (toJson $settings.policy) `{"audit":false,"enabled":true,"minDomainTtl":60}` }}
  {{- $_ := unset $settings "policy" }}
{{- end }}
{{- toPrettyJson $settings }}
{{- end }}

{{/* Changes when the agent must restart. It picks up the other DNS settings as it runs. */}}
{{- define "podwire.settingsChecksum" -}}
{{- $settings := include "podwire.settings" . | fromJson }}
{{- set $settings "dns" (pick $settings.dns "enabled" "address" "domain" "podRecords") | toJson | sha256sum }}
{{- end }}

{{/* enforced, audited or ignored. `helm upgrade --reuse-values` can leave out the defaults. */}}
{{- define "podwire.policy" -}}
{{- $policy := .Values.policy | default dict }}
{{- dig "enabled" true $policy | ternary (dig "audit" false $policy | ternary "audited" "enforced") "ignored" }}
{{- end }}

{{- define "podwire.healthPort" -}}
{{ .Values.healthPort | default (ternary 10256 10456 .Values.services.enabled) | int }}
{{- end }}
