# The engine's own account. It can do nothing to the objects that controllers reconcile: every such
# request impersonates the controller's ServiceAccount.
apiVersion: v1
kind: Namespace
metadata:
  name: trimtab-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab
  namespace: trimtab-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-engine
rules:
  - apiGroups: [trimtab.dev]
    resources: [wasmcontrollers]
    verbs: [get, list, watch, patch]
  - apiGroups: [trimtab.dev]
    resources: [wasmcontrollers/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # For the callers of `trimtab status` and `trimtab explain`, and for --metrics-secure.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-engine
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-engine}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: trimtab-system}
---
# Bind this with a RoleBinding in each namespace that may hold WasmControllers, never across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-namespace
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, impersonate]
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-namespace
  namespace: trimtab-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-namespace}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: trimtab-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab-own
  namespace: trimtab-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # The webhook certificate.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [trimtab-webhook]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-own
  namespace: trimtab-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trimtab-own}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: trimtab-system}
