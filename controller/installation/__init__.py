"""Putting the controller into a cluster, and taking it out again."""
