{{- /*
These are templates, because Helm installs the folder crds/ once and never on an upgrade. They are kept on
uninstall, since a definition takes its objects with it. The fields are MetalLB's.
*/}}
{{- define "podwire.crd" -}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ lower .kind }}s.podwire.io
  labels:
    {{- include "podwire.commonLabels" .root | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: podwire.io
  scope: Cluster
  names:
    kind: {{ .kind }}
    plural: {{ lower .kind }}s
    singular: {{ lower .kind }}
    categories: [podwire]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        {{- toYaml .columns | nindent 8 }}
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Accepted")].message'}
      schema:
        openAPIV3Schema:
          type: object
          description: {{ .description | quote }}
          {{- if .required }}
          required: [spec]
          {{- end }}
          properties:
            spec:
              type: object
              {{- with .required }}
              required: {{ toJson . }}
              {{- end }}
              {{- $rules := .rules | default list }}
              {{- range .edits }}
                {{- $rule := printf "(%s) || !(%s)" .rule (replace "self" "oldSelf" .rule) }}
                {{- $rules = append $rules (dict "rule" $rule "message" (print "this edit would end the sessions: " .message)) }}
              {{- end }}
              {{- with $rules }}
              x-kubernetes-validations: {{ toJson . }}
              {{- end }}
              properties:
                {{- toYaml .spec | nindent 16 }}
            status:
              type: object
              properties:
                {{- with .status }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
{{- end }}

{{- $file := .Files.Get "resources.yaml" | fromYaml }}
{{- range $kind, $resource := required "resources.yaml cannot be read" $file.kinds }}
{{- if eq $kind "BGPPeer" }}
  {{- $_ := set $resource.spec.passwordSecret.properties.namespace "default" $.Release.Namespace }}
{{- end }}
{{ include "podwire.crd" (merge (dict "kind" $kind "root" $) $resource) }}
{{- end }}
