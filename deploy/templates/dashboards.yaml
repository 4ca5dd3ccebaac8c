{{- if .Values.dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "monitor.name" . }}-dashboards
  {{- include "monitor.metadata" . | nindent 2 }}
    {{- with .Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
