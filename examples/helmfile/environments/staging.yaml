apiVersion: v1
kind: ConfigMap
metadata:
  name: environment
  namespace: default
data:
  message: Staging
  podinfo.yaml: |
    helmValues:
      replicaCount: 1
