{{- if not .Values.tokenSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "monitor.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "monitor.name" . }}
  {{- include "monitor.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $installed | quote }}
  post-token: {{ dig "data" "post-token" (randAlphaNum 40 | b64enc) $installed | quote }}
{{- end }}
