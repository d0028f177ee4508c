# The family-friendly judge, so that no Airflow worker loads a model. Its image is set in kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiltyard-judge
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: judge
  template:
    metadata:
      labels:
        app.kubernetes.io/component: judge
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: judge
          image: tiltyard-server
          # The model must be the one that the setting family_friendly_judge names.
          command: [python, -m, tiltyard.judges.family_friendly.service]
          args: [MoritzLaurer/deberta-v3-base-zeroshot-v2.0, --host, 0.0.0.0, --port, "8000"]
          env:
            - {name: OMP_NUM_THREADS, value: "4"}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 4Gi}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: tiltyard-judge
spec:
  selector:
    app.kubernetes.io/component: judge
  ports:
    - port: 8000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tiltyard-judge
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: judge
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: airflow
      ports:
        - {protocol: TCP, port: 8000}
