"""Semver ranges for the stand-in, apart from the controller's so that each checks the other.

Covers comparisons, wildcards, `~`, `^`, hyphen ranges, conjunctions and `||`.
"""

import re
from collections.abc import Iterable

_Core = tuple[int, ...]
# The numbers, whether it is a release, then the pre-release identifiers.
_Version = tuple[_Core, bool, tuple[tuple[bool, int, str], ...]]

_SUFFIX = r"(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?"
_TAG = re.compile(rf"v?([0-9]+\.[0-9]+\.[0-9]+){_SUFFIX}")
_PART = r"(?:[0-9]+|[xX*])"
_TERM = re.compile(rf"(>=|<=|!=|[=<>~^])?v?({_PART}(?:\.{_PART}){{0,2}}){_SUFFIX}")


def highest(tags: Iterable[str], constraint: str) -> str | None:
    """The highest tag within the range. Raises ValueError for a range that it cannot read."""
    alternatives = [_terms(text) for text in constraint.split("||")]
    matching = []
    for tag in tags:
        if found := _TAG.fullmatch(tag):
            version = _version(tuple(map(int, found[1].split("."))), found[2])
            if any(_within(version, terms) for terms in alternatives):
                matching.append((version, tag))
    return max(matching)[1] if matching else None


def _version(core: _Core, pre: str | None = None) -> _Version:
    parts = pre.split(".") if pre else []
    identifiers = tuple((False, int(p), "") if p.isdigit() else (True, 0, p) for p in parts)
    return (*core, 0, 0, 0)[:3], not pre, identifiers


def _terms(text: str) -> list[re.Match[str]]:
    text = re.sub(r"(\S+) +- +(\S+)", r">=\1 <=\2", text)
    words = re.sub(r"([=<>~^]) +", r"\1", text).replace(",", " ").split()
    terms = [found for word in words if (found := _TERM.fullmatch(word))]
    if not terms or len(terms) != len(words):
        raise ValueError(f"improper constraint: {text.strip()}")
    return terms


def _within(version: _Version, terms: list[re.Match[str]]) -> bool:
    _, release, _ = version
    # A range takes pre-releases only if it mentions one.
    return (release or any(t[3] for t in terms)) and all(_holds(version, t) for t in terms)


def _holds(version: _Version, term: re.Match[str]) -> bool:
    operator = term[1] or "="
    given = tuple(int(part) for part in re.split("[xX*]", term[2])[0].split(".") if part)
    floor, core = _version(given, term[3]), version[0]
    equal = version == floor if len(given) == 3 else core[: len(given)] == given
    if operator in ("~", "^"):
        first_nonzero = next((i + 1 for i, part in enumerate(given) if part), len(given))
        fixed = min(len(given), 2) if operator == "~" else first_nonzero
        return version >= floor and core[:fixed] == given[:fixed]
    return {
        "=": equal,
        "!=": not equal,
        ">=": version >= floor,
        ">": version > floor and not equal,
        "<": version < floor,
        "<=": version < floor or equal,
    }[operator]
