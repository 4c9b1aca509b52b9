"""Rendered Bundles in forms that Argo CD or Flux can apply in order, without the controller."""
