"""Flux's target selector: anchored regular expressions, and selectors on labels and annotations."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from api.v1alpha1 import Selector
from api.v1alpha1.names import Reason
from reconcile.errors import TerminalError
from ssa.objects import Object, annotations, labels

_Requirement = Callable[[Mapping[str, str]], bool]

_WORD = r"[^\s,()=!<>]"
_REQUIREMENT = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)
        (?: \s*+(?P<operator>==|=|!=|<|>)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<member>in|notin)\s*+\((?P<values>[^()=!<>]*+)\) )?
    )\s*+(?:,(?!\s*+\Z)|\Z)""",
    re.VERBOSE,
)


def matches(target: Selector | None, obj: Object) -> bool:
    """Whether every field that is set matches. Raises TerminalError if the selector is invalid."""
    if target is None:
        return True
    group, _, version = obj["apiVersion"].rpartition("/")
    meta = obj["metadata"]
    texts = (group, version, obj["kind"], meta["name"], meta.get("namespace") or "")
    return (
        all(
            not pattern or _pattern(pattern).fullmatch(text)
            for pattern, text in zip(_patterns(target), texts, strict=True)
        )
        and has_labels(target.label_selector or "", obj)
        and all(test(annotations(obj)) for test in _requirements(target.annotation_selector or ""))
    )


def has_labels(selector: str, obj: Object) -> bool:
    return all(test(labels(obj)) for test in _requirements(selector))


def check(target: Selector | None) -> None:
    """Raise TerminalError if any part of the selector is invalid."""
    if target is not None:
        for pattern in filter(None, _patterns(target)):
            _pattern(pattern)
        _requirements(target.label_selector or "")
        _requirements(target.annotation_selector or "")


def _patterns(target: Selector) -> tuple[str | None, ...]:
    return target.group, target.version, target.kind, target.name, target.namespace


@functools.lru_cache(maxsize=512)
def _pattern(pattern: str) -> Any:
    # RE2 has Go's syntax and runs in linear time, whatever a tenant writes.
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 256 << 10
    try:
        return re2.compile(pattern, options)
    except re2.error:
        hint = "; write .* for any text" if pattern.startswith("*") else ""
        message = f"target: {pattern[:100]!r} is not a valid regular expression{hint}"
        raise TerminalError(Reason.INVALID_SPEC, message) from None


@functools.lru_cache(maxsize=512)
def _requirements(selector: str) -> tuple[_Requirement, ...]:
    found: list[_Requirement] = []
    position = 0
    while position < len(selector.rstrip()):
        match = _REQUIREMENT.match(selector, position)
        if not match or (match["operator"] in ("<", ">") and _number(match["value"]) is None):
            raise TerminalError(
                Reason.INVALID_SPEC,
                f"target: {selector[:100]!r} is not a label selector such as "
                "'app=web,tier in (a,b),!canary'",
            )
        found.append(_requirement(match))
        position = match.end()
    return tuple(found)


def _requirement(match: re.Match[str]) -> _Requirement:
    key, operator = match["key"], match["operator"] or match["member"]
    if match["absent"]:
        return lambda entries: match["absent"] not in entries
    if not operator:
        return lambda entries: key in entries
    if operator in ("<", ">"):
        bound, sign = int(match["value"]), 1 if operator == ">" else -1
        return lambda entries: (
            (n := _number(entries.get(key))) is not None and (n - bound) * sign > 0
        )
    values = {value.strip() for value in (match["value"] or match["values"] or "").split(",")}
    return lambda entries: (entries.get(key) in values) != (operator in ("!=", "notin"))


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,19}", text) else None
