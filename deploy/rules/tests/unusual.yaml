rule_files: [../models.yaml]

tests:
  - name: it names one of two classes, and is a new alert when the other direction takes over
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900x6}
      - {series: 'prevalence_state{model="m", prevalence_state="ok"}', values: 1x6}
      - {series: 'prevalence_unusual_alert{model="m", class="fraud"}', values: _ 0 1 1 1 0}
      - {series: 'prevalence_unusual_alert{model="m", class="ok"}', values: _ 0 1 1 1 0}
      - {series: 'prevalence_unusual_since_timestamp_seconds{model="m"}', values: _ _ 120.5 120.5 240 stale}
      - {series: 'prevalence_unusual_from_timestamp_seconds{model="m"}', values: _ _ 60 60 180 stale}
      - {series: 'prevalence_usual_ratio{model="m", class="fraud"}', values: _ 0.02x4}
      - {series: 'prevalence_usual_lower_ratio{model="m", class="fraud"}', values: _ 0.015x4}
      - {series: 'prevalence_usual_upper_ratio{model="m", class="fraud"}', values: _ 0.03x4}
      - {series: 'prevalence_usual_ratio{model="m", class="ok"}', values: _ 0.98x4}
      - {series: 'prevalence_recent_ratio{model="m", class="fraud"}', values: _ _ 0.08x1 0.005 stale}
      - {series: 'prevalence_recent_lower_ratio{model="m", class="fraud"}', values: _ _ 0.06x1 0.002 stale}
      - {series: 'prevalence_recent_upper_ratio{model="m", class="fraud"}', values: _ _ 0.1x1 0.009 stale}
      - {series: 'prevalence_recent_ratio{model="m", class="ok"}', values: _ _ 0.92x1 0.995 stale}
      - {series: 'prevalence_estimate_ratio{model="m", class="fraud"}', values: 0.03x6}
      - {series: 'prevalence_lower_ratio{model="m", class="fraud"}', values: 0.025x6}
      - {series: 'prevalence_upper_ratio{model="m", class="fraud"}', values: 0.035x6}
    alert_rule_test:
      - {alertname: PrevalenceUnusual, eval_time: 0m, exp_alerts: []}
      - {alertname: PrevalenceUnusual, eval_time: 1m, exp_alerts: []}
      - alertname: PrevalenceUnusual
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, since: "1970-01-01T00:02:00Z"}
            exp_annotations:
              summary: 'm: fraud is 8.0% (6.0% to 10.0%), usually 2.0%, since 1970-01-01 00:01 UTC.'
              description: |-
                No labels back this figure.
                Look for a deploy, a campaign or an attack at that time.
              runbook_url: &runbook docs/runbook.md#prevalenceunusual
      - alertname: PrevalenceUnusual
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, since: "1970-01-01T00:04:00Z"}
            exp_annotations:
              summary: 'm: fraud is 0.5% (0.2% to 0.9%), usually 2.0%, since 1970-01-01 00:03 UTC.'
              description: |-
                No labels back this figure.
                Look for a deploy, a campaign or an attack at that time.
              runbook_url: *runbook
      - {alertname: PrevalenceUnusual, eval_time: 5m, exp_alerts: []}

  - name: a segment without a baseline has it, and names stay text
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="shop", segment="<b>\"|%d"}', values: 900x1}
      - {series: 'prevalence_state{model="shop", segment="<b>\"|%d", prevalence_state="ok"}', values: 1x1}
      - {series: 'prevalence_misfit_alert{model="shop", segment="<b>\"|%d"}', values: 1x1}
      - {series: 'prevalence_unusual_since_timestamp_seconds{model="shop", segment="<b>\"|%d"}', values: 0x1}
      - {series: 'prevalence_unusual_alert{model="shop", segment="<b>\"|%d", class="bags"}', values: 1x1}
      - {series: 'prevalence_usual_ratio{model="shop", segment="<b>\"|%d", class="bags"}', values: 0.2x1}
      - {series: 'prevalence_estimate_ratio{model="shop", segment="<b>\"|%d", class="bags"}', values: 0.1x1}
      - {series: 'prevalence_unusual_alert{model="shop", segment="<b>\"|%d", class="coats"}', values: 1x1}
      - {series: 'prevalence_usual_ratio{model="shop", segment="<b>\"|%d", class="coats"}', values: 0.4x1}
      - {series: 'prevalence_estimate_ratio{model="shop", segment="<b>\"|%d", class="coats"}', values: 0.2x1}
      - {series: 'prevalence_unusual_alert{model="shop", segment="<b>\"|%d", class="hats"}', values: 1x1}
      - {series: 'prevalence_usual_ratio{model="shop", segment="<b>\"|%d", class="hats"}', values: 0.3x1}
      - {series: 'prevalence_estimate_ratio{model="shop", segment="<b>\"|%d", class="hats"}', values: 0.15x1}
      - {series: 'prevalence_unusual_alert{model="shop", segment="<b>\"|%d", class="{{ 1 }}\"%s"}', values: 1x1}
      - {series: 'prevalence_usual_ratio{model="shop", segment="<b>\"|%d", class="{{ 1 }}\"%s"}', values: 0.1x1}
      - {series: 'prevalence_estimate_ratio{model="shop", segment="<b>\"|%d", class="{{ 1 }}\"%s"}', values: 0.55x1}
    alert_rule_test:
      - alertname: PrevalenceUnusual
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, model: shop, segment: '<b>"|%d', since: "1970-01-01T00:00:00Z"}
            exp_annotations:
              summary: 'shop, segment <b>"|%d: class {{ 1 }}"%s is 55.0%, usually 10.0%.'
              description: |-
                More than the mix has changed, so the truth may lie outside the interval.
                Look for a new model version or a broken feature.
              runbook_url: *runbook

  - name: it stays the same alert while the daemon restarts and while no rows come
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900 stale _x3 0x60}
      - {series: 'prevalence_state{model="m", prevalence_state="ok"}', values: 1 stale _x3 0x60}
      - {series: 'prevalence_unusual_alert{model="m", class="fraud"}', values: 1 stale _x3 1x60}
      - {series: 'prevalence_unusual_since_timestamp_seconds{model="m"}', values: 0 stale _x3 0x60}
    alert_rule_test:
      - alertname: PrevalenceUnusual
        eval_time: 3m
        exp_alerts: &held
          - exp_labels: {severity: critical, model: m, since: "1970-01-01T00:00:00Z"}
            exp_annotations:
              summary: 'm: fraud has no estimate.'
              description: |-
                There is no newer estimate.
                Look for a deploy, a campaign or an attack at that time.
              runbook_url: *runbook
      - {alertname: PrevalenceUnusual, eval_time: 1h, exp_alerts: *held}

  - name: a replica that stops firing pages nobody, and one that is still learning has no weight
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="m"}', values: 900x30}
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="ok"}', values: 1x30}
      - {series: 'prevalence_window_rows{instance="b", model="m"}', values: 900x30}
      - {series: 'prevalence_state{instance="b", model="m", prevalence_state="ok"}', values: 1x30}
      - {series: 'prevalence_window_rows{instance="c", model="m"}', values: 900x30}
      - {series: 'prevalence_state{instance="c", model="m", prevalence_state="ok"}', values: 1x30}
      - {series: 'prevalence_unusual_alert{instance="a", model="m", class="fraud"}', values: 1x30}
      - {series: 'prevalence_unusual_since_timestamp_seconds{instance="a", model="m"}', values: 0x30}
      - {series: 'prevalence_usual_ratio{instance="a", model="m", class="fraud"}', values: 0.25x30}
      - {series: 'prevalence_unusual_alert{instance="b", model="m", class="fraud"}', values: 0 1 1 0x27}
      - {series: 'prevalence_unusual_since_timestamp_seconds{instance="b", model="m"}', values: _ 60 60 stale}
      - {series: 'prevalence_usual_ratio{instance="b", model="m", class="fraud"}', values: 0.75x30}
    promql_expr_test:
      - expr: group by (since) (count_over_time(ALERTS{alertname="PrevalenceUnusual"}[28m]))
        eval_time: 30m
        exp_samples: [{labels: '{since="1970-01-01T00:01:00Z"}', value: 1}]
      - expr: model:prevalence_usual_ratio:mean + 0
        exp_samples: [{labels: '{model="m", class="fraud"}', value: 0.5}]

  - name: a wave that is over in a nightly load has its figures, also once the model is stale
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="m"}', values: 900x2}
      - {series: 'prevalence_state{model="m", prevalence_state="stale"}', values: 1x2}
      - {series: 'prevalence_unusual_alert{model="m", class="fraud"}', values: 1x2}
      - {series: 'prevalence_unusual_since_timestamp_seconds{model="m"}', values: 60x2}
      - {series: 'prevalence_usual_ratio{model="m", class="fraud"}', values: 0.02x2}
      - {series: 'prevalence_recent_ratio{model="m", class="fraud"}', values: 0.08x2}
      - {series: 'prevalence_recent_lower_ratio{model="m", class="fraud"}', values: 0.06x2}
      - {series: 'prevalence_recent_upper_ratio{model="m", class="fraud"}', values: 0.1x2}
      - {series: 'prevalence_recent_start_timestamp_seconds{model="m", class="fraud"}', values: 0x2}
      - {series: 'prevalence_recent_end_timestamp_seconds{model="m", class="fraud"}', values: 120x2}
    alert_rule_test:
      - alertname: PrevalenceUnusual
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, since: "1970-01-01T00:01:00Z"}
            exp_annotations:
              summary: 'm: fraud was 8.0% (6.0% to 10.0%), usually 2.0%, from 1970-01-01 00:00 to 1970-01-01 00:02 UTC.'
              description: |-
                There is no newer estimate.
                Look for a deploy, a campaign or an attack at that time.
              runbook_url: *runbook
