# /etc/prevalence-monitor/config.yaml. The unit can write to this state folder and nowhere else.
state_dir: /var/lib/prevalence-monitor

models:
  fraud:
    reference: holdout.csv
    positive_class: fraud
