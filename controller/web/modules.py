"""Which version of each module runs where. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from api.v1alpha1 import Phase
from ssa.objects import Object

# A row names this many places, unless the table is about its module alone.
_PLACES_IN_A_ROW = 6


@dataclass(frozen=True, slots=True)
class Placement:
    """An instance of a Bundle, on the clusters that have one version of its module."""

    module: str
    version: str
    instance: str
    # Empty for the Bundle's own cluster.
    clusters: tuple[str, ...]
    # Status names the version of the newest revision. This says so if that is not in place.
    remark: str


def placements(status: Object) -> tuple[Placement, ...]:
    found: dict[tuple[str, str, str, str], list[str]] = {}
    for target in (status, *(status.get("clusters") or ())):
        for instance in target.get("instances") or ():
            if not (stages := instance.get("stages")):
                continue
            module = instance.get("module") or {}
            where = module.get("repository") or instance["name"]
            version = module.get("version") or module.get("digest") or ""
            phases = {stage["phase"] for stage in stages}
            remark = "being removed" if target.get("removing") else _remark(phases)
            clusters = found.setdefault((where, version, instance["name"], remark), [])
            clusters += [target["name"]] if target is not status else []
    return tuple(Placement(m, v, i, tuple(sorted(on)), r) for (m, v, i, r), on in found.items())


def _remark(phases: set[str]) -> str:
    if phases & {Phase.FAILED, Phase.UNHEALTHY}:
        return "failed"
    if phases == {Phase.PENDING}:
        return "not started"
    return "rolling out" if phases & {Phase.PENDING, Phase.APPLYING} else ""


class Named(Protocol):
    @property
    def namespace(self) -> str: ...

    @property
    def name(self) -> str: ...


Place = tuple[Named, Placement]


@dataclass(frozen=True, slots=True)
class ModuleRow:
    module: str
    version: str
    # Instances, counted once on each cluster.
    count: int
    places: Sequence[Place]
    omitted: int


@dataclass(frozen=True, slots=True)
class ModuleTable:
    rows: Sequence[ModuleRow]
    only: str | None

    @classmethod
    def of(
        cls, bundles: Iterable[tuple[Named, Sequence[Placement]]], search: str, only: str | None
    ) -> Self:
        """By the last part of the module's name, and then the highest version first."""
        words = search.lower().split()
        found: dict[str, dict[str, list[Place]]] = defaultdict(lambda: defaultdict(list))
        for bundle, placed in bundles:
            for place in placed:
                if only in (None, place.module) and (not words or _matches(bundle, place, words)):
                    found[place.module][place.version].append((bundle, place))
        rows = []
        for module, versions in sorted(
            found.items(), key=lambda item: item[0].rpartition("/")[::-1]
        ):
            for version in sorted(versions, key=_precedence, reverse=True):
                places = sorted(versions[version], key=lambda p: (p[0].namespace, p[0].name))
                step = 1 if only else len(places)
                for start in range(0, len(places), step):
                    rows.append(_row(module, version, places[start : start + step]))
        return cls(rows, only)


def _matches(bundle: Named, place: Placement, words: list[str]) -> bool:
    facts = f"{bundle.namespace}/{bundle.name}", place.module, place.version, place.instance
    text = "\n".join((*facts, *place.clusters)).lower()
    return all(word in text for word in words)


def _row(module: str, version: str, places: Sequence[Place]) -> ModuleRow:
    count = sum(len(place.clusters) or 1 for _, place in places)
    shown = places[:_PLACES_IN_A_ROW]
    return ModuleRow(module, version, count, shown, len(places) - len(shown))


def _precedence(version: str) -> tuple[list[int], bool, str]:
    release, _, prerelease = version.partition("+")[0].partition("-")
    return [int(number) for number in re.findall(r"\d{1,18}", release)], not prerelease, version
