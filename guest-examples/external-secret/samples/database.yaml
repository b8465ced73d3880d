# `dev`, `verify` and unit tests take the configuration and the egress from here.
apiVersion: trimtab.dev/v1alpha1
kind: WasmController
metadata:
  name: external-secret
spec:
  config: {vault: "https://vault.example.com"}
  egress:
    - {origin: "https://vault.example.com", headersSecret: vault-login}
---
apiVersion: v1
kind: Secret
metadata:
  name: vault-login
stringData:
  authorization: Bearer not-a-real-token
---
apiVersion: example.com/v1
kind: ExternalSecret
metadata:
  name: database
spec:
  key: database-password
  refreshSeconds: 600
