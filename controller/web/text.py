"""Prepares text from status and Events for a visitor who may have no right to read the Bundle."""

import re

_DIGEST = re.compile(r"\b((?:sha\d+|blake3):[0-9a-f]{8})[0-9a-f]{32,}\b")
_ABOUT_VALUES = re.compile(r"\b(?:values?|operands?|disjunction)\b", re.IGNORECASE)
# A message may have been cut in the middle of a string.
_QUOTED = re.compile(r'""".*?(?:"""|\Z)|"(?:[^"\\]|\\.?)*(?:"|\Z)', re.DOTALL)


def short(text: str) -> str:
    """Digests cut to eight digits, as in the tables of flux."""
    return _DIGEST.sub(r"\1", text)


def shown(message: str) -> str:
    """CUE and the API server quote the values they refuse; status masks only those of Secrets."""
    if about := _ABOUT_VALUES.search(message):
        start = about.end()

        def hide(quoted: re.Match[str]) -> str:
            return '"***"' if quoted.end() > start else quoted[0]

        message = _QUOTED.sub(hide, message)
    return short(message)
