# Only `reference` is required. The other values that are set here are the defaults, and the
# commented ones are examples. docs/config.md explains every key.
# Try yours with: prevalence-monitor check example.yaml

listen: 127.0.0.1:19464         # any other address needs a token: see docs/security.md
state_dir: prevalence-state     # relative paths start at this file's folder
# notify: ["${env:SLACK_WEBHOOK}"]    # who is told of alerts: see docs/notify.md

models:
  fraud:
    reference: holdout.csv      # held-out scores with their labels: label,p_ok,p_fraud
    # history: past.csv         # past scores with timestamps, to learn the usual at once

    calibration: auto           # auto, bcts or none
    window: auto                # auto, a duration such as 1h, or a number of rows
    interval: 10s               # time between estimates
    stale_after: auto           # silence after which there is no estimate
    timezone: UTC               # of days and weeks, and of timestamps that name none
    # min_rows: 100

    # classes: [ok, fraud]      # the order of scores that come without names
    # positive_class: fraud     # the class of a single score
    # training_prior: {ok: 0.98, fraud: 0.02}
    # threshold: 0.9            # the score of positive_class at which you act
    # version: "7"              # rows that name another version are rejected

    alert:
      tolerance: 1.25           # the smallest change in a class's odds that is worth an alert
      false_alarm_every: 30d    # for the whole model, all classes and segments together
      # baseline: {ok: 0.97, fraud: 0.03}
      # segment_baselines: {eu: {ok: 0.99, fraud: 0.01}}
      # cycle: 8h               # a regular swing. Daily and weekly ones are learnt

    # Late labels: for a random sample of your own, or for the rows that the daemon asks for.
    # labels: {sampling: random, delay: 7d}
    # labels: {sampling: queue, per_day: 100}

    # HTTP is always on.
    # sources:
    #   - {type: file, path: "logs/*.jsonl"}
    #   - {type: redis, url: "redis://127.0.0.1:6379", stream: scores}
    #   - {type: kafka, brokers: "127.0.0.1:9092", topic: scores, group: prevalence}
