"""Durations as Flux writes them, such as `90s` and `1h30m`."""

import re

PATTERN = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"

_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
# Anything longer means "never", and would overflow dates and timers.
_LONGEST = 100 * 365 * 24 * 3600.0


def parse_duration(text: str) -> float:
    """Return seconds; raises ValueError for anything but a duration."""
    if not re.fullmatch(PATTERN, text):
        raise ValueError(f"{text!r} is not a duration; write it like 30s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    return min(seconds, _LONGEST)
