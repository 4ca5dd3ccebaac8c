# The demo's mix changes every 20 seconds. For production, start from ../prometheus/.
global:
  scrape_interval: 1s
  evaluation_interval: 1s

scrape_configs:
  - job_name: prevalence-monitor
    static_configs:
      - targets: ["monitor:19464"]

rule_files:
  - ../rules/*.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
