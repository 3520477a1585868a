apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenmill
spec:
  # The autoscaler sets the number.
  selector:
    matchLabels: {app: tokenmill}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: tokenmill}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before the stop, --shutdown-timeout, and some to spare.
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tokenmill}
      containers:
        - name: tokenmill
          image: tokenmill
          args:
            - serve
            - HuggingFaceTB/SmolLM2-360M-Instruct
            - --quantization=int8
            # Requests past these wait, which is what the autoscaler sees.
            - --max-num-seqs=16
            - --public-metrics
            - --shutdown-timeout=120
          env:
            - name: TOKENMILL_API_KEY
              valueFrom:
                secretKeyRef: {name: tokenmill, key: api-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: tokenmill, key: hf-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # Threads and the KV cache follow the limits.
          resources:
            limits: {cpu: "4", memory: 4Gi}
          # The port opens before the model downloads, so a slow load fails only /ready.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          lifecycle:
            # Routers hear of the removal before the server starts to refuse requests.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: temporary, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tokenmill
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tokenmill}
