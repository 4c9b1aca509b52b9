"""`reconcile.memory`, `reconcile.site` and `reconcile.host`."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol, cast

from api.v1alpha1 import BundleStatus, KubeConfig
from compat.adapt import Released, alias, as_released, with_arguments
from reconcile.cluster.context import ClusterContext
from reconcile.cluster.fights import Fight
from reconcile.cluster.observed import Checked, Observed, Sighting
from reconcile.cluster.repair_state import Findings, RepairState
from reconcile.context import PassContext, Services
from reconcile.heirs import Heir
from reconcile.outcome import Notice
from reconcile.reader import Reader
from ssa.objects import Ref

_FRESH: Any = object()


async def nothing_to_do() -> None:
    """Stands in for a check or a write that the release did not have at this point."""


class _IfAwaited:
    """Unlike a coroutine, it may be dropped without being awaited."""

    def __init__(self, start: Callable[[], Awaitable[None]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, None]:
        return self._start().__await__()


class Memory(Observed, metaclass=Released):
    __slots__ = ()

    fights = alias("repair.fights")
    baseline = alias("repair.baseline")
    guarded = alias("repair.guarded")
    findings = alias("repair.findings")
    rules = alias("repair.rules")
    lock = alias("repair._turn")

    def __init__(
        self,
        objects: dict[Ref, Checked] = _FRESH,
        fights: dict[Ref, Fight] = _FRESH,
        baseline: object = None,
        guarded: tuple[Ref, ...] = (),
        findings: Findings = _FRESH,
        settled: object = None,
        warnings: tuple[str, ...] = (),
        rules: object = None,
        obstacles: dict[Ref, Sighting] = _FRESH,
        lock: asyncio.Lock = _FRESH,
    ) -> None:
        repair = RepairState(baseline=baseline, guarded=guarded, rules=rules)
        super().__init__(settled=settled, warnings=warnings, repair=repair)
        given = {"objects": objects, "fights": fights, "findings": findings}
        for name, value in (given | {"obstacles": obstacles, "lock": lock}).items():
            if value is not _FRESH:
                setattr(self, name, value)

    def forget(self) -> _IfAwaited:  # type: ignore[override]
        """Released callers hold the lock and await nothing. The core awaits, to take the lock."""
        self.objects.clear()
        self.settled = None
        self.repair.forget()
        return _IfAwaited(super().forget)


class Site(ClusterContext, metaclass=Released):
    __slots__ = ()

    __init__ = with_arguments(
        ClusterContext.__init__,
        "self bundle cluster client home reader observer memory checks work",
        confirm_settings=nothing_to_do,
    )
    cluster = alias("name")
    work = alias("permit")

    @property
    def memory(self) -> Memory:
        return as_released(Memory, self.observed)


class Host(Protocol):
    """One pass over one Bundle."""

    services: Services
    reader: Reader
    home_reader: Reader
    poked: asyncio.Event
    refresh: bool

    async def site(self, cluster: str, kube_config: KubeConfig | None) -> ClusterContext: ...

    async def identity(self, cluster: str) -> str: ...

    async def dependents(self) -> list[Ref]: ...

    async def write_status(self, status: BundleStatus) -> None: ...

    def notify(self, notice: Notice) -> None: ...

    def rendered(self, seconds: float, ok: bool) -> None: ...


async def _no_heirs(cluster: str) -> list[Heir]:
    return []


# What a PassContext has gained since. A Host knows no other Bundles, so nothing waits for one.
_GAINED: dict[str, object] = {
    "patience": 0.0,
    "started": -math.inf,
    "confirm_current": nothing_to_do,
    "pause": asyncio.sleep,
    "heirs": _no_heirs,
    "wake": lambda sibling: None,
    "expect_leftovers": lambda: None,
}


class _HostAsContext:
    def __init__(self, host: Host) -> None:
        self._host = host

    def __getattr__(self, name: str) -> Any:
        if name in _GAINED:
            return getattr(self._host, name, _GAINED[name])
        return getattr(self._host, name)

    async def connect(self, cluster: str, kube_config: KubeConfig | None) -> ClusterContext:
        return await self._host.site(cluster, kube_config)

    async def write_progress(self, status: BundleStatus) -> None:
        await self._host.write_status(status)


def as_context(host: Host) -> PassContext:
    return cast(PassContext, _HostAsContext(host))
