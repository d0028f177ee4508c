# A model server has no login of its own, so these policies are what keeps other workloads from it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tiltyard-deny-ingress
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tiltyard-servers
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: tiltyard
      app.kubernetes.io/component: server
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: airflow
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: tiltyard
              app.kubernetes.io/component: deployer
        - podSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
      ports:
        - {protocol: TCP, port: 8000}
    - from:  # this port has the metrics and no model
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {protocol: TCP, port: 9090}
