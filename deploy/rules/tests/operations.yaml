rule_files: [../operations.yaml]

tests:
  - name: a daemon is down under any job name, and other targets are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: 1 1 0x20}
      - {series: 'prevalence_build_info{job="pods", instance="a"}', values: 1 1 stale}
      - {series: 'up{job="pods", instance="other"}', values: 0x20}
      - {series: 'up{job="prevalence-monitor", instance="never"}', values: _ _ 0x20}
    alert_rule_test:
      - {alertname: PrevalenceDaemonDown, eval_time: 5m, exp_alerts: []}
      - alertname: PrevalenceDaemonDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, instance: a}
            exp_annotations:
              summary: prevalence-monitor at a cannot be scraped
              description: >-
                Its models are not watched, and their alerts will resolve for want of data.
                Prometheus's targets page gives the error; 401 means a wrong token.
              runbook_url: docs/runbook.md#prevalencedaemondown
          - exp_labels: {severity: critical, job: prevalence-monitor, instance: never}
            exp_annotations:
              summary: prevalence-monitor at never cannot be scraped
              description: >-
                Its models are not watched, and their alerts will resolve for want of data.
                Prometheus's targets page gives the error; 401 means a wrong token.
              runbook_url: docs/runbook.md#prevalencedaemondown
      - {alertname: PrevalenceDaemonAbsent, eval_time: 15m, exp_alerts: []}

  - name: a job that vanishes is absent, but a replaced pod is not
    interval: 1m
    input_series:
      - {series: 'up{job="gone/prevalence-monitor", instance="a"}', values: 1x5 stale}
      - {series: 'up{job="live/prevalence-monitor", instance="b"}', values: 1x5 stale}
      - {series: 'up{job="live/prevalence-monitor", instance="c"}', values: _x7 1x20}
    alert_rule_test:
      - {alertname: PrevalenceDaemonAbsent, eval_time: 8m, exp_alerts: []}
      - alertname: PrevalenceDaemonAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: gone/prevalence-monitor}
            exp_annotations:
              summary: Prometheus has no prevalence-monitor target in job gone/prevalence-monitor
              description: >-
                Nothing is scraped, so no other alert can fire. Check the deployment and the scrape
                config or ServiceMonitor.
              runbook_url: docs/runbook.md#prevalencedaemonabsent

  - name: nothing was ever scraped
    interval: 1m
    input_series:
      - {series: 'up{job="node", instance="a"}', values: 1x10}
    alert_rule_test:
      - alertname: PrevalenceDaemonAbsent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus has no prevalence-monitor target
              description: >-
                Nothing is scraped, so no other alert can fire. Check the deployment and the scrape
                config or ServiceMonitor.
              runbook_url: docs/runbook.md#prevalencedaemonabsent

  - name: failing segments make one alert
    interval: 1m
    input_series:
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="error"}', values: 0x20}
      - {series: 'prevalence_state{instance="a", model="m", segment="eu", prevalence_state="error"}', values: 0 1 0 1x10}
      - {series: 'prevalence_state{instance="a", model="m", segment="us", prevalence_state="error"}', values: 0 0 0 1x10}
    alert_rule_test:
      - {alertname: PrevalenceEstimateFailing, eval_time: 7m, exp_alerts: []}
      - alertname: PrevalenceEstimateFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, model: m}
            exp_annotations:
              summary: The estimate for m is failing
              description: >-
                The model or one of its segments is in the state error on a. The status page gives
                the reason. A common one is a server that sends hard labels.
              runbook_url: docs/runbook.md#prevalenceestimatefailing

  - name: rejections count above 1% and ten rows, also when no row was ever accepted
    interval: 1m
    input_series:
      - {series: 'prevalence_rejected_rows_total{instance="a", model="m", reason="bad_sum"}', values: 0+90x60}
      - {series: 'prevalence_rejected_rows_total{instance="a", model="m", reason="future"}', values: 0+10x60}
      - {series: 'prevalence_rejected_rows_total{instance="a", model="busy", reason="bad_sum"}', values: 0+100x60}
      - {series: 'prevalence_rows_total{instance="a", model="busy", source="http"}', values: 0+20000x60}
      - {series: 'prevalence_rejected_rows_total{instance="a", model="quiet", reason="bad_sum"}', values: 0x30 2x30}
    alert_rule_test:
      - {alertname: PrevalenceRowsRejected, eval_time: 4m, exp_alerts: []}
      - alertname: PrevalenceRowsRejected
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: Rows for m are being rejected
              description: >-
                About 3000 rows in 30 minutes, over 1% of the traffic, mostly for bad_sum. The
                estimate leaves them out. The status page shows the latest.
              runbook_url: docs/runbook.md#prevalencerowsrejected

  - name: a source stays down, and then stays behind
    interval: 1m
    input_series:
      - {series: 'prevalence_source_up{instance="a", model="m", source="kafka", target="scores"}', values: 1 0 1 0x9 1x30}
      - {series: 'prevalence_source_lag_messages{instance="a", model="m", source="kafka", target="scores"}', values: 0x12 50000x20}
    alert_rule_test:
      - {alertname: PrevalenceSourceDown, eval_time: 7m, exp_alerts: []}
      - alertname: PrevalenceSourceDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: m, source: kafka, target: scores}
            exp_annotations:
              summary: The kafka source of m is down
              description: >-
                a cannot read scores. Its log gives the error. It keeps trying, and catches up by
                itself.
              runbook_url: docs/runbook.md#prevalencesourcedown
      - {alertname: PrevalenceSourceLagging, eval_time: 20m, exp_alerts: []}
      - alertname: PrevalenceSourceLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: m, source: kafka, target: scores}
            exp_annotations:
              summary: The kafka source of m is behind
              description: >-
                a has 50k messages of scores left to read, so a shift would be seen late.
              runbook_url: docs/runbook.md#prevalencesourcelagging

  - name: a state topic that cannot be made is told once, with the broker's reason
    interval: 1m
    input_series:
      - {series: 'prevalence_state_topic_error{instance="a", model="m", target="scores", reason="no right"}', values: 1x10}
      - {series: 'prevalence_state_topic_error{instance="a", model="n", target="scores", reason="no right"}', values: 1x10}
    alert_rule_test:
      - {alertname: PrevalenceStateTopicUnusable, eval_time: 3m, exp_alerts: []}
      - alertname: PrevalenceStateTopicUnusable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, target: scores, reason: no right}
            exp_annotations:
              summary: The state topic of scores cannot be used
              description: >-
                Scores are still read, but a model that moves from a to another replica loses its
                alerts and history. The cause: no right
              runbook_url: docs/runbook.md#prevalencestatetopicunusable

  - name: a loss is told once for all models, also when it is found after a long outage
    interval: 10m
    input_series:
      - series: 'prevalence_source_lost_messages_total{instance="a", model="m", source="redis", target="scores"}'
        values: 0 0 30x10 stale _x17 4030x20
      - series: 'prevalence_source_lost_messages_total{instance="a", model="n", source="redis", target="scores"}'
        values: 0 0 30x10 stale _x17 4030x20
    alert_rule_test:
      - {alertname: PrevalenceMessagesLost, eval_time: 11m, exp_alerts: []}
      - alertname: PrevalenceMessagesLost
        eval_time: 21m
        exp_alerts:
          - exp_labels: &lost {severity: warning, instance: a, source: redis, target: scores}
            exp_annotations:
              summary: Messages of scores were removed before they were read
              description: >-
                a found 30 of them gone in the last hour. No estimate has their rows. Have redis
                keep messages longer.
              runbook_url: docs/runbook.md#prevalencemessageslost
      - {alertname: PrevalenceMessagesLost, eval_time: 91m, exp_alerts: []}
      - alertname: PrevalenceMessagesLost
        eval_time: 321m
        exp_alerts:
          - exp_labels: *lost
            exp_annotations:
              summary: Messages of scores were removed before they were read
              description: >-
                a found 4k of them gone in the last hour. No estimate has their rows. Have redis
                keep messages longer.
              runbook_url: docs/runbook.md#prevalencemessageslost
      - {alertname: PrevalenceMessagesLost, eval_time: 391m, exp_alerts: []}

  - name: labels that wait or were given up have not joined, and a handful proves nothing
    interval: 1m
    input_series:
      - {series: 'prevalence_labels_total{instance="a", model="m"}', values: 0+10x420}
      - {series: 'prevalence_labels_waiting{instance="a", model="m"}', values: 0+6x420}
      - {series: 'prevalence_unmatched_labels_total{instance="a", model="m"}', values: 0+2x420}
      - {series: 'prevalence_labels_total{instance="a", model="sound"}', values: 0+10x420}
      - {series: 'prevalence_labels_waiting{instance="a", model="sound"}', values: 9000+1x420}
      - {series: 'prevalence_unmatched_labels_total{instance="a", model="sound"}', values: 0x420}
      - {series: 'prevalence_labels_total{instance="a", model="few"}', values: 0x200 20x220}
      - {series: 'prevalence_labels_waiting{instance="a", model="few"}', values: 0x200 20x220}
      - {series: 'prevalence_unmatched_labels_total{instance="a", model="few"}', values: 0x420}
    alert_rule_test:
      - {alertname: PrevalenceFewLabelsJoin, eval_time: 20m, exp_alerts: []}
      - alertname: PrevalenceFewLabelsJoin
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: Most labels for m find no row
              description: >-
                About 80% of the last six hours' labels match no scored row, and the audit cannot
                use them. Check that scores and labels carry the same ids.
              runbook_url: docs/runbook.md#prevalencefewlabelsjoin

  - name: one stall is no alert, but a store that mostly fails is
    interval: 1m
    input_series:
      - {series: 'prevalence_store_healthy{instance="a"}', values: 1x5 0 1x9 0 0 0 1 0 0 0 1 0 0 0 1}
    alert_rule_test:
      - {alertname: PrevalenceStoreDegraded, eval_time: 15m, exp_alerts: []}
      - alertname: PrevalenceStoreDegraded
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: prevalence-monitor at a cannot save its state
              description: >-
                Estimates go on from memory, but a restart now would lose the newest rows. Check the
                state folder's disk for space and speed.
              runbook_url: docs/runbook.md#prevalencestoredegraded

  - name: a damaged file alerts until it is removed
    interval: 1m
    input_series:
      - {series: 'prevalence_store_damaged_files{instance="a"}', values: 1 0}
    alert_rule_test:
      - alertname: PrevalenceStoreDamaged
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: prevalence-monitor at a set a damaged state file aside
              description: >-
                It started again with empty windows. Move the damaged file out of the state folder
                to clear this alert.
              runbook_url: docs/runbook.md#prevalencestoredamaged
      - {alertname: PrevalenceStoreDamaged, eval_time: 1m, exp_alerts: []}

  - name: a bad config alerts unless it is mended soon
    interval: 1m
    input_series:
      - {series: 'prevalence_last_reload_successful{instance="a"}', values: 1 0 0 1 0x10}
    alert_rule_test:
      - {alertname: PrevalenceReloadFailed, eval_time: 8m, exp_alerts: []}
      - alertname: PrevalenceReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: prevalence-monitor at a refused its new config
              description: >-
                The old settings are still running, but a restart would fail. The log and
                `prevalence-monitor check` name the fault.
              runbook_url: docs/runbook.md#prevalencereloadfailed

  - name: requests to unknown models are one alert, which sees a single burst and then ends
    interval: 1m
    input_series:
      - {series: 'prevalence_misaddressed_requests_total{job="j", instance="a", model="Fraud\"{{ 1 }}"}', values: _x40 80x60}
      - {series: 'prevalence_misaddressed_requests_total{job="j", instance="a", model="old"}', values: 7x44 8x55}
    alert_rule_test:
      - {alertname: PrevalenceRequestsMisaddressed, eval_time: 39m, exp_alerts: []}
      - alertname: PrevalenceRequestsMisaddressed
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations:
              summary: Scores or labels are sent to a model that is not configured
              description: |-
                They are refused. Mend the name in the sender, or add the model. Requests in 30 minutes:
                - about 80 to "Fraud\"{{ 1 }}"
                - about 1 to "old"
              runbook_url: docs/runbook.md#prevalencerequestsmisaddressed
      - {alertname: PrevalenceRequestsMisaddressed, eval_time: 80m, exp_alerts: []}

  - name: notifications that keep failing alert, and a short outage does not
    interval: 1m
    input_series:
      - {series: 'prevalence_notifications_pending{instance="a"}', values: 0 1 1 0x9 2x20}
      - {series: 'prevalence_notification_failures_total{instance="a"}', values: 0 6 7 7x9 8+1x20}
    alert_rule_test:
      - {alertname: PrevalenceNotificationsFailing, eval_time: 12m, exp_alerts: []}
      - alertname: PrevalenceNotificationsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: prevalence-monitor at a cannot send its notifications
              description: >-
                A URL in its notify list has failed for ten minutes, and the log says which.
                It keeps trying. Notices that wait: 2.
              runbook_url: docs/runbook.md#prevalencenotificationsfailing
