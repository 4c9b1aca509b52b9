"""Turns resolved inputs into Kubernetes objects with the cue program."""
