rule_files: [../models.yaml]

tests:
  - name: replicas weigh by their rows, one without an estimate weighs nothing, jobs stay apart
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{job="live", instance="a", pod="a", model="m"}', values: 3000}
      - {series: 'prevalence_window_rows{job="live", instance="b", pod="b", model="m"}', values: 1000}
      - {series: 'prevalence_window_rows{job="live", instance="c", pod="c", model="m"}', values: 50}
      - {series: 'prevalence_window_rows{job="test", instance="d", pod="d", model="m"}', values: 500}
      - {series: 'prevalence_state{job="live", instance="a", pod="a", model="m", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_state{job="live", instance="b", pod="b", model="m", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_state{job="live", instance="c", pod="c", model="m", prevalence_state="ok"}', values: 0}
      - {series: 'prevalence_state{job="test", instance="d", pod="d", model="m", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_estimate_ratio{job="live", instance="a", pod="a", model="m", class="x"}', values: 0.25}
      - {series: 'prevalence_estimate_ratio{job="live", instance="b", pod="b", model="m", class="x"}', values: 0.75}
      - {series: 'prevalence_estimate_ratio{job="test", instance="d", pod="d", model="m", class="x"}', values: 0.9}
      - {series: 'prevalence_recent_ratio{job="live", instance="b", pod="b", model="m", class="x"}', values: 0.875}
    promql_expr_test:
      - expr: model:prevalence_estimate_ratio:mean + 0
        exp_samples:
          - {labels: '{job="live", model="m", class="x"}', value: 0.375}
          - {labels: '{job="test", model="m", class="x"}', value: 0.9}
      - expr: model:prevalence_recent_ratio:mean + 0
        exp_samples:
          - {labels: '{job="live", model="m", class="x"}', value: 0.875}

  - name: a quiet replica whose window reaches further back weighs by its rows an hour
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{instance="a", model="m"}', values: 900}
      - {series: 'prevalence_window_rows{instance="b", model="m"}', values: 900}
      - {series: 'prevalence_window_start_timestamp_seconds{instance="a", model="m"}', values: -7200}
      - {series: 'prevalence_window_start_timestamp_seconds{instance="b", model="m"}', values: -21600}
      - {series: 'prevalence_state{instance="a", model="m", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_state{instance="b", model="m", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_estimate_ratio{instance="a", model="m", class="x"}', values: 0.25}
      - {series: 'prevalence_estimate_ratio{instance="b", model="m", class="x"}', values: 0.75}
    promql_expr_test:
      - expr: model:prevalence_estimate_ratio:mean + 0
        exp_samples: [{labels: '{model="m", class="x"}', value: 0.375}]

  - name: audits weigh by their labels, and one with too few for a figure weighs nothing
    interval: 1m
    input_series:
      - {series: 'prevalence_audit_labels{instance="a", model="m"}', values: 100}
      - {series: 'prevalence_audit_labels{instance="b", model="m"}', values: 300}
      - {series: 'prevalence_audit_labels{instance="c", model="m"}', values: 7}
      - {series: 'prevalence_accuracy_ratio{instance="a", model="m"}', values: 1}
      - {series: 'prevalence_accuracy_ratio{instance="b", model="m"}', values: 0.5}
      - {series: 'prevalence_audited_ratio{instance="a", model="m", class="x"}', values: 0.25}
      - {series: 'prevalence_audited_ratio{instance="b", model="m", class="x"}', values: 0.75}
    promql_expr_test:
      - expr: model:prevalence_audited_ratio:mean + 0
        exp_samples: [{labels: '{model="m", class="x"}', value: 0.625}]
      - expr: model:prevalence_accuracy_ratio:mean + 0
        exp_samples: [{labels: '{model="m"}', value: 0.625}]

  - name: of two classes the rarer ranks first, and of two equals the one that rose
    interval: 1m
    input_series:
      - {series: 'prevalence_window_rows{model="rare"}', values: 900}
      - {series: 'prevalence_state{model="rare", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_baseline_ratio{model="rare", class="ok"}', values: 0.98}
      - {series: 'prevalence_estimate_ratio{model="rare", class="ok"}', values: 0.995}
      - {series: 'prevalence_baseline_ratio{model="rare", class="fraud"}', values: 0.02}
      - {series: 'prevalence_estimate_ratio{model="rare", class="fraud"}', values: 0.005}
      - {series: 'prevalence_window_rows{model="even"}', values: 900}
      - {series: 'prevalence_state{model="even", prevalence_state="ok"}', values: 1}
      - {series: 'prevalence_baseline_ratio{model="even", class="fell"}', values: 0.49}
      - {series: 'prevalence_estimate_ratio{model="even", class="fell"}', values: 0.2}
      - {series: 'prevalence_baseline_ratio{model="even", class="rose"}', values: 0.51}
      - {series: 'prevalence_estimate_ratio{model="even", class="rose"}', values: 0.8}
    promql_expr_test:
      - expr: 0 * topk by (model) (1, model:prevalence_departure:rank)
        exp_samples:
          - {labels: '{model="rare", class="fraud"}', value: 0}
          - {labels: '{model="even", class="rose"}', value: 0}
