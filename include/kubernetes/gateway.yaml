# The OpenAI address for apps. Its image is set in kustomization.yaml, and docs/kubernetes.md creates its Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiltyard-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # the Service would otherwise set TILTYARD_GATEWAY_PORT
      terminationGracePeriodSeconds: 660  # for long replies, and then for storing them
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
      containers:
        - name: gateway
          image: tiltyard-gateway
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9090}
          envFrom:
            - secretRef: {name: tiltyard-otel, optional: true}  # the OTEL_* variables; see docs/monitoring.md
            - secretRef: {name: tiltyard-gateway}  # TILTYARD_DATABASE_URL with its own role, and any other setting
          env:
            - {name: TILTYARD_PRESET, value: cluster}
            - {name: TILTYARD_GATEWAY_PORT, value: "8000"}
            - {name: TILTYARD_GATEWAY_METRICS_PORT, value: "9090"}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /metrics, port: 9090}
            timeoutSeconds: 10
          lifecycle:
            preStop:  # it goes on taking chats until the Service has stopped sending them
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tiltyard-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
---
apiVersion: v1
kind: Service
metadata:
  name: tiltyard-gateway
spec:
  selector:
    app.kubernetes.io/component: gateway
  ports:
    - port: 8000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tiltyard-gateway
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    - ports:  # from anywhere, as a key guards it
        - {protocol: TCP, port: 8000}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {protocol: TCP, port: 9090}
