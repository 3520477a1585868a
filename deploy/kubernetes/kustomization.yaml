# docs/scaling.md has the commands.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replicas.yaml, router.yaml, autoscaler.yaml]
images:
  - name: tokenmill
    newName: registry.example.com/tokenmill
    newTag: 0.1.0
  - name: tokenmill-router
    newName: registry.example.com/tokenmill-router
    newTag: 0.1.0
