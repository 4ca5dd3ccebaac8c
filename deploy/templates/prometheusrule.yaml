{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "monitor.name" . }}
  {{- include "monitor.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- range $path, $_ := .Files.Glob "rules/*.yaml" }}
    {{- $rules := $.Files.Get $path | replace "docs/runbook.md" $.Values.prometheusRule.runbookUrl | fromYaml }}
    {{- toYaml $rules.groups | nindent 4 }}
    {{- end }}
{{- end }}
