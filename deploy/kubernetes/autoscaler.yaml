# The metrics come from Prometheus, through prometheus-adapter with adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tokenmill
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tokenmill}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: num_requests_waiting}
        target: {type: AverageValue, averageValue: "2"}
    # An empty queue alone does not mean that a replica can be spared.
    - type: Pods
      pods:
        metric: {name: num_requests_running}
        target: {type: AverageValue, averageValue: "14"}
  behavior:
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 60}
    # A replica that goes takes its prefix cache with it.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
