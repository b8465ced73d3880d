apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trimtab
spec:
  maxUnavailable: 1
  # A replica that is not ready serves no webhook, and must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: trimtab}
