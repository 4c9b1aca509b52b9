"""Read the YAML that cue prints, the way Timoni reads a module's objects.

cue quotes every string that could pass for something else, so only JSON's scalars are resolved:
a bare `=`, `yes` or `1:30` stays a string.
"""

import base64
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import yaml
from yaml import events

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CONSTANTS = {"null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_NUMBER_START = frozenset("-0123456789")
_INT64 = range(-(1 << 63), 1 << 63)
_NO_KEY = object()


def parse(data: bytes, *, exact: bool = False) -> Any:
    """The first document. Bytes become text and whole floats integers, unless `exact`."""
    documents = parse_all(data, exact=exact)
    return documents[0] if documents else None


def parse_all(data: bytes, *, exact: bool = False) -> list[Any]:
    """Every document; cue prints one for each expression. Raises ValueError on anything else."""
    loader = _Loader(data)
    try:
        return _build(loader.get_event, exact)
    except yaml.YAMLError:
        # The parser's own message quotes the text, which may be a secret.
        raise ValueError("cue printed YAML that cannot be read") from None
    finally:
        loader.dispose()


def _build(next_event: Callable[[], Any], exact: bool) -> list[Any]:
    # Straight from the parser's events: several times faster than PyYAML's constructor.
    documents: list[Any] = []
    current: Any = documents
    parents: list[Any] = []
    key: Any = _NO_KEY
    while (event := next_event()) is not None:
        kind = type(event)
        value: Any
        if kind is events.ScalarEvent:
            if key is _NO_KEY and type(current) is dict:
                key = event.value
                continue
            value = _scalar(event, exact)
        elif kind is events.MappingStartEvent:
            value = {}
        elif kind is events.SequenceStartEvent:
            value = []
        else:
            if kind is events.MappingEndEvent or kind is events.SequenceEndEvent:
                current = parents.pop()
            continue
        if key is _NO_KEY:
            current.append(value)
        else:
            current[key] = value
            key = _NO_KEY
        if kind is not events.ScalarEvent:
            parents.append(current)
            current = value
    return documents


def _scalar(event: Any, exact: bool) -> Any:
    text: str = event.value
    if event.tag == "tag:yaml.org,2002:binary":
        raw = base64.b64decode(text)
        return raw if exact else bytes_as_text(raw)
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return text
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[:1] in _NUMBER_START and (match := _NUMBER.fullmatch(text)):
        number = float(text) if match[1] or match[2] else int(text)
        # cue leaves a string such as 1e999 unquoted, because no float can hold it.
        if math.isfinite(float(text)):
            return number if exact else go_number(number)
    return text


def bytes_as_text(raw: bytes) -> str:
    """As in Go, each byte that is not valid UTF-8 becomes one replacement character."""
    return re.sub("[\udc80-\udcff]", "\ufffd", raw.decode(errors="surrogateescape"))


def go_number(number: int | float) -> int | float:
    """Kubernetes objects hold 64-bit integers, and floats for every other number."""
    if isinstance(number, int) and number in _INT64:
        return number
    try:
        value = float(number)
    except OverflowError:
        value = math.inf
    if not math.isfinite(value):
        raise ValueError("a number is too large for a Kubernetes object")
    # Go prints the shortest digits that identify the float, and reads those back.
    if value.is_integer() and abs(value) < 1 << 63:
        return int(Decimal(repr(value)))
    return value
