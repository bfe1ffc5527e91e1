{{- if include "podwire.controller" . }}
{{- $values := .Values.controller | default dict }}
{{- $port := dig "healthPort" 10457 $values | int }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podwire-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.controllerLabels" . | nindent 4 }}
spec:
  replicas: {{ dig "replicas" 1 $values | int }}
  selector:
    matchLabels:
      app.kubernetes.io/name: podwire-controller
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  strategy:
    # A node has room for one, because of the port, and there may be only one node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        {{- include "podwire.controllerLabels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "podwire.settingsChecksum" . | quote }}
    spec:
      serviceAccountName: podwire-controller
      priorityClassName: system-cluster-critical
      # Pods may get their addresses from it, so it must start where there is no pod network yet.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      # Not every taint, as for the agent: it must leave a node that is drained or dead.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
        {{- with $values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      nodeSelector:
        {{- dig "nodeSelector" (dict "kubernetes.io/os" "linux") $values | toYaml | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: controller
          image: {{ include "podwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --api-server={{ .Values.apiServer }}
            - --config=/etc/podwire/settings.json
            - --namespace={{ .Release.Namespace }}
            - --health-port={{ $port }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - {name: health, containerPort: {{ $port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- dig "resources" (dict "requests" (dict "cpu" "10m" "memory" "32Mi")) $values | toYaml | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/podwire, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: podwire-agent}
{{- end }}
