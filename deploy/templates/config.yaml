{{- if .Values.config }}
{{- if not (kindIs "string" .Values.config) }}
  {{- fail "config must be text. Use --set-file config=config.yaml, or write `config: |`." }}
{{- end }}
{{- $config := regexReplaceAll "(?m)^(listen|state_dir):.*$" (trimPrefix "\ufeff" .Values.config) "" }}
{{- $config = print $config "\nlisten: 0.0.0.0:19464\nstate_dir: /var/lib/prevalence-monitor\n" }}
{{- $parsed := fromYaml $config }}
{{- if not (and $parsed.models $parsed.listen) }}
  {{- fail "config is not block-style YAML with the key `models`. Try it with `prevalence-monitor check`." }}
{{- end }}
{{- range $key := list "token_file" "post_token_file" "tls" }}
  {{- if get $parsed $key }}
    {{- fail (printf "config sets %s, whose files the chart does not mount. Remove it: the tokens come from tokenSecret, and TLS from your ingress or mesh." $key) }}
  {{- end }}
{{- end }}
{{- $size := len $config }}
{{- range $name, $text := .Values.references }}
  {{- if not (kindIs "string" $text) }}
    {{- fail (printf "references.%s is not a file's text. Escape the dot in its name: --set-file 'references.%[1]s\\.csv=%[1]s.csv'" $name) }}
  {{- end }}
  {{- if or (hasSuffix ".gz" $name) (hasSuffix ".parquet" $name) (contains "\x00" $text) (contains "\\ufffd" (toJson $text)) }}
    {{- fail (printf "references: %s is not UTF-8 text, and Helm would garble it. Put it on referenceVolume." $name) }}
  {{- end }}
  {{- $size = add $size (len $text) }}
{{- end }}
{{- /* The release's Secret holds 1 MiB, and has each file twice, gzipped and in base64. */}}
{{- if gt $size 650000 }}
  {{- fail "config and references are over 650 kB, which is about all that Helm can store with a release. Put the references on referenceVolume." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "monitor.name" . }}
  {{- include "monitor.metadata" . | nindent 2 }}
data:
  {{- merge (dict "config.yaml" $config) .Values.references | toYaml | nindent 2 }}
{{- else if or .Values.references .Values.referenceVolume }}
  {{- fail "references are given without a config. Add --set-file config=config.yaml." }}
{{- end }}
