# Build the Dockerfile, push it to your registry, and name it here.
image: prevalence-monitor:0.3.0
imagePullSecrets: []

# The daemon's config file, as text: --set-file config=config.yaml
# As Helm values, the classes `no` and `01` would turn into false and 1.
# The chart sets listen and state_dir. Without a config it runs the demo.
config: ""

# Small CSV, TSV or JSON Lines references, put beside the config. Together they hold under 650 kB:
#   --set-file 'references.holdout\.csv=holdout.csv'
references: {}

# Any volume, for references that are larger or binary. It is mounted at /references:
#   persistentVolumeClaim: {claimName: references}
referenceVolume: {}
# To download references, make that volume an emptyDir and fill it here. Its name is `references`.
initContainers: []

# A Secret whose key `token` guards the API and /metrics. Its key `post-token`, if it has one, is
# for senders, and can only post. Without a Secret the chart makes its own, with both.
# Name yours under Argo CD or `helm template`, which would make new tokens each time.
tokenSecret: ""

# More environment variables, such as a source's password from a Secret.
env: []

# More than one suits Kafka sources, whose consumer group spreads the models.
replicas: 1

# Each replica's volume for its state.
storage:
  size: 5Gi
  className: ""

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}

nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

# These two need the Prometheus Operator, and the labels that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
# The rules cover every daemon that a Prometheus scrapes, so enable them in one release only.
prometheusRule:
  enabled: false
  labels: {}
  # Where your team reads docs/runbook.md. Each alert adds its own anchor.
  runbookUrl: docs/runbook.md

# A ConfigMap for Grafana's dashboard sidecar. Enable it in one release only.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
