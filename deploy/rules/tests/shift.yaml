rule_files: [../models.yaml]

tests:
  - name: of many classes that moved, the text names the cause alone
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="shop"}', values: 5000x5}
      - {series: 'prevalence_state{model="shop", prevalence_state="ok"}', values: 1x5}
      - {series: 'prevalence_shift_since_timestamp_seconds{model="shop"}', values: _ _ 120.5x1 stale}
      - {series: 'prevalence_recent_start_timestamp_seconds{model="shop", class="shoes"}', values: _ _ 60x1 stale}
      - {series: 'prevalence_basis{model="shop", prevalence_basis="labels"}', values: 1x5}
      - {series: 'prevalence_audit_labels{model="shop"}', values: 412x5}
      - {series: 'prevalence_shift_alert{model="shop", class="bags"}', values: 0 0 1 1 0}
      - {series: 'prevalence_shift_alert{model="shop", class="coats"}', values: 0 0 1 1 0}
      - {series: 'prevalence_shift_alert{model="shop", class="hats"}', values: 0 0 1 1 0}
      - {series: 'prevalence_shift_alert{model="shop", class="shoes"}', values: 0 0 1 1 0}
      - {series: 'prevalence_baseline_ratio{model="shop", class="bags"}', values: 0.2x5}
      - {series: 'prevalence_baseline_ratio{model="shop", class="coats"}', values: 0.4x5}
      - {series: 'prevalence_baseline_ratio{model="shop", class="hats"}', values: 0.3x5}
      - {series: 'prevalence_baseline_ratio{model="shop", class="shoes"}', values: 0.1x5}
      - {series: 'prevalence_recent_ratio{model="shop", class="bags"}', values: _ _ 0.1x1 stale}
      - {series: 'prevalence_recent_ratio{model="shop", class="coats"}', values: _ _ 0.2x1 stale}
      - {series: 'prevalence_recent_ratio{model="shop", class="hats"}', values: _ _ 0.15x1 stale}
      - {series: 'prevalence_recent_ratio{model="shop", class="shoes"}', values: _ _ 0.55x1 stale}
      - {series: 'prevalence_recent_lower_ratio{model="shop", class="coats"}', values: _ _ 0.16x1 stale}
      - {series: 'prevalence_recent_upper_ratio{model="shop", class="coats"}', values: _ _ 0.24x1 stale}
      - {series: 'prevalence_recent_lower_ratio{model="shop", class="hats"}', values: _ _ 0.11x1 stale}
      - {series: 'prevalence_recent_upper_ratio{model="shop", class="hats"}', values: _ _ 0.19x1 stale}
      - {series: 'prevalence_recent_lower_ratio{model="shop", class="shoes"}', values: _ _ 0.5x1 stale}
      - {series: 'prevalence_recent_upper_ratio{model="shop", class="shoes"}', values: _ _ 0.6x1 stale}
      - {series: 'prevalence_estimate_ratio{model="shop", class="shoes"}', values: 0.11x5}
      - {series: 'prevalence_lower_ratio{model="shop", class="shoes"}', values: 0.1x5}
      - {series: 'prevalence_upper_ratio{model="shop", class="shoes"}', values: 0.12x5}
    alert_rule_test:
      - {alertname: PrevalenceShift, eval_time: 1m, exp_alerts: []}
      - alertname: PrevalenceShift
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, model: shop}
            exp_annotations:
              summary: 'shop: shoes is 55.0% (50.0% to 60.0%), against a baseline of 10.0%, since 1970-01-01 00:01 UTC.'
              description: |-
                412 labels back this figure.
                Find the cause, then retrain or accept the new mix.
              runbook_url: &runbook docs/runbook.md#prevalenceshift
      - {alertname: PrevalenceShift, eval_time: 4m, exp_alerts: []}

  - name: names stay text, a segment's figures stay its own, and misfit is mentioned
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900x1}
      - {series: 'prevalence_state{model="m", prevalence_state="ok"}', values: 1x1}
      - {series: 'prevalence_shift_alert{model="m", class="a\\.*\"{{ 1 }}%s"}', values: 1x1}
      - {series: 'prevalence_estimate_ratio{model="m", class="a\\.*\"{{ 1 }}%s"}', values: 0.2x1}
      - {series: 'prevalence_baseline_ratio{model="m", class="a\\.*\"{{ 1 }}%s"}', values: 0.1x1}
      - {series: 'prevalence_basis{model="m", prevalence_basis="scores"}', values: 1x1}
      - {series: 'prevalence_window_rows{model="m", segment="<b>\"|%d"}', values: 300x1}
      - {series: 'prevalence_state{model="m", segment="<b>\"|%d", prevalence_state="ok"}', values: 1x1}
      - {series: 'prevalence_misfit_alert{model="m", segment="<b>\"|%d"}', values: 1x1}
      - {series: 'prevalence_shift_alert{model="m", segment="<b>\"|%d", class="a\\.*\"{{ 1 }}%s"}', values: 1x1}
      - {series: 'prevalence_estimate_ratio{model="m", segment="<b>\"|%d", class="a\\.*\"{{ 1 }}%s"}', values: 0.7x1}
      - {series: 'prevalence_baseline_ratio{model="m", segment="<b>\"|%d", class="a\\.*\"{{ 1 }}%s"}', values: 0.5x1}
    alert_rule_test:
      - alertname: PrevalenceShift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: 'm: a\.*"{{ 1 }}%s is 20.0%, against a baseline of 10.0%.'
              description: |-
                More than the mix has changed, so the truth may lie outside the interval.
                Find the cause, then retrain or accept the new mix.
              runbook_url: *runbook
          - exp_labels: {severity: critical, model: m, segment: '<b>"|%d'}
            exp_annotations:
              summary: 'm, segment <b>"|%d: a\.*"{{ 1 }}%s is 70.0%, against a baseline of 50.0%.'
              description: |-
                More than the mix has changed, so the truth may lie outside the interval.
                Look for a new model version or a broken feature.
              runbook_url: *runbook

  - name: it keeps firing while the daemon restarts and while no rows come, beside an idle replica
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="m"}', values: 900 stale _x3 0x60}
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="ok"}', values: 1 stale _x3 0x60}
      - {series: 'prevalence_last_estimate_timestamp_seconds{instance="a", model="m"}', values: 1 stale _x3 1x60}
      - {series: 'prevalence_shift_alert{instance="a", model="m", class="fraud"}', values: 1 stale _x3 1x60}
      - {series: 'prevalence_baseline_ratio{instance="a", model="m", class="fraud"}', values: 0.02 stale _x3 0.02x60}
      - {series: 'prevalence_estimate_ratio{instance="a", model="m", class="fraud"}', values: 0.06 stale}
      - {series: 'prevalence_window_rows{instance="idle", model="m"}', values: 0x65}
      - {series: 'prevalence_shift_alert{instance="idle", model="m", class="fraud"}', values: 0x65}
    alert_rule_test:
      - alertname: PrevalenceShift
        eval_time: 3m
        exp_alerts: &held
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: 'm: fraud has no estimate, against a baseline of 2.0%.'
              description: |-
                There is no newer estimate.
                Find the cause, then retrain or accept the new mix.
              runbook_url: *runbook
      - {alertname: PrevalenceShift, eval_time: 1h, exp_alerts: *held}

  - name: the verdicts of a replica that lost the model do not count, even once traffic stops
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="old", model="m"}', values: 0x30}
      - {series: 'prevalence_last_estimate_timestamp_seconds{instance="old", model="m"}', values: 1x30}
      - {series: 'prevalence_shift_alert{instance="old", model="m", class="fraud"}', values: 1x30}
      - {series: 'prevalence_misfit_alert{instance="old", model="m"}', values: 1x30}
      - {series: 'prevalence_misfit_since_timestamp_seconds{instance="old", model="m"}', values: 1x30}
      - {series: 'prevalence_unusual_alert{instance="old", model="m", class="fraud"}', values: 1x30}
      - {series: 'prevalence_unusual_since_timestamp_seconds{instance="old", model="m"}', values: 1x30}
      - {series: 'prevalence_window_rows{instance="new", model="m"}', values: 900x30}
      - {series: 'prevalence_state{instance="new", model="m", prevalence_state="ok"}', values: 1x5 0x24}
      - {series: 'prevalence_last_estimate_timestamp_seconds{instance="new", model="m"}', values: 2x30}
      - {series: 'prevalence_shift_alert{instance="new", model="m", class="fraud"}', values: 0x30}
      - {series: 'prevalence_misfit_alert{instance="new", model="m"}', values: 0x30}
    alert_rule_test:
      - {alertname: PrevalenceShift, eval_time: 5m, exp_alerts: []}
      - {alertname: PrevalenceShift, eval_time: 30m, exp_alerts: []}
      - {alertname: PrevalenceMisfit, eval_time: 30m, exp_alerts: []}
      - {alertname: PrevalenceUnusual, eval_time: 30m, exp_alerts: []}

  - name: of two classes one is named, and it stops paging once its own usual is learnt
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900x5}
      - {series: 'prevalence_state{model="m", prevalence_state="ok"}', values: 1x5}
      - {series: 'prevalence_window_rows{model="m", segment="eu"}', values: 900x5}
      - {series: 'prevalence_state{model="m", segment="eu", prevalence_state="ok"}', values: 1x5}
      - {series: 'prevalence_unusual_alert{model="m", segment="eu", class="fraud"}', values: 0x5}
      - {series: 'prevalence_unusual_alert{model="m", class="fraud"}', values: _ _ 0x3}
      - {series: 'prevalence_shift_alert{model="m", class="fraud"}', values: 1x5}
      - {series: 'prevalence_shift_alert{model="m", class="ok"}', values: 1x5}
      - {series: 'prevalence_baseline_ratio{model="m", class="fraud"}', values: 0.02x5}
      - {series: 'prevalence_baseline_ratio{model="m", class="ok"}', values: 0.98x5}
      - {series: 'prevalence_estimate_ratio{model="m", class="fraud"}', values: 0.06x5}
      - {series: 'prevalence_lower_ratio{model="m", class="fraud"}', values: 0.05x5}
      - {series: 'prevalence_upper_ratio{model="m", class="fraud"}', values: 0.07x5}
      - {series: 'prevalence_estimate_ratio{model="m", class="ok"}', values: 0.94x5}
    alert_rule_test:
      - alertname: PrevalenceShift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations: &two
              summary: 'm: fraud is 6.0% (5.0% to 7.0%), against a baseline of 2.0%.'
              description: |-
                No labels back this figure.
                Find the cause, then retrain or accept the new mix.
              runbook_url: *runbook
      - alertname: PrevalenceShift
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: *two
