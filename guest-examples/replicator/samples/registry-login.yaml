apiVersion: v1
kind: Namespace
metadata: {name: shop-test, labels: {team: shop}}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop-prod, labels: {team: shop}}
---
apiVersion: v1
kind: Secret
metadata:
  name: registry-login
  annotations:
    replicator.example.com/to: team=shop
stringData:
  password: not-a-real-one
