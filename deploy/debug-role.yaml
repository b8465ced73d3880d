# For people who use `trimtab status` and `trimtab explain`, which find the leader in its Lease and
# port-forward to it. It is bound to no one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab-debug
  namespace: trimtab-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  # Over a WebSocket it is a get, and newer servers ask for create as well.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
