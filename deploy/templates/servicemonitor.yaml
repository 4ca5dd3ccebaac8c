{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "monitor.name" . }}
  {{- include "monitor.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "monitor.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "monitor.tokenSecret" . | quote }}, key: token}
      relabelings:
        # Alerts are grouped and dashboards filtered by job, so it must tell namespaces apart.
        - targetLabel: job
          replacement: {{ .Release.Namespace }}/{{ include "monitor.name" . }}
        # A pod's address changes at each restart; its name does not.
        - targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_name]
{{- end }}
