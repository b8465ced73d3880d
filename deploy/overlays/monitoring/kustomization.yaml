# Monitors the base's engine and every shard. It needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trimtab-system
labels:
  - pairs:
      app.kubernetes.io/name: trimtab
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: trimtab-dashboard
    files: [trimtab.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      # What Grafana's dashboard sidecar looks for.
      labels: {grafana_dashboard: "1"}
