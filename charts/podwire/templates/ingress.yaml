{{- if include "podwire.ingress" . }}
{{- $values := include "podwire.ingressValues" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podwire-ingress
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
spec:
  replicas: {{ $values.replicas | int }}
  selector:
    matchLabels:
      {{- include "podwire.ingressSelector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "podwire.ingressLabels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "podwire.ingressSettings" . | sha256sum | quote }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: podwire-ingress
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $values.shutdownDelaySeconds $values.drainSeconds 5 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "podwire.ingressSelector" . | nindent 14 }}
      {{- if semverCompare ">=1.31-0" .Capabilities.KubeVersion.Version }}
      # Under the policy Local, a balancer that must turn to another node breaks connections. So a new pod
      # prefers the node of one that it replaces.
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                mismatchLabelKeys: [pod-template-hash]
                labelSelector:
                  matchLabels:
                    {{- include "podwire.ingressSelector" . | nindent 20 }}
      {{- end }}
      {{- with $values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: ingress
          image: {{ include "podwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - ingress
            - --config=/etc/podwire/settings.json
            - --namespace={{ .Release.Namespace }}
            - --shutdown-delay={{ $values.shutdownDelaySeconds | int }}
            - --drain-seconds={{ $values.drainSeconds | int }}
            {{- range include "podwire.secretNamespaces" . | fromJsonArray }}
            - --secret-namespace={{ . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 10254}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podwire-ingress
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podwire.ingressSelector" . | nindent 6 }}
---
{{- $service := $values.service }}
{{- $exposed := ne $service.type "ClusterIP" }}
apiVersion: v1
kind: Service
metadata:
  name: podwire-ingress
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  ipFamilyPolicy: {{ $service.ipFamilyPolicy }}
  {{- if or $exposed $service.externalIPs }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  {{- with $service.externalIPs }}
  externalIPs: {{ toJson . }}
  {{- end }}
  {{- if eq $service.type "LoadBalancer" }}
  {{- with $service.loadBalancerClass | default (.Values.loadBalancer | default dict).class }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "podwire.ingressSelector" . | nindent 4 }}
  ports:
    {{- range $name, $port := dict "http" 80 "https" 443 }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
      {{- with and $exposed (get $service (print $name "NodePort")) }}
      nodePort: {{ int . }}
      {{- end }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ $values.className | quote }}
  labels:
    {{- include "podwire.ingressLabels" . | nindent 4 }}
  {{- if $values.defaultClass }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
spec:
  controller: podwire.io/ingress
{{- end }}
