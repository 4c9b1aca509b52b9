"""The shapes of text in status and events."""

from collections.abc import Sequence
from datetime import UTC, datetime


def some(items: Sequence[object], limit: int = 5, separator: str = "; ") -> str:
    """Join the first few items, and count the rest."""
    text = separator.join(str(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text}{separator}and {len(items) - limit} more"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def on_cluster(cluster: str, text: str) -> str:
    return f"cluster {cluster}: {text}" if cluster else text
