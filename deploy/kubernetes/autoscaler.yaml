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
    - type: kafka # a broker with TLS or logins also needs an authenticationRef
      metadata:
        bootstrapServersFromEnv: REELCAP_KAFKA_BOOTSTRAP
        consumerGroupFromEnv: REELCAP_GROUP_ID
        topicFromEnv: REELCAP_INPUT_TOPIC
        offsetResetPolicy: earliest
        lagThreshold: "200" # per replica: about a minute of short clips
