# For the image: mount a folder with this file, as config.yaml, at /etc/prevalence-monitor.
listen: 0.0.0.0:19464
state_dir: /var/lib/prevalence-monitor

models:
  fraud:
    reference: holdout.csv
    positive_class: fraud
