apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: koordlet
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "koordlet.labels" . | nindent 6 }}
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # One agent holds the node's lock, so a surged pod could never become ready.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "koordlet.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # With nsdelegate, the kernel refuses a container's writes to its own cgroup.
        koordinator.sh/cpuBurst: '{"policy": "none"}'
        koordinator.sh/memoryQOS: '{"policy": "none"}'
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: koordlet
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      {{- if .Values.resctrl.enabled }}
      # Resctrl takes thread ids of the writer's PID namespace.
      hostPID: true
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: koordlet
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/koordlet, run]
          args:
            - --addr=:{{ .Values.metrics.port }}
            {{- with .Values.featureGates }}
            {{- $gates := list }}
            {{- range $name, $open := . }}
            {{- $gates = append $gates (printf "%s=%t" $name $open) }}
            {{- end }}
            - --feature-gates={{ join "," $gates }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # Slow to kill: a restart on an overloaded node only adds load.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the cgroup files, so writing them takes no capability.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if .Values.resctrl.enabled }}
              # Groups are folders in resctrl's root, whose mode is 0555.
              add: [DAC_OVERRIDE]
              {{- end }}
            seccompProfile: {type: RuntimeDefault}
            # Where SELinux enforces, the usual container type may not write to the host's files.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: cgroup, mountPath: /host-cgroup, readOnly: {{ .Values.dryRun }}}
            - {name: state, mountPath: /host-var-run-koordlet, readOnly: {{ .Values.dryRun }}}
            {{- if .Values.resctrl.enabled }}
            - {name: sys-fs, mountPath: /host-sys-fs, readOnly: {{ .Values.dryRun }}}
            {{- end }}
            {{- if .Values.kubeletDir }}
            - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true}
            {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The journal and the lock must outlive the pod.
        - name: state
          hostPath: {path: /var/run/koordlet, type: DirectoryOrCreate}
        {{- if .Values.resctrl.enabled }}
        # Not /sys/fs/resctrl itself: a pod could not start on a node whose CPU has none.
        - name: sys-fs
          hostPath: {path: /sys/fs, type: Directory}
        {{- end }}
        {{- with .Values.kubeletDir }}
        # Not the one file: the kubelet replaces it, and a mount of it would go stale.
        - name: kubelet
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
