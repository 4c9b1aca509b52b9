"""Informer, workqueue and leader election. Knows no Bundle."""
