route:
  receiver: on-call
  # One notification for a model: its shift, its misfit and its segments arrive together.
  group_by: [job, model]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: ['severity="info"']
      receiver: nobody
    # A group of its own each time that it fires anew. A pager keeps one incident for a group,
    # and would add the news to one that is already acknowledged.
    - matchers: ['alertname="PrevalenceUnusual"']
      group_by: [job, model, alertname, since]

inhibit_rules:
  # When the whole model has moved, its segments would only repeat it.
  - source_matchers: ['alertname=~"PrevalenceUnusual|PrevalenceShift|PrevalenceMisfit"', 'segment=""']
    target_matchers: ['segment!=""']
    equal: [alertname, severity, job, model]
  # Report the cause, not its symptom.
  - source_matchers: ['alertname=~"PrevalenceSourceDown|PrevalenceRowsRejected"']
    target_matchers: ['alertname=~"PrevalenceNoData|PrevalenceTooFewRows"']
    equal: [job, model]

receivers:
  - name: nobody
  - name: on-call
    # Put your own receiver here.
    webhook_configs:
      - url: http://127.0.0.1:5001/
        max_alerts: 20
