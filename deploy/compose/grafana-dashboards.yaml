apiVersion: 1
providers:
  - name: prevalence-monitor
    type: file
    options: {path: /deploy/dashboards}
