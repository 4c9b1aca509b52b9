# An Alert with matchLabels reads Bundles; a Receiver annotates them to ask for a reconcile.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: timoni-controller-notifications
  annotations:
    timoni.contrib.fluxcd.io/kind: Bundle
rules:
  - apiGroups: [timoni.contrib.fluxcd.io]
    resources: [bundles]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: timoni-controller-notifications
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: timoni-controller-notifications
subjects:
  - kind: ServiceAccount
    name: notification-controller
    namespace: flux-system
