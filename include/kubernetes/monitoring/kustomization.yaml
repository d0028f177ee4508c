# kubectl apply -k include/kubernetes/monitoring
# Apart from the other files, as it needs the Prometheus operator's CRDs. See docs/monitoring.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tiltyard
labels:
  - pairs:
      app.kubernetes.io/part-of: tiltyard
      release: kube-prometheus-stack  # replace with the label by which your Prometheus selects monitors and rules
resources:
  - pod-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: tiltyard-dashboard
    files: [tiltyard.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"  # what Grafana's sidecar looks for
