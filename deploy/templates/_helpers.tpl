{{/* A StatefulSet's name may have 52 characters. */}}
{{- define "monitor.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) }}
{{- $name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "monitor.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Ends inside `labels`, so that a caller can add its own. */}}
{{- define "monitor.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "monitor.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "monitor.tokenSecret" -}}
{{ .Values.tokenSecret | default (include "monitor.name" .) }}
{{- end }}
