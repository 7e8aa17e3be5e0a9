apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: reelcap-worker
spec:
  scaleTargetRef:
    name: reelcap-worker
  minReplicaCount: 1 # so that somebody always measures the backlog
  maxReplicaCount: 24 # the input topic's partitions
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: # every change is a rebalance
          stabilizationWindowSeconds: 600
  triggers:
    # Kafka's own lag would also count the finished records behind one that is slow or retrying.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090 # the one that scrapes the workers
        query: sum(reelcap_lag_records) - sum(reelcap_waiting_records{cause=~"source|key|service"})
        threshold: "200" # per replica: about a minute of short clips
