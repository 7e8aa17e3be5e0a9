# Set your images and addresses here, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [triton.yaml, worker.yaml, autoscaler.yaml]

images: # Build them from the Dockerfile's targets worker and triton-gpu, and push them.
  - { name: reelcap-worker, newName: reelcap-worker, newTag: 0.1.0 }
  - { name: reelcap-triton-gpu, newName: reelcap-triton-gpu, newTag: 0.1.0 }

configMapGenerator:
  - name: reelcap
    literals:
      # In full, since KEDA reads it too, from a namespace of its own.
      - REELCAP_KAFKA_BOOTSTRAP=kafka.default.svc:9092
      - REELCAP_INPUT_TOPIC=videos.incoming
      - REELCAP_GROUP_ID=reelcap
      - REELCAP_REDIS_URL=redis://redis:6379
      - REELCAP_TRITON_URL=reelcap-triton:8001
      - REELCAP_LOG_FORMAT=json
