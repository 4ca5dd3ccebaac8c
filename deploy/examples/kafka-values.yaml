# Helm values: three replicas share a topic, and read a large reference from a volume.
replicas: 3

config: |
  models:
    fraud:
      reference: /references/holdout.csv
      positive_class: fraud
      window: 1h  # replicas are weighted by rows, so their windows must span the same time
      sources:
        - {type: kafka, brokers: "kafka:9092", topic: scores, group: prevalence}

referenceVolume:
  # Replicas on several nodes need a ReadOnlyMany or ReadWriteMany claim.
  persistentVolumeClaim: {claimName: references, readOnly: true}

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboards: {enabled: true}
