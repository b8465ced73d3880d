# One engine: the base has one, and so has each shard.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trimtab-system
labels:
  - pairs:
      app.kubernetes.io/name: trimtab
      app.kubernetes.io/instance: trimtab
    includeSelectors: true
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - services.yaml
