# A daemon in each pod of a model server. The recording rules merge them. First:
#   kubectl create secret generic prevalence-token --from-literal=token="$(openssl rand -hex 20)"
#   kubectl create configmap fraud-reference --from-file=holdout.csv
apiVersion: v1
kind: ConfigMap
metadata:
  name: fraud-prevalence
data:
  config.yaml: |
    listen: 0.0.0.0:19464  # Prometheus scrapes from outside the pod
    state_dir: /var/lib/prevalence-monitor
    models:
      fraud:
        reference: /references/holdout.csv
        positive_class: fraud
        window: 1h  # pods are weighted by rows, so their windows must span the same time
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraud
spec:
  replicas: 3
  selector:
    matchLabels: {app: fraud}
  template:
    metadata:
      labels: {app: fraud}
    spec:
      containers:
        # Your server. It sends its scores to http://127.0.0.1:19464, with the token.
        - name: model
          image: your-model-server
          env: &token
            - name: PREVALENCE_MONITOR_TOKEN
              valueFrom:
                secretKeyRef: {name: prevalence-token, key: token}
        # No readiness probe: it would take the model out of service along with its monitor.
        # A sidecar that cannot start still does, so `check` its config before a rollout.
        - name: prevalence-monitor
          image: prevalence-monitor:0.3.0
          env: *token
          ports:
            - {name: prevalence, containerPort: 19464}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/prevalence-monitor}
            - {name: references, mountPath: /references}
            - {name: state, mountPath: /var/lib/prevalence-monitor}
      volumes:
        - {name: config, configMap: {name: fraud-prevalence}}
        - {name: references, configMap: {name: fraud-reference}}
        # Survives a restart of the container. A new pod starts with an empty window.
        - {name: state, emptyDir: {}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fraud-prevalence-monitor
spec:
  selector:
    matchLabels: {app: fraud}
  podMetricsEndpoints:
    - port: prevalence
      authorization:
        credentials: {name: prevalence-token, key: token}
