# Each pod is scraped by itself. Through a Service, one scrape would reach one replica and the next another.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tiltyard
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [gateway, server]}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
