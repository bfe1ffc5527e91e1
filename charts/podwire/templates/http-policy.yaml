{{- define "podwire.httpPolicySelector" -}}
type: object
properties:
  matchLabels:
    type: object
    additionalProperties: {type: string}
  matchExpressions:
    type: array
    items:
      type: object
      required: [key, operator]
      properties:
        key: {type: string}
        operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
        values: {type: array, items: {type: string}}
{{- end }}
{{- if include "podwire.httpPolicy" . }}
{{- if eq (include "podwire.policy" .) "ignored" }}
  {{- fail "httpPolicy.enabled needs policy.enabled, because an HTTPPolicy narrows what NetworkPolicy allows." }}
{{- end }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httppolicies.podwire.io
  labels:
    {{- include "podwire.commonLabels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: podwire.io
  scope: Namespaced
  names: {kind: HTTPPolicy, plural: httppolicies, singular: httppolicy, categories: [podwire]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pods, type: string, jsonPath: .spec.podSelector.matchLabels}
        - {name: Ports, type: string, jsonPath: .spec.ports}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Narrows what NetworkPolicy allows on some ports to some HTTP requests.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [podSelector, ports]
              properties:
                podSelector:
                  description: The servers, in this namespace. An empty one selects all.
                  {{- include "podwire.httpPolicySelector" . | nindent 18 }}
                ports:
                  description: The pods' own TCP ports, by number or name. They must speak HTTP without TLS.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items:
                    x-kubernetes-int-or-string: true
                    minimum: 1
                    maximum: 65535
                    maxLength: 15
                    pattern: ^[a-z0-9-]*[a-z][a-z0-9-]*$
                rules:
                  description: A request must match one rule of some policy for its port. Any other gets 403.
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    properties:
                      from:
                        description: As in a NetworkPolicy. Without it, any client that NetworkPolicy admits.
                        type: array
                        minItems: 1
                        maxItems: 100
                        items:
                          type: object
                          minProperties: 1
                          properties:
                            podSelector:
                              {{- include "podwire.httpPolicySelector" . | nindent 30 }}
                            namespaceSelector:
                              {{- include "podwire.httpPolicySelector" . | nindent 30 }}
                            ipBlock:
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string}
                                except: {type: array, items: {type: string}}
                      methods:
                        description: Without it, any method. GET does not imply HEAD.
                        type: array
                        minItems: 1
                        maxItems: 100
                        items: {type: string, pattern: '^[A-Z-]{1,32}$'}
                      paths:
                        description: Without it, any path. The query is never looked at.
                        type: array
                        minItems: 1
                        maxItems: 100
                        items:
                          type: object
                          minProperties: 1
                          maxProperties: 1
                          properties:
                            exact: {type: string, maxLength: 1024, pattern: '^/[^?*#]*$'}
                            prefix:
                              description: Of whole segments, so /api matches /api/v1 and not /apis.
                              type: string
                              maxLength: 1024
                              pattern: '^/[^?*#]*$'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-agent-http-policy
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
rules:
  - apiGroups: [podwire.io]
    resources: [httppolicies]
    verbs: [list, watch]
  # To notice when that kind is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [httppolicies.podwire.io]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podwire-agent-http-policy
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podwire-agent-http-policy
subjects:
  - kind: ServiceAccount
    name: podwire-agent
    namespace: {{ .Release.Namespace }}
---
# Whoever may write a namespace's NetworkPolicies may write these.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-http-policy-editor
  labels:
    {{- include "podwire.commonLabels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [podwire.io]
    resources: [httppolicies]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- else if .Capabilities.APIVersions.Has "podwire.io/v1alpha1/HTTPPolicy" }}
{{- /* It was on once, and the definition was kept. No agent would enforce a policy now, so there must be none. */}}
{{- range lookup "podwire.io/v1alpha1" "HTTPPolicy" "" "" | dig "items" list }}
  {{- fail (printf "Without httpPolicy.enabled=true, the ports that HTTPPolicy %s/%s selects would be open. Set it, or delete all HTTPPolicies first." .metadata.namespace .metadata.name) }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podwire-http-policy-off
  labels:
    {{- include "podwire.commonLabels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [podwire.io], apiVersions: ["*"], resources: [httppolicies], operations: [CREATE]}
  validations:
    - expression: "false"
      message: nothing would enforce it; upgrade podwire's chart with --set httpPolicy.enabled=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podwire-http-policy-off
  labels:
    {{- include "podwire.commonLabels" . | nindent 4 }}
spec:
  policyName: podwire-http-policy-off
  validationActions: [Deny]
{{- end }}
{{- end }}
