# What `make` installs into .tools/ when this machine lacks it.
name: trimtab
channels:
  - conda-forge
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - etcd=3.4.16
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kustomize=5.8.1
  - oras=1.2.3
  - cosign=3.0.4
  - cargo-deny=0.19.0
