"""A Bundle on one cluster: all that a step needs to read, write and wait there."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Protocol

from api.v1alpha1 import Bundle, DriftIgnore, TargetStatus
from reconcile.cluster.dependents import DependentLists
from reconcile.cluster.observed import Checked, Observed, Sighting
from reconcile.errors import Masked, StateError
from reconcile.health import cel
from reconcile.reader import Reader
from reconcile.revision import Owner, Revision
from reconcile.state.history import Revisions
from reconcile.text.masking import Masker
from reconcile.text.messages import clip
from reconcile.timoni.health_checks import ModuleChecks
from ssa.client import Client
from ssa.explain import explain
from ssa.health import Health, State
from ssa.objects import Object, Ref
from ssa.readiness import assess
from ssa.stamp import stamp

_LONGEST_MESSAGE = 1024

GONE = Health(State.NOT_FOUND, "it does not exist")


class Changes(Protocol):
    async def next(self, timeout: float) -> set[Ref]:
        """The objects changed since the last call; waits for one, or returns none in the end."""


class Observer(Protocol):
    """Tells of changes to objects that carry the Bundle's owner labels."""

    def follow(self, refs: Iterable[Ref]) -> None:
        """Start observing the kinds of these objects."""

    def retain(self, refs: Iterable[Ref]) -> None:
        """Stop observing all other kinds."""

    def peek(self, ref: Ref) -> Sighting | None:
        """None if the object is absent, or if changes to it could be missed."""

    def changes(self) -> AbstractContextManager[Changes]: ...


@dataclass(frozen=True, slots=True)
class ClusterContext:
    bundle: Bundle
    # The name in spec.clusters; empty for the Bundle's own cluster.
    name: str
    # The Bundle's identity on this cluster, and on its own.
    client: Client
    home: Client
    # Reads as `client` does, and wakes the Bundle when what it read changes.
    reader: Reader
    observer: Observer
    observed: Observed
    checks: ModuleChecks
    # A worker's permit: held to write, never to wait.
    permit: Callable[[], AbstractAsyncContextManager[None]]
    # Asks the API server, and raises Superseded if `bundle` has other settings or status there.
    confirm_settings: Callable[[], Awaitable[None]]
    # Revisions in use, whose secrets may turn up in what the cluster says.
    revisions: list[Revision] = field(default_factory=list)
    # Shared by the Bundles that reach the cluster with the same credentials.
    dependents: DependentLists | None = None
    _masker: Masker = field(default_factory=Masker, repr=False)
    _masked: set[int] = field(default_factory=set)
    # Stored revisions by digest, whose secrets are added once there is trouble to report.
    _earlier: dict[str, Revisions | None] = field(default_factory=dict)
    _recalling: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def owner(self) -> Owner:
        return Owner(self.bundle.namespace, self.bundle.name)

    @property
    def clients(self) -> tuple[Client, Client]:
        """Where an object's owner may live: beside the Bundle, or beside the object."""
        return self.home, self.client

    def also_ignoring(self, rules: Sequence[DriftIgnore] | None) -> "ClusterContext":
        """The same cluster, with those rules added to the Bundle's drift.ignore."""
        spec = self.bundle.spec
        if not (more := [rule for rule in rules or () if rule not in spec.drift.ignore]):
            return self
        drift = spec.drift.model_copy(update={"ignore": [*spec.drift.ignore, *more]})
        bundle = self.bundle.model_copy(update={"spec": spec.model_copy(update={"drift": drift})})
        return replace(self, bundle=bundle)

    def uses(self, revision: Revision) -> Revision:
        if all(
            other.secrets != revision.secrets or other.id != revision.id for other in self.revisions
        ):
            self.revisions.append(revision)
        return revision

    def had(self, store: Revisions, state: TargetStatus) -> None:
        """A workload may go on quoting a password that has been rotated."""
        for index, entry in enumerate(state.history or ()):
            if index < 2 or entry.id == state.last_applied_id:
                self._earlier.setdefault(entry.digest, store)

    def keep_secret(self, values: Iterable[str]) -> None:
        """For the secrets of inputs, which may never get as far as a revision."""
        self._masker.add(values)

    def mask(self, text: str) -> Masked:
        """For all that the cluster says. One masker knows every revision, and is made once."""
        for index, revision in enumerate(self.revisions if text else ()):
            if index not in self._masked:
                self._masked.add(index)
                revision.add_to(self._masker)
        return self._masker.mask(text)

    async def health(self, live: Object, module_checks: str) -> Health:
        return self._briefly(await self._assess(live, module_checks))

    async def explained(
        self, live: Object, health: Health, since: datetime | None = None
    ) -> Health:
        """With the reason that the object's Pods give."""
        await self._recall_secrets()
        return self._briefly(await explain(self.client, live, health, since, mask=self.mask))

    def brief(self, text: str) -> str:
        """For what the cluster says and is remembered for each object."""
        return text if len(text) <= _LONGEST_MESSAGE else clip(self.mask(text), _LONGEST_MESSAGE)

    async def _recall_secrets(self) -> None:
        async with self._recalling:
            for digest, store in list(self._earlier.items()):
                if store is not None:
                    with suppress(StateError):
                        (await store.revision(digest)).add_to(self._masker)
                    self._earlier[digest] = None

    def _briefly(self, health: Health) -> Health:
        message = self.brief(health.message)
        return health if message is health.message else replace(health, message=message)

    async def _assess(self, live: Object, module_checks: str) -> Health:
        """The Bundle's expressions decide first, then the module's checks, then kstatus."""
        if live["metadata"].get("deletionTimestamp"):
            return assess(live)
        expressions = self.bundle.spec.health_check_exprs
        if expressions and (health := await cel.assess(expressions, live)):
            return health
        if module_checks and (health := await self.checks.assess(module_checks, live)):
            return health
        return assess(live)

    async def remember(self, ref: Ref, digest: str, live: Object, module_checks: str) -> Checked:
        """Note that `live` was found to match the desired content of `digest`."""
        health = await self.health(live, module_checks)
        checked = Checked(digest, stamp(live), live["metadata"]["resourceVersion"], health)
        checked.module_checks = _shared(module_checks)
        group, kind, namespace = map(_shared, (ref.group, ref.kind, ref.namespace))
        self.observed.objects[Ref(group, kind, namespace, ref.name, _shared(ref.version))] = checked
        return checked

    def unchanged(self, ref: Ref, digest: str) -> bool:
        """Whether the object is known to match that content still, without asking the cluster."""
        checked, seen = self.observed.objects.get(ref), self.observer.peek(ref)
        if checked is None or seen is None:
            return False
        return checked.digest == digest and not checked.drift and not checked.edited(seen)


@lru_cache(maxsize=256)
def _shared(text: str) -> str:
    """One copy for all the Bundles that have it, each of which has unpacked its own."""
    return text
