apiVersion: v1
kind: ConfigMap
metadata:
  name: podwire-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
data:
  settings.json: |
    {{- include "podwire.settings" . | nindent 4 }}
