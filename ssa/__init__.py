"""Talks to a cluster: client, discovery, apply, prune and readiness. Knows no Bundle."""
