# The engine registers this name and port with the API server; see --webhook-service.
apiVersion: v1
kind: Service
metadata:
  name: trimtab-webhook
spec:
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: v1
kind: Service
metadata:
  name: trimtab-metrics
spec:
  # Replicas are scraped one by one.
  clusterIP: None
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
