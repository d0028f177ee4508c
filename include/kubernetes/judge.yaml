# The family-friendly judge, for scores and for the gateway's guard. Its image is set in kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiltyard-judge
spec:
  replicas: 2  # while none is ready, guarded keys get 503
  strategy:
    rollingUpdate: {maxUnavailable: 0}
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: judge
      containers:
        - name: judge
          image: tiltyard-server
          # The model must be the one that the setting family_friendly_judge names.
          command: [python, -m, tiltyard.judges.family_friendly.service]
          args: [MoritzLaurer/deberta-v3-base-zeroshot-v2.0, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: {name: tiltyard-otel, optional: true}  # the OTEL_* variables; see docs/monitoring.md
          env:
            - {name: OMP_NUM_THREADS, value: "4"}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 4Gi}
          startupProbe:  # it listens once the model is downloaded and warm
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 20
            timeoutSeconds: 10
          lifecycle:
            preStop:  # it goes on judging until the Service has stopped sending it texts
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tiltyard-judge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: judge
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
        - podSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
      ports:
        - {protocol: TCP, port: 8000}
