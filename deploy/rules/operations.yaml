# Whether the monitor itself works.
groups:
  - name: prevalence-operations
    rules:
      # A target is a daemon if it has answered as one, or if its job's name says so.
      - record: instance:prevalence_up:bool
        expr: |
          up and on (job, instance)
            (last_over_time(prevalence_build_info[1d]) or up{job=~".*prevalence-monitor.*"})

      - alert: PrevalenceDaemonDown
        expr: instance:prevalence_up:bool == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: prevalence-monitor at {{ $labels.instance }} cannot be scraped
          description: >-
            Its models are not watched, and their alerts will resolve for want of data.
            Prometheus's targets page gives the error; 401 means a wrong token.
          runbook_url: docs/runbook.md#prevalencedaemondown

      - alert: PrevalenceDaemonAbsent
        expr: |
          group by (job) (last_over_time(instance:prevalence_up:bool[1d]))
            unless on (job) instance:prevalence_up:bool
          or absent_over_time(instance:prevalence_up:bool[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            Prometheus has no prevalence-monitor target{{ with $labels.job }} in job {{ . }}{{ end }}
          description: >-
            Nothing is scraped, so no other alert can fire. Check the deployment and the scrape
            config or ServiceMonitor.
          runbook_url: docs/runbook.md#prevalencedaemonabsent

      - alert: PrevalenceEstimateFailing
        expr: max without (segment, prevalence_state) (prevalence_state{prevalence_state="error"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The estimate for {{ $labels.model }} is failing
          description: >-
            The model or one of its segments is in the state error on {{ $labels.instance }}.
            The status page gives the reason. A common one is a server that sends hard labels.
          runbook_url: docs/runbook.md#prevalenceestimatefailing

      - record: model:prevalence_rejected_rows:increase30m
        expr: sum without (instance, pod) (increase(prevalence_rejected_rows_total[30m]))

      - alert: PrevalenceRowsRejected
        expr: |
          sum without (reason) (model:prevalence_rejected_rows:increase30m) >= 10
          unless sum without (reason) (model:prevalence_rejected_rows:increase30m)
            <= 0.01 * sum without (instance, pod, source) (increase(prevalence_rows_total[30m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Rows for {{ $labels.model }} are being rejected
          description: |-
            {{- $own := "" }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end -}}
            About {{ printf "%.0f" $value }} rows in 30 minutes, over 1% of the traffic
            {{- range printf "topk(1, model:prevalence_rejected_rows:increase30m{%s})" $own | query }}, mostly for {{ .Labels.reason }}{{ end -}}
            . The estimate leaves them out. The status page shows the latest.
          runbook_url: docs/runbook.md#prevalencerowsrejected

      # A series begins at its first count, which increase() would miss.
      - record: model:prevalence_misaddressed_requests:increase30m
        expr: |
          sum without (instance, pod) (
            prevalence_misaddressed_requests_total
              unless last_over_time(prevalence_misaddressed_requests_total[1d] offset 30m)
            or increase(prevalence_misaddressed_requests_total[30m]))

      # One alert for all names, since senders choose them.
      - alert: PrevalenceRequestsMisaddressed
        expr: sum without (model) (model:prevalence_misaddressed_requests:increase30m) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Scores or labels are sent to a model that is not configured
          description: |-
            {{- $own := "model!=\"\"" }}
            {{- range $name, $text := $labels }}{{ $own = printf "%s,%s=%q" $own $name $text }}{{ end -}}
            They are refused. Mend the name in the sender, or add the model. Requests in 30 minutes:
            {{- range printf "sort_desc(topk(3, model:prevalence_misaddressed_requests:increase30m{%s} > 0))" $own | query }}
            - about {{ printf "%.0f to %q" .Value .Labels.model }}
            {{- end }}
          runbook_url: docs/runbook.md#prevalencerequestsmisaddressed

      - alert: PrevalenceSourceDown
        expr: prevalence_source_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.source }} source of {{ $labels.model }} is down
          description: >-
            {{ $labels.instance }} cannot read {{ $labels.target }}. Its log gives the error.
            It keeps trying, and catches up by itself.
          runbook_url: docs/runbook.md#prevalencesourcedown

      - alert: PrevalenceStateTopicUnusable
        expr: max without (model) (prevalence_state_topic_error)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The state topic of {{ $labels.target }} cannot be used
          description: >-
            Scores are still read, but a model that moves from {{ $labels.instance }} to another
            replica loses its alerts and history. The cause: {{ $labels.reason }}
          runbook_url: docs/runbook.md#prevalencestatetopicunusable

      - alert: PrevalenceSourceLagging
        expr: prevalence_source_lag_messages > 10000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.source }} source of {{ $labels.model }} is behind
          description: >-
            {{ $labels.instance }} has {{ $value | humanize }} messages of {{ $labels.target }}
            left to read, so a shift would be seen late.
          runbook_url: docs/runbook.md#prevalencesourcelagging

      # The count is stored, and mostly rises just after an outage, when increase() has no start.
      - record: instance:prevalence_source_lost_messages:increase1h
        expr: |
          max without (model) (
            prevalence_source_lost_messages_total
              - last_over_time(prevalence_source_lost_messages_total[7d] offset 1h) > 0
            or prevalence_source_lost_messages_total
              - min_over_time(prevalence_source_lost_messages_total[1h]))

      - alert: PrevalenceMessagesLost
        expr: instance:prevalence_source_lost_messages:increase1h > 0
        labels:
          severity: warning
        annotations:
          summary: Messages of {{ $labels.target }} were removed before they were read
          description: >-
            {{ $labels.instance }} found {{ $value | humanize }} of them gone in the last hour.
            No estimate has their rows. Have {{ $labels.source }} keep messages longer.
          runbook_url: docs/runbook.md#prevalencemessageslost

      # Labels that did not join are still waiting or have been given up.
      - alert: PrevalenceFewLabelsJoin
        expr: |
          sum without (instance, pod) (
            delta(prevalence_labels_waiting[6h]) + increase(prevalence_unmatched_labels_total[6h]))
          / (sum without (instance, pod) (increase(prevalence_labels_total[6h])) >= 50)
          > 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Most labels for {{ $labels.model }} find no row
          description: >-
            About {{ $value | humanizePercentage }} of the last six hours' labels match no scored
            row, and the audit cannot use them. Check that scores and labels carry the same ids.
          runbook_url: docs/runbook.md#prevalencefewlabelsjoin

      - alert: PrevalenceNotificationsFailing
        expr: prevalence_notifications_pending > 0 and increase(prevalence_notification_failures_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: prevalence-monitor at {{ $labels.instance }} cannot send its notifications
          description: >-
            A URL in its notify list has failed for ten minutes, and the log says which.
            It keeps trying. Notices that wait: {{ $value }}.
          runbook_url: docs/runbook.md#prevalencenotificationsfailing

      # An average, because a disk that stalls on and off would keep restarting a plain wait.
      - alert: PrevalenceStoreDegraded
        expr: avg_over_time(prevalence_store_healthy[5m]) < 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: prevalence-monitor at {{ $labels.instance }} cannot save its state
          description: >-
            Estimates go on from memory, but a restart now would lose the newest rows.
            Check the state folder's disk for space and speed.
          runbook_url: docs/runbook.md#prevalencestoredegraded

      - alert: PrevalenceStoreDamaged
        expr: prevalence_store_damaged_files > 0
        labels:
          severity: warning
        annotations:
          summary: prevalence-monitor at {{ $labels.instance }} set a damaged state file aside
          description: >-
            It started again with empty windows. Move the damaged file out of the state folder
            to clear this alert.
          runbook_url: docs/runbook.md#prevalencestoredamaged

      - alert: PrevalenceReloadFailed
        expr: prevalence_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: prevalence-monitor at {{ $labels.instance }} refused its new config
          description: >-
            The old settings are still running, but a restart would fail.
            The log and `prevalence-monitor check` name the fault.
          runbook_url: docs/runbook.md#prevalencereloadfailed
