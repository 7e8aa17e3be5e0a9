apiVersion: apps/v1
kind: Deployment
metadata:
  name: reelcap-triton
spec:
  replicas: 1
  selector:
    matchLabels: { app: reelcap-triton }
  template:
    metadata:
      labels: { app: reelcap-triton }
    spec:
      enableServiceLinks: false # they would arrive as REELCAP_* variables
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: triton
          image: reelcap-triton-gpu # It holds the networks, so a new pod downloads none.
          # With no GPU that works, the pod fails and says why. The driver must be 580 or later.
          args: [serve, --host=0.0.0.0, --device=cuda]
          env:
            - { name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64 } # GKE mounts the driver here.
          envFrom:
            - configMapRef: { name: reelcap }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          startupProbe:
            httpGet: { path: /v2/health/ready, port: http }
            failureThreshold: 30
          livenessProbe: # slow to fail, since `reelcap serve` restarts Triton by itself
            httpGet: { path: /v2/health/live, port: http }
            failureThreshold: 18
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
          resources:
            requests: { cpu: "4", memory: 16Gi, ephemeral-storage: 2Gi }
            limits: { nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /home/reelcap }
            - { name: scratch, mountPath: /tmp }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - { name: home, emptyDir: { sizeLimit: 1Gi } }
        - { name: scratch, emptyDir: { sizeLimit: 1Gi } }
        - name: shared-memory # the Python backend does not fit in the usual 64 MB
          emptyDir: { medium: Memory, sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: reelcap-triton
spec:
  clusterIP: None # so that workers see every server, and call them in turn
  selector: { app: reelcap-triton }
  ports:
    - { name: grpc, port: 8001 }
