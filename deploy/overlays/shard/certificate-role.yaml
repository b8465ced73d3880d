# The shard keeps its webhook certificate in a Secret named like its Service.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab-certificate
  namespace: trimtab-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [trimtab-webhook-shard1]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-certificate
  namespace: trimtab-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trimtab-certificate}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: trimtab-system}
