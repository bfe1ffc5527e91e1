{{- $probes := kindIs "bool" .Values.podProbes | ternary .Values.podProbes .Values.fastPath -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podwire-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podwire.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podwire.selector" . | nindent 6 }}
  updateStrategy:
    # The other nodes answer DNS for the one whose agent restarts.
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- include "podwire.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "podwire.settingsChecksum" . | quote }}
        {{- if include "podwire.httpPolicy" . }}
        kubectl.kubernetes.io/default-container: agent
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: podwire-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      # The node's resolvers: they find the API server, and are cluster DNS's upstreams.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "podwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --api-server={{ required "Set apiServer to the API server's own HOST:PORT, as `kubectl get endpointslice kubernetes` shows it." .Values.apiServer }}
            - --config=/etc/podwire/settings.json
            - --cni-bin-dir=/host/cni/bin
            - --cni-conf-dir=/host/cni/net.d
            - {{ printf "--cni-bin-dir-on-host=%s" .Values.cni.binDir | quote }}
            - {{ printf "--cni-conf-dir-on-host=%s" .Values.cni.confDir | quote }}
            - --sysctl-dir=/host/sysctl/net
            - --netns-dir=/host/netns
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          readinessProbe:
            httpGet:
              path: /readyz
              port: {{ include "podwire.healthPort" . }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          # Not /livez: that fails when rules are late, which a restart would only make worse.
          livenessProbe:
            httpGet:
              path: /alive
              port: {{ include "podwire.healthPort" . }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # Under SELinux, the usual container type may not write the node's CNI directories.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN
                # For DNS.
                - NET_BIND_SERVICE
                # For the echo requests of `why` and `doctor`, and for balancers' ARP and NDP.
                - NET_RAW
                {{- if or .Values.fastPath $probes }}
                # CAP_BPF is not enough to read the conntrack module's BTF, and a probe enters a pod's namespace.
                - SYS_ADMIN
                {{- end }}
          volumeMounts:
            - {name: settings, mountPath: /etc/podwire, readOnly: true}
            # The CNI plugin runs on the node, and is told these two paths as the agent sees them.
            - {name: run, mountPath: /run/podwire}
            - {name: state, mountPath: /var/lib/podwire}
            - {name: cni-bin, mountPath: /host/cni/bin}
            - {name: cni-conf, mountPath: /host/cni/net.d}
            # The addresses that host-local gave, for a move from another network.
            - {name: host-local, mountPath: /var/lib/cni/networks}
            # A container's own /proc/sys is read-only.
            - {name: sysctl, mountPath: /host/sysctl/net}
            {{- if $probes }}
            - {name: netns, mountPath: /host/netns, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
        {{- if include "podwire.httpPolicy" . }}
        - name: http-guard
          image: {{ include "podwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [http-guard]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.httpPolicy.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            # Only root keeps a capability. The agent knows the guard by its group, and answers it nothing else.
            runAsUser: 0
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # Under SELinux, the usual container type may not use the agent's socket.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # For sockets with the addresses of pods and their clients.
              add: [NET_RAW]
          volumeMounts:
            - {name: run, mountPath: /run/podwire, readOnly: true}
            # It reads what clients send, and has no use for the agent's token.
            - {name: no-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- end }}
      volumes:
        {{- if include "podwire.httpPolicy" . }}
        - name: no-token
          emptyDir: {}
        {{- end }}
        - name: settings
          configMap: {name: podwire-agent}
        - name: run
          hostPath: {path: /run/podwire, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/podwire, type: DirectoryOrCreate}
        - name: cni-bin
          hostPath: {path: {{ .Values.cni.binDir | quote }}, type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: {{ .Values.cni.confDir | quote }}, type: DirectoryOrCreate}
        - name: host-local
          hostPath: {path: /var/lib/cni/networks, type: DirectoryOrCreate}
        - name: sysctl
          hostPath: {path: /proc/sys/net, type: Directory}
        {{- if $probes }}
        - name: netns
          hostPath: {path: {{ .Values.cni.netnsDir | default "/var/run/netns" | quote }}, type: DirectoryOrCreate}
        {{- end }}
