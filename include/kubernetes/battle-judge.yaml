# The battle judge, so that no Airflow worker loads a model. Its image is set in kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiltyard-judge-battles
spec:
  replicas: 2  # each judges one battle at a time; add more to spend a larger nightly budget
  selector:
    matchLabels:
      app.kubernetes.io/component: battle-judge
  template:
    metadata:
      labels:
        app.kubernetes.io/component: battle-judge
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: judge
          image: tiltyard-server
          # The model must be the one that the setting battle_judge names.
          command: [python, -m, tiltyard.judges.battle.service]
          args: [OpenAssistant/reward-model-deberta-v3-large-v2, --host, 0.0.0.0, --port, "8000"]
          env:
            - {name: OMP_NUM_THREADS, value: "4"}
          resources:
            requests: {cpu: "4", memory: 6Gi}
            limits: {memory: 6Gi}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: tiltyard-judge-battles
spec:
  selector:
    app.kubernetes.io/component: battle-judge
  ports:
    - port: 8000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tiltyard-judge-battles
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: battle-judge
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: airflow
      ports:
        - {protocol: TCP, port: 8000}
