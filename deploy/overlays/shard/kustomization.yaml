# A second engine beside the base's, for the WasmControllers labelled sharding.fluxcd.io/key=shard1.
# For another, copy this folder and replace shard1 in both files.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -shard1
labels:
  - pairs:
      app.kubernetes.io/instance: trimtab-shard1
    includeSelectors: true
resources:
  - ../../engine
  - certificate-role.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: "--watch-label-selector=!sharding.fluxcd.io/key"}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --watch-label-selector=sharding.fluxcd.io/key=shard1}
      - {op: test, path: /spec/template/spec/containers/0/args/2, value: --webhook-service=trimtab-webhook}
      - {op: replace, path: /spec/template/spec/containers/0/args/2, value: --webhook-service=trimtab-webhook-shard1}
