{{- if include "podwire.podPools" . }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podpools.podwire.io
  labels:
    {{- include "podwire.commonLabels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: podwire.io
  scope: Cluster
  names: {kind: PodPool, plural: podpools, singular: podpool, categories: [podwire]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ranges, type: string, jsonPath: .spec.ranges}
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
        - {name: Held IPv4, type: integer, jsonPath: .status.heldIPv4}
        - {name: Free IPv4, type: integer, jsonPath: .status.freeIPv4}
        - {name: Held IPv6, type: integer, jsonPath: .status.heldIPv6}
        - {name: Free IPv6, type: integer, jsonPath: .status.freeIPv6}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Addresses for pods, which nodes get in blocks as they need them.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [ranges]
              properties:
                ranges:
                  description: Of either family, as in 10.32.0.0/16. They are used in this order.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items: {type: string, format: cidr}
                blockSize:
                  description: The prefix length of new blocks. A block holds three pods fewer than it has addresses.
                  type: object
                  properties:
                    ipv4: {description: 26 if absent., type: integer, minimum: 20, maximum: 30}
                    ipv6: {description: 122 if absent., type: integer, minimum: 64, maximum: 126}
                namespaces:
                  description: >-
                    The pods of these namespaces get this pool's addresses. A pool with neither namespaces nor
                    namespaceSelectors is for all namespaces that have no pool of their own.
                  type: array
                  maxItems: 500
                  items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                namespaceSelectors:
                  description: So do the pods of the namespaces that any of these label selectors matches.
                  type: array
                  maxItems: 500
                  items:
                    type: object
                    properties:
                      matchLabels: {type: object, additionalProperties: {type: string}}
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required: [key, operator]
                          properties:
                            key: {type: string}
                            operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                            values: {type: array, items: {type: string}}
            status:
              description: The counts are of blocks.
              type: object
              properties:
                heldIPv4: {type: integer, format: int64}
                freeIPv4: {type: integer, format: int64}
                heldIPv6: {type: integer, format: int64}
                freeIPv6: {type: integer, format: int64}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podblocks.podwire.io
  labels:
    {{- include "podwire.commonLabels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: podwire.io
  scope: Cluster
  names: {kind: PodBlock, plural: podblocks, singular: podblock, categories: [podwire]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Range, type: string, jsonPath: .spec.range}
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Draining since, type: date, jsonPath: .metadata.deletionTimestamp}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A range that one node has for its pods. podwire's controller creates and removes these.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [node, range]
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a PodBlock cannot change; delete it, and its node returns it once it is empty
              properties:
                node: {type: string, minLength: 1, maxLength: 253}
                range: {description: The object's name follows from it., type: string, format: cidr, maxLength: 64}
                pool: {description: The pool that it was taken from., type: string, maxLength: 253}
{{- range $account := list "agent" "controller" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwire-{{ $account }}-pod-pools
  labels:
    {{- include "podwire.commonLabels" $ | nindent 4 }}
rules:
  - apiGroups: [podwire.io]
    resources: [podpools, podblocks]
    verbs: [list, watch]
  # To notice when those kinds are installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [podpools.podwire.io, podblocks.podwire.io]
    verbs: [list, watch]
  {{- if eq $account "controller" }}
  - apiGroups: [podwire.io]
    resources: [podblocks]
    verbs: [get, create, patch, delete]
  - apiGroups: [podwire.io]
    resources: [podpools/status]
    verbs: [get, patch]
  # To be sure that a Node is gone.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podwire-{{ $account }}-pod-pools
  labels:
    {{- include "podwire.commonLabels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podwire-{{ $account }}-pod-pools
subjects:
  - kind: ServiceAccount
    name: podwire-{{ $account }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
