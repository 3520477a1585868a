# Clients call this Service. The router finds the replicas by their label; its admin routes are open
# only inside its pod.
apiVersion: v1
kind: Service
metadata:
  name: tokenmill
spec:
  selector: {app: tokenmill-router}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenmill-router
spec:
  # Each router remembers only the prompts that it has seen itself.
  replicas: 1
  selector:
    matchLabels: {app: tokenmill-router}
  template:
    metadata:
      labels: {app: tokenmill-router}
    spec:
      serviceAccountName: tokenmill-router
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: router
          image: tokenmill-router
          args:
            - --host=0.0.0.0
            - --port=8080
            - --service-discovery
            - --selector=app=tokenmill
            - --service-discovery-port=8000
            - --service-discovery-namespace=$(NAMESPACE)
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          livenessProbe:
            httpGet: {path: /liveness, port: http}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /readiness, port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenmill-router
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokenmill-router
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokenmill-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokenmill-router}
subjects:
  - {kind: ServiceAccount, name: tokenmill-router}
