{{- /* A Service that this release made must be rendered again, or an upgrade would delete it. */}}
{{- $existing := lookup "v1" "Service" "kube-system" "kube-dns" }}
{{- $ours := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) .Release.Name }}
{{- if and .Values.dns.enabled .Values.createDnsService (or (not $existing) $ours) }}
{{- $address := include "podwire.dnsAddress" . }}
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
{{- end }}
