"""The benchmark: this controller against kustomize-controller, the Timoni CLI and a script."""
