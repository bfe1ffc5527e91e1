{{- define "podwire.selector" -}}
app.kubernetes.io/name: podwire-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "podwire.commonLabels" -}}
app.kubernetes.io/part-of: podwire
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "podwire.labels" -}}
{{ include "podwire.selector" . }}
{{ include "podwire.commonLabels" . }}
{{- end }}

{{- define "podwire.controllerLabels" -}}
app.kubernetes.io/name: podwire-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{ include "podwire.commonLabels" . }}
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
{{- $settings := pick .Values "routing" "fastPath" "mtu" "noMasquerade" "services" "dns" "policy" "loadBalancer" "bgp" "podPools" "ingress" "httpPolicy" "conntrack" "healthPort" "metricsAddress" | deepCopy }}
{{- if .Values.dns.enabled }}
  {{- $_ := set $settings.dns "address" (include "podwire.dnsAddress" .) }}
{{- end }}
{{- range $settings | dig "loadBalancer" "addresses" list }}
  {{- include "podwire.checkRange" . }}
{{- end }}
{{- with $settings.loadBalancer }}
  {{- if not .class }}{{ $_ := unset . "class" }}{{ end }}
{{- end }}
{{- with $settings.bgp }}
  {{- $_ := unset . "secrets" }}
{{- end }}
{{- $_ := unset (unset $settings "ingress") "httpPolicy" }}
{{- if include "podwire.ingress" . }}
  {{- $_ := set $settings "ingress" (include "podwire.ingressSettings" . | fromJson) }}
{{- end }}
{{- if include "podwire.httpPolicy" . }}
  {{- $_ := set $settings "httpPolicy" (dict "enabled" true) }}
{{- end }}
{{- /* During an upgrade, older agents read this file too, and refuse keys they do not know. */}}
{{- $defaults := dict
  "policy" `{"audit":false,"enabled":true,"minDomainTtl":60}`
  "loadBalancer" `{"addresses":[],"enabled":false,"ignoreExcludeLabel":false,"metallbNamespace":"metallb-system"}`
  "bgp" `{"podRanges":false,"serviceRanges":false}`
  "podPools" `{"blockSize":{"ipv4":26,"ipv6":122},"enabled":false,"idleSeconds":60,"ranges":[]}` }}
{{- range $key, $default := $defaults }}
  {{- if has (get $settings $key | toJson) (list $default "{}") }}
    {{- $_ := unset $settings $key }}
  {{- end }}
{{- end }}
{{- toPrettyJson $settings }}
{{- end }}

{{/* An address as hexadecimal digits of fixed width after its family's, so that text compares as numbers do. */}}
{{- define "podwire.sortable" -}}
{{- if contains ":" . }}
  {{- $missing := sub 8 (splitList ":" . | compact | len) | max 0 | int }}
  {{- "6" }}
  {{- range lower . | replace "::" (repeat $missing ":0" | printf "%s:") | splitList ":" | compact }}{{ printf "%04s" . }}{{ end }}
{{- else }}
  {{- "4" }}{{ range splitList "." . }}{{ atoi . | printf "%02x" }}{{ end }}
{{- end }}
{{- end }}

{{/* The schema cannot see these faults of a range, and no agent would start with them. */}}
{{- define "podwire.checkRange" -}}
{{- $ends := regexFindAll `[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]*` . 2 }}
{{- $first := first $ends | include "podwire.sortable" }}
{{- $last := last $ends | include "podwire.sortable" }}
{{- if gt $first $last }}
  {{- fail (printf "%s in loadBalancer.addresses ends before it begins. Put the lower address first." .) }}
{{- else if printf "%s %s" $first $last | regexMatch `\b(4(00|7f|a9fe|e)|6(0{31}[01]|fe[89ab]|ff))` }}
  {{- fail (printf "%s in loadBalancer.addresses overlaps a reserved range. Use addresses that other hosts can reach." .) }}
{{- end }}
{{- end }}

{{/* Changes when the agent must restart. It picks up the other DNS settings as it runs, and has no use for ingress. */}}
{{- define "podwire.settingsChecksum" -}}
{{- $settings := omit (include "podwire.settings" . | fromJson) "ingress" }}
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

{{/* A tag of digits in a values file arrives as a float. */}}
{{- define "podwire.image" -}}
{{- $tag := .Values.image.tag }}
{{- .Values.image.repository }}:{{ kindIs "float64" $tag | ternary (int64 $tag) $tag }}
{{- end }}

{{/* The next six give "true" or nothing, by the same tests as the agent's. */}}
{{- define "podwire.loadBalancer" -}}
{{- with .Values.loadBalancer }}{{ if or .enabled .addresses }}true{{ end }}{{ end }}
{{- end }}

{{- define "podwire.bgp" -}}
{{- $bgp := .Values.bgp | default dict }}
{{- if or (include "podwire.loadBalancer" .) (eq .Values.routing "bgp") $bgp.podRanges $bgp.serviceRanges }}true{{ end }}
{{- end }}

{{- define "podwire.podPools" -}}
{{- with .Values.podPools }}{{ if or .enabled .ranges }}true{{ end }}{{ end }}
{{- end }}

{{- define "podwire.controller" -}}
{{- or (include "podwire.bgp" .) (include "podwire.podPools" .) }}
{{- end }}

{{- define "podwire.ingress" -}}
{{- with .Values.ingress }}{{ if .enabled }}true{{ end }}{{ end }}
{{- end }}

{{- define "podwire.httpPolicy" -}}
{{- with .Values.httpPolicy }}{{ if .enabled }}true{{ end }}{{ end }}
{{- end }}

{{- define "podwire.metallbNamespace" -}}
{{- .Values.loadBalancer | default dict | dig "metallbNamespace" "metallb-system" }}
{{- end }}

{{/*
To follow peers and, for load balancers, pools and advertisements, and to notice when their kinds are installed.
The rule for MetalLB's is the cluster's, because their namespace may not exist.
*/}}
{{- define "podwire.balancingRules" -}}
{{- $balancer := include "podwire.loadBalancer" . }}
{{- $ours := $balancer | empty | ternary (list "bgppeers") (list "ipaddresspools" "l2advertisements" "bgpadvertisements" "bgppeers") }}
{{- $groups := dict "podwire.io" $ours }}
{{- if include "podwire.metallbNamespace" . }}
  {{- $_ := set $groups "metallb.io" ($balancer | empty | ternary $ours (append $ours "communities")) }}
{{- end }}
{{- $definitions := list }}
{{- range $group, $resources := $groups }}
  {{- range $resources }}{{ $definitions = append $definitions (printf "%s.%s" . $group) }}{{ end -}}
- apiGroups: [{{ $group }}]
  resources: [{{ join ", " $resources }}]
  verbs: [list, watch]
{{ end -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [{{ join ", " $definitions }}]
  verbs: [list, watch]
{{- end }}
