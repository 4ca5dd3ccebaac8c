# For a Prometheus on the daemon's machine:
#   prometheus --config.file=deploy/prometheus/prometheus.yaml
# To use your own, copy the job and the rule files into it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

scrape_configs:
  # Targets of one job that name the same model are merged, so give each environment its own job.
  - job_name: prevalence-monitor
    static_configs:
      - targets: ["127.0.0.1:19464"]
    # A daemon with a token needs it here too:
    # authorization:
    #   credentials_file: /etc/prometheus/prevalence-monitor.token

rule_files:
  - ../rules/*.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
