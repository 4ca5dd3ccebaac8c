apiVersion: v1
kind: Service
metadata:
  name: {{ include "monitor.name" . }}
  {{- include "monitor.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "monitor.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 19464, targetPort: http}
