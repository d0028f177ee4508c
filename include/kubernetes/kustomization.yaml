# kubectl apply -k include/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tiltyard
labels:
  - pairs:
      app.kubernetes.io/part-of: tiltyard
resources:
  - namespace.yaml
  - service-accounts.yaml
  - orchestrator-role.yaml
  - deployer-role.yaml
  - network-policies.yaml
  - judge.yaml
  - battle-judge.yaml
  - gateway.yaml
images:
  - name: tiltyard-server
    newName: registry.example.com/tiltyard-server  # replace; the same as the setting server_image
    newTag: 0.3.0
  - name: tiltyard-gateway
    newName: registry.example.com/tiltyard-gateway  # replace
    newTag: 0.3.0
