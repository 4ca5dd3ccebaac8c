# The demo, watched by Prometheus, Alertmanager and Grafana:
#   docker compose -f deploy/compose/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: prevalence-demo

services:
  monitor:
    build: ../..
    command: [demo, --listen, "0.0.0.0:19464", --no-auth]
    ports: ["127.0.0.1:19464:19464"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/deploy/compose/prometheus.yaml, --web.external-url=http://127.0.0.1:9090]
    volumes:
      - ./prometheus.yaml:/deploy/compose/prometheus.yaml:ro
      - ../rules:/deploy/rules:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/deploy/compose/alertmanager.yaml, --cluster.listen-address=]
    volumes:
      - ./alertmanager.yaml:/deploy/compose/alertmanager.yaml:ro
    ports: ["127.0.0.1:9093:9093"]

  pager:
    image: python:3.11-slim
    command: [python, /deploy/compose/pager.py, 0.0.0.0, "5001"]
    user: nobody
    init: true
    volumes:
      - ./pager.py:/deploy/compose/pager.py:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /deploy/dashboards/prevalence-model.json
      GF_LOG_LEVEL: warn
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/prevalence.yaml:ro
      - ../dashboards:/deploy/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
