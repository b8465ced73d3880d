# The manual is docs/operations.md. The overlays add to this base and do not include it, since
# kustomize refuses a base that holds its own overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crd.yaml # trimtab crd > deploy/crd.yaml
  - rbac.yaml
  - debug-role.yaml
  - engine
