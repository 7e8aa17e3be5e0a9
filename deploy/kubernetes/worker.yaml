apiVersion: apps/v1
kind: Deployment
metadata:
  name: reelcap-worker
spec: # autoscaler.yaml sets the replicas
  selector:
    matchLabels: { app: reelcap-worker }
  template:
    metadata:
      labels: { app: reelcap-worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      terminationGracePeriodSeconds: 60 # the drain, and time to commit and leave the group
      enableServiceLinks: false # they would arrive as REELCAP_* variables
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: reelcap-worker
          args:
            - worker
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
            - --drain-seconds=45
            - --max-running=16 # Clips wait for a GPU's batches, so more are needed to fill the cores.
          envFrom:
            - configMapRef: { name: reelcap }
            - secretRef: { name: reelcap, optional: true } # passwords, and AWS_* keys
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources: # it starts a decoder for each core of its limit
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "2", memory: 6Gi } # a decoder may take 4 GiB before its clip is refused
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: downloads, mountPath: /tmp }
      volumes:
        # Downloads have no names, so the kubelet would not count them against an emptyDir's limit.
        # A volume of its own cannot fill the node, and the worker sees how much of it is free.
        - name: downloads
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: { storage: 20Gi } # It holds download_budget_bytes and one larger file.
