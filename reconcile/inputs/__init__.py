"""Resolves what a Bundle refers to into pinned inputs."""
