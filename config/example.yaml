# Only `reference` is required. The other values that are set here are the defaults, and the
# commented ones are examples. docs/config.md explains every key.
# Try yours with: prevalence-monitor check example.yaml

listen: 127.0.0.1:19464         # any other address needs a token: see docs/security.md
state_dir: prevalence-state     # relative paths start at this file's folder

models:
  fraud:
    reference: holdout.csv      # held-out scores with their labels: label,p_ok,p_fraud

    calibration: auto           # auto, bcts or none
    window: auto                # auto, a duration such as 1h, or a number of rows
    interval: 10s               # time between estimates
    stale_after: auto           # silence after which there is no estimate
    timezone: UTC               # of timestamps that name none
    # min_rows: 100

    # classes: [ok, fraud]      # the order of scores that come without names
    # positive_class: fraud     # the class of a single score
    # training_prior: {ok: 0.98, fraud: 0.02}
    # version: "7"              # rows that name another version are rejected

    alert:
      tolerance: 1.25           # the smallest change in a class's odds that is worth an alert
      false_alarm_every: 30d    # for the whole model, all classes and segments together
      # baseline: {ok: 0.97, fraud: 0.03}
      # segment_baselines: {eu: {ok: 0.99, fraud: 0.01}}
      # cycle: 1d               # the mix swings by time of day

    # labels: {sampling: random, delay: 7d}

    # HTTP is always on.
    # sources:
    #   - {type: file, path: "logs/*.jsonl"}
    #   - {type: redis, url: "redis://127.0.0.1:6379", stream: scores}
    #   - {type: kafka, brokers: "127.0.0.1:9092", topic: scores, group: prevalence}
