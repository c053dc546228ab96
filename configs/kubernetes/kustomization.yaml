# kubectl apply -k configs/kubernetes, after the steps in docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, hub.yaml, agent.yaml]
images:
  # No image is published. Build one from the Containerfile, and name it here.
  - {name: jobbus, newName: registry.example/jobbus, newTag: 0.1.0}
