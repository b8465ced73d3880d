apiVersion: v1
kind: ConfigMap
metadata: {name: api-settings}
data: {LEVEL: info}
---
apiVersion: v1
kind: Secret
metadata: {name: api-token}
stringData: {token: not-a-real-one}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  annotations:
    reloader.example.com/enabled: "true"
spec:
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: registry.example.com/api:2.0
          envFrom:
            - configMapRef: {name: api-settings}
          volumeMounts:
            - {name: token, mountPath: /etc/token}
      volumes:
        - name: token
          secret: {secretName: api-token}
