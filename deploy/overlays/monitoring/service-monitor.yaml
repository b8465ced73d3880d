apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trimtab
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: trimtab}
  # The alerts and the dashboard expect the job `trimtab`, and `trimtab-NAME` for a shard.
  jobLabel: app.kubernetes.io/instance
  endpoints:
    - {port: metrics, path: /metrics, interval: 30s}
