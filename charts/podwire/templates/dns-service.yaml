{{- /* A Service that this release made must be rendered again, or an upgrade would delete it. */}}
{{- $existing := lookup "v1" "Service" "kube-system" "kube-dns" }}
{{- $ours := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) .Release.Name }}
{{- if and .Values.dns.enabled .Values.createDnsService (or (not $existing) $ours) }}
{{- if and (not .Values.services.enabled) (ne .Release.Namespace "kube-system") }}
  {{- fail "Beside kube-proxy, install into kube-system: from anywhere else the Service kube-dns cannot select the agents, and kube-proxy would refuse every query." }}
{{- end }}
{{- /* A ClusterIP cannot be changed. The agents answer on dns.address all the same. */}}
{{- $address := dig "spec" "clusterIP" (include "podwire.dnsAddress" .) $existing }}
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
    k8s-app: kube-dns
spec:
  clusterIP: {{ $address | quote }}
  ipFamilies: [{{ ternary "IPv6" "IPv4" (contains ":" $address) }}]
  # Each agent answers for its own node. The endpoints are for kube-proxy, which rejects a Service without any.
  selector:
    {{- include "podwire.selector" . | nindent 4 }}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
    {{- $metrics := .Values.metricsAddress | default "127.0.0.1:10249" }}
    {{- if not (regexMatch `^(127\.|\[::1\])` $metrics) }}
    # Where monitors that were made for CoreDNS look.
    - {name: metrics, port: 9153, protocol: TCP, targetPort: {{ splitList ":" $metrics | last }}}
    {{- end }}
{{- end }}
