apiVersion: v1
kind: ConfigMap
metadata:
  name: environment
  namespace: default
data:
  message: Welcome
  podinfo.yaml: |
    helmValues:
      replicaCount: 3
  cache.yaml: |
    maxMemory: 512
