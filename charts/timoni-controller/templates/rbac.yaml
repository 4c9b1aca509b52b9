apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "timoni.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .Values.rbac.clusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "timoni.name" . }}
  labels:
    {{- include "timoni.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Values.rbac.clusterRole | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "timoni.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- if .Values.rbac.aggregate }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "timoni.name" . }}-view
  labels:
    {{- include "timoni.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [timoni.contrib.fluxcd.io]
    resources: [bundles]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "timoni.name" . }}-edit
  labels:
    {{- include "timoni.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # Never bundles/status: the controller trusts status to vouch for a Bundle's stored state.
  - apiGroups: [timoni.contrib.fluxcd.io]
    resources: [bundles]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
