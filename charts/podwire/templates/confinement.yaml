{{- /* RBAC cannot say which objects and fields an account may write. These policies do; see docs/security.md. */}}

{{- /* CEL: `field` is the same before and after, but for the keys that `free` admits. */}}
{{- define "podwire.sameBut" -}}
{{- $new := printf "variables.new.%s.orValue({})" .field }}
{{- $old := printf "variables.old.%s.orValue({})" .field -}}
[{{ $new }}, {{ $old }}].all(side, side.all(key, {{ .free }} || {{ $new }}[?key] == {{ $old }}[?key]))
{{- end }}

{{- /* A write to an object's status can change its labels, owners and annotations too. */}}
{{- define "podwire.keepsMetadata" -}}
{{ include "podwire.sameBut" (dict "field" "?metadata" "free" "key in ['annotations', 'managedFields', 'resourceVersion']") }}
&& {{ include "podwire.sameBut" (dict "field" "metadata.?annotations" "free" .) }}
{{- end }}

{{- define "podwire.confine.agent" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
validations:
  - message: an agent may write only the Node that its pod's token names
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
  - message: of a Node's metadata, an agent may write only podwire's and flannel's annotations
    expression: >-
      {{- include "podwire.keepsMetadata" "key.startsWith('podwire.io/') || key.startsWith('flannel.alpha.coreos.com/')" | nindent 6 }}
  - message: of a Node's status, an agent may write only the condition NetworkUnavailable
    expression: >-
      {{ include "podwire.sameBut" (dict "field" "?status" "free" "key == 'conditions'") }}
      && variables.new.status.?conditions.orValue([]).filter(it, it.type != 'NetworkUnavailable')
      == variables.old.status.?conditions.orValue([]).filter(it, it.type != 'NetworkUnavailable')
{{- end }}

{{- define "podwire.confine.controller" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [services/status], operations: [UPDATE]}
  - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}
validations:
  - message: the controller may create only its own Lease
    expression: request.resource.resource != 'leases' || variables.new.metadata.name == 'podwire-controller'
  - message: of a Service, the controller may write only the balancer's addresses and their annotations
    expression: >-
      request.resource.resource != 'services' ||
      {{ include "podwire.sameBut" (dict "field" "?status" "free" "key == 'loadBalancer'") }} &&
      {{- include "podwire.keepsMetadata" "key in ['podwire.io/controller-term', 'metallb.io/ip-allocated-from-pool', 'metallb.universe.tf/ip-allocated-from-pool']" | nindent 6 }}
{{- end }}

{{- define "podwire.confine.ingress" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE, DELETE]}
  - {apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [ingresses/status], operations: [UPDATE]}
  - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}
validations:
  - message: the ingress may create only its own Lease
    expression: request.resource.resource != 'leases' || variables.new.metadata.name == 'podwire-ingress'
  - message: of an Ingress, the ingress may write only the status
    expression: >-
      request.resource.resource != 'ingresses' ||
      {{- include "podwire.keepsMetadata" "false" | nindent 6 }}
  - message: the ingress may write only the Services of Gateways
    expression: >-
      request.resource.resource != 'services' ||
      (request.operation == 'DELETE' ? variables.old : variables.new).metadata.name.matches('^gateway-.*-[0-9a-f]{16}$')
  - message: a Gateway's Service must select the ingress, which may not give it external IPs
    expression: >-
      request.resource.resource != 'services' || request.operation == 'DELETE' ||
      variables.new.spec.?selector[?'app.kubernetes.io/name'].orValue('') == 'podwire-ingress' &&
      variables.new.spec.?externalIPs.orValue([]) ==
      (request.operation == 'CREATE' ? [] : variables.old.spec.?externalIPs.orValue([]))
{{- end }}

{{- /* 1.30 brought both the policies and the node's name in a pod's token. Reused values may lack the switch. */}}
{{- if and (ne (toString .Values.confineWrites) "false") (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- range $account, $exists := dict "agent" "true" "controller" (include "podwire.controller" .) "ingress" (include "podwire.ingress" .) }}
{{- if $exists }}
{{- $policy := include (print "podwire.confine." $account) $ | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podwire-{{ $account }}
  labels:
    {{- include "podwire.commonLabels" $ | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      {{- toYaml $policy.rules | nindent 6 }}
  matchConditions:
    - name: account
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:podwire-{{ $account }}'
  # Untyped, so that fields which a later Kubernetes adds are compared too.
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    {{- toYaml $policy.validations | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podwire-{{ $account }}
  labels:
    {{- include "podwire.commonLabels" $ | nindent 4 }}
spec:
  policyName: podwire-{{ $account }}
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
