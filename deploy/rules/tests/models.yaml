rule_files: [../models.yaml]

tests:
  - name: a misfit is news for an hour, and again when it gets much worse
    interval: 10m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="m"}', values: 900x30}
      - {series: 'prevalence_misfit_alert{instance="a", model="m"}', values: 0 1x18 0}
      - {series: 'prevalence_misfit_since_timestamp_seconds{instance="a", model="m"}', values: _ 600x16 10800x1 stale}
    alert_rule_test:
      - {alertname: PrevalenceMisfit, eval_time: 0m, exp_alerts: []}
      - alertname: PrevalenceMisfit
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, since: "1970-01-01T00:10:00Z"}
            exp_annotations: &misfit
              summary: New or worse misfit in m
              description: &misfit_text >-
                More than the mix has changed, so the truth may lie outside the interval.
                Look for a new model version or a broken feature.
              runbook_url: docs/runbook.md#prevalencemisfit
      - {alertname: PrevalenceMisfit, eval_time: 71m, exp_alerts: []}
      - {alertname: PrevalenceMisfit, eval_time: 170m, exp_alerts: []}
      - alertname: PrevalenceMisfit
        eval_time: 180m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, since: "1970-01-01T03:00:00Z"}
            exp_annotations: *misfit
      - {alertname: PrevalenceMisfit, eval_time: 200m, exp_alerts: []}

  - name: a change point is news for 15 minutes
    interval: 1m
    input_series:
      - {series: 'prevalence_last_change_timestamp_seconds{instance="a", model="m", segment="eu"}', values: _x5 300x30}
    alert_rule_test:
      - {alertname: PrevalenceChangePoint, eval_time: 4m, exp_alerts: []}
      - alertname: PrevalenceChangePoint
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: info, model: m, segment: eu}
            exp_annotations:
              summary: Sudden change in m, segment eu
              description: >-
                At 1970-01-01 00:05 UTC the model's answers departed from their recent past. This says
                nothing of the baseline: a return to normal is a change too.
              runbook_url: docs/runbook.md#prevalencechangepoint
      - {alertname: PrevalenceChangePoint, eval_time: 21m, exp_alerts: []}

  - name: no data means stopped or never started, but not a quiet segment
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="stopped"}', values: 900x20}
      - {series: 'prevalence_state{instance="a", model="stopped", prevalence_state="stale"}', values: 1x20}
      - {series: 'prevalence_window_rows{instance="a", model="never"}', values: 0x20}
      - {series: 'prevalence_state{instance="a", model="never", prevalence_state="too_few_rows"}', values: 1x20}
      - {series: 'prevalence_window_rows{instance="a", model="busy", segment="eu"}', values: 0x20}
      - {series: 'prevalence_state{instance="a", model="busy", segment="eu", prevalence_state="stale"}', values: 1x20}
    alert_rule_test:
      - {alertname: PrevalenceNoData, eval_time: 9m, exp_alerts: []}
      - alertname: PrevalenceNoData
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, model: stopped}
            exp_annotations:
              summary: No rows are arriving for stopped
              description: >-
                No replica has fresh rows, so a shift would go unseen. The model's other alerts keep
                their last value. Check the model's traffic, then whatever sends its scores.
              runbook_url: docs/runbook.md#prevalencenodata
          - exp_labels: {severity: warning, model: never}
            exp_annotations:
              summary: No rows are arriving for never
              description: >-
                No replica has fresh rows, so a shift would go unseen. The model's other alerts keep
                their last value. Check the model's traffic, then whatever sends its scores.
              runbook_url: docs/runbook.md#prevalencenodata

  - name: idle replicas raise nothing while another has an estimate
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="m"}', values: 900x400}
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="ok"}', values: 1x400}
      - {series: 'prevalence_window_rows{instance="b", model="m"}', values: 0x400}
      - {series: 'prevalence_state{instance="b", model="m", prevalence_state="too_few_rows"}', values: 1x400}
      - {series: 'prevalence_window_rows{instance="c", model="m"}', values: 0x400}
      - {series: 'prevalence_state{instance="c", model="m", prevalence_state="stale"}', values: 1x400}
    alert_rule_test:
      - {alertname: PrevalenceNoData, eval_time: 390m, exp_alerts: []}
      - {alertname: PrevalenceTooFewRows, eval_time: 390m, exp_alerts: []}

  - name: a window that never fills
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="m"}', values: 40x400}
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="too_few_rows"}', values: 1x400}
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="ok"}', values: 0x400}
    alert_rule_test:
      - {alertname: PrevalenceNoData, eval_time: 5h, exp_alerts: []}
      - {alertname: PrevalenceTooFewRows, eval_time: 5h, exp_alerts: []}
      - alertname: PrevalenceTooFewRows
        eval_time: 390m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: Too few rows to estimate m
              description: >-
                The window holds 40 rows, and no replica has reached min_rows for six hours, so a
                shift would go unseen. Lengthen the window.
              runbook_url: docs/runbook.md#prevalencetoofewrows

  - name: a misfit in rows that came late is news for an hour from then
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900x300}
      - {series: 'prevalence_misfit_alert{model="m"}', values: 0x179 1x120}
      - {series: 'prevalence_misfit_since_timestamp_seconds{model="m"}', values: _x180 600x120}
    alert_rule_test:
      - alertname: PrevalenceMisfit
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, since: "1970-01-01T00:10:00Z"}
            exp_annotations: *misfit
      - {alertname: PrevalenceMisfit, eval_time: 245m, exp_alerts: []}

  - name: a version is named when labels show it worse, or when it misfits
    interval: 1m
    input_series:
      - {series: 'prevalence_version_accuracy_change_upper_ratio{model="worse", version="v2"}', values: -0.01x30}
      - {series: 'prevalence_version_accuracy_change_upper_ratio{model="unclear", version="v2"}', values: -0.01x5 0.01x25}
      - {series: 'prevalence_version_misfit_alert{model="all", version="v2"}', values: 1x30}
      - {series: 'prevalence_window_rows{model="all"}', values: 900x30}
      - {series: 'prevalence_misfit_alert{model="all"}', values: 1x30}
      - {series: 'prevalence_misfit_since_timestamp_seconds{model="all"}', values: 60x30}
    alert_rule_test:
      - {alertname: PrevalenceVersionWorse, eval_time: 14m, exp_alerts: []}
      - alertname: PrevalenceVersionWorse
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: worse, version: v2}
            exp_annotations:
              summary: Version v2 of worse is less accurate than the first, by the labels
              description: Hold the rollout, and compare the versions on the status page.
              runbook_url: docs/runbook.md#prevalenceversionworse
      - alertname: PrevalenceMisfit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: all, since: "1970-01-01T00:01:00Z"}
            exp_annotations:
              summary: New or worse misfit in all, version v2
              description: *misfit_text
              runbook_url: docs/runbook.md#prevalencemisfit

  - name: a multi-label alert names each class that moved, and another's misfit does not spoil it
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900x9}
      - {series: 'prevalence_state{model="m", prevalence_state="ok"}', values: 1x9}
      - {series: 'prevalence_misfit_alert{model="m"}', values: 1x9}
      - {series: 'prevalence_misfit_since_timestamp_seconds{model="m"}', values: 60x9}
      - {series: 'prevalence_basis{model="m", prevalence_basis="scores"}', values: 1x9}
      - {series: 'prevalence_unreached_ratio{model="m"}', values: 0x4 0.018x4}
      - {series: 'prevalence_class_window_rows{model="m", class="spam"}', values: 900x9}
      - {series: 'prevalence_class_misfit_alert{model="m", class="spam"}', values: 1x9}
      - {series: 'prevalence_class_basis{model="m", class="spam", prevalence_basis="scores"}', values: 1x9}
      - {series: 'prevalence_shift_alert{model="m", class="spam"}', values: 0x4 1x4}
      - {series: 'prevalence_estimate_ratio{model="m", class="spam"}', values: 0.6x9}
      - {series: 'prevalence_baseline_ratio{model="m", class="spam"}', values: 0.5x9}
      - {series: 'prevalence_class_window_rows{model="m", class="threat"}', values: 900x9}
      - {series: 'prevalence_shift_alert{model="m", class="threat"}', values: 1x9}
      - {series: 'prevalence_estimate_ratio{model="m", class="threat"}', values: 0.08x9}
      - {series: 'prevalence_baseline_ratio{model="m", class="threat"}', values: 0.02x9}
    alert_rule_test:
      - alertname: PrevalenceShift
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: "m: threat is 8.0%, against a baseline of 2.0%."
              description: |-
                No labels back this figure.
                Find the cause, then retrain or accept the new mix.
              runbook_url: docs/runbook.md#prevalenceshift
      - alertname: PrevalenceShift
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: "m: threat is 8.0%, against a baseline of 2.0%. Also moved: spam."
              description: |-
                More than the mix has changed, so the truth may lie outside the interval. 1.8% of the rows get no labels.
                Look for a new model version or a broken feature.
              runbook_url: docs/runbook.md#prevalenceshift
      - alertname: PrevalenceMisfit
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, since: "1970-01-01T00:01:00Z"}
            exp_annotations:
              summary: New or worse misfit in m, class spam
              description: *misfit_text
              runbook_url: docs/runbook.md#prevalencemisfit

  - name: a class without an estimate is named, unless the whole model has none
    interval: 1m
    input_series:
      - {series: 'prevalence_state{model="m", prevalence_state="ok"}', values: 1x400}
      - {series: 'prevalence_class_window_rows{model="m", class="spam"}', values: 900x400}
      - {series: 'prevalence_estimate_ratio{model="m", class="spam"}', values: 0.1x400}
      - {series: 'prevalence_class_window_rows{model="m", class="hate"}', values: 900x400}
      - {series: 'prevalence_state{model="silent", prevalence_state="ok"}', values: 0x400}
      - {series: 'prevalence_class_window_rows{model="silent", class="hate"}', values: 900x400}
    alert_rule_test:
      - {alertname: PrevalenceClassUnwatched, eval_time: 5h, exp_alerts: []}
      - alertname: PrevalenceClassUnwatched
        eval_time: 370m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, class: hate}
            exp_annotations:
              summary: No estimate of hate in m
              description: The other classes have one. Check whatever sends this class's scores.
              runbook_url: docs/runbook.md#prevalenceclassunwatched
