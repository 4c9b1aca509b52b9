"""Pins and fetches Flux artifacts and registry modules."""
