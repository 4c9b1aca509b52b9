# Teaches Argo CD the health of a Bundle, and actions to steer one. List this folder under
# `components` in the kustomization that holds Argo CD's own manifests.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: argocd-cm.yaml
