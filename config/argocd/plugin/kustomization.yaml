# Lets Argo CD render Timoni modules and bundles itself, with no controller. List this folder under
# `components` in the kustomization that holds Argo CD's own manifests.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# The digest in the name restarts the repo server, which reads this file only when it starts.
configMapGenerator:
  - name: timoni-plugin
    files: [plugin.yaml]
patches:
  - path: sidecar.yaml
