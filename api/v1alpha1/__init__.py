"""The Bundle API, version v1alpha1."""
