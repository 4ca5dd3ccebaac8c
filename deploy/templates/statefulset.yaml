# No checksum of the config restarts these pods: the daemon reloads it by itself.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "monitor.name" . }}
  {{- include "monitor.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "monitor.name" . }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "monitor.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "monitor.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      {{- range $key := list "imagePullSecrets" "initContainers" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: prevalence-monitor
          image: {{ .Values.image | quote }}
          {{- if .Values.config }}
          args: [run, /etc/prevalence-monitor/config.yaml]
          {{- else }}
          args: [demo, --listen, "0.0.0.0:19464"]
          {{- end }}
          env:
            - name: PREVALENCE_MONITOR_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "monitor.tokenSecret" . | quote }}, key: token}
            - name: PREVALENCE_MONITOR_POST_TOKEN
              valueFrom:
                secretKeyRef:
                  {name: {{ include "monitor.tokenSecret" . | quote }}, key: post-token, optional: true}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 19464}
          # Ten minutes to fit references and restore windows.
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/prevalence-monitor}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.config }}
            - {name: config, mountPath: /etc/prevalence-monitor, readOnly: true}
            {{- end }}
            {{- if .Values.referenceVolume }}
            - {name: references, mountPath: /references, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.config }}
        - {name: config, configMap: {name: {{ include "monitor.name" . }}}}
        {{- end }}
        {{- with .Values.referenceVolume }}
        - {{ merge (dict "name" "references") . | toJson }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
