"""Kills the controller at its API writes, and looks for growth in one that is left running."""
