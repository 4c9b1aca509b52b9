"""The timoni-controller command."""
