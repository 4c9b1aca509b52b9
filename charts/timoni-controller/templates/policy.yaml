{{- if .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "timoni.metadata" . | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
{{- end }}
