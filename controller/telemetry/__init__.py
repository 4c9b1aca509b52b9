"""Logs, metrics and the HTTP servers that expose them."""
