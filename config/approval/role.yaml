# Bind this to approvers. It is aggregated to no built-in role, so that editing a Bundle and
# approving its plans can be different people's rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: timoni-controller-approver
rules:
  - apiGroups: [timoni.contrib.fluxcd.io]
    resources: [bundles]
    verbs: [get, list, watch, patch, approve]
