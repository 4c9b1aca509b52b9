"""Reads what Bundles refer to, and wakes them when it changes.

A Bundle subscribes to an object by reading it. The watches keep only resource versions, so no
Secret's data is held unless a Bundle asked for it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import orjson
from cachetools import LRUCache

from api.flux import SOURCE_GROUP
from controller.runtime.informer import Informer, Key
from controller.watch.shared import Kind, Watches
from reconcile.cluster.observed import is_later
from reconcile.shared_work import SharedWork
from ssa.client import Client
from ssa.errors import ApiError, UnknownKindError
from ssa.objects import Object, Ref

Subject = tuple[Kind, Key]

# Subscribed to with any kind that is missing, whose CRD may come.
_ANY_CRD: Subject = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition"), ("", "")
_CACHE_BYTES = 16 << 20
# A read waits this long for a new watch; without it, the first list may wake the reader in vain.
_FIRST_LIST_SECONDS = 1.0
_ABSENT = ""


class References:
    """Those of one cluster."""

    def __init__(
        self,
        client: Client,
        watch_timeout: float,
        wake: Callable[[Key], None],
        blinded: Callable[[Key], None],
        on_cache: Callable[[bool], None],
    ) -> None:
        self.client = client
        # Whether the credentials only allow watches within a namespace.
        self.confined = False
        self.watches: Watches[str, Subject] = Watches(
            client,
            watch_timeout,
            _resource_version,
            self._changed,
            self._synced,
            on_listed=self._listed,
        )
        self._wake = wake
        self._blinded = blinded
        self._on_cache = on_cache
        # The version that each subscriber has read; None until it has read the latest news.
        self._subscribers: dict[Subject, dict[Key, str | None]] = {}
        self._subjects: dict[Key, set[Subject]] = {}
        self._cache: LRUCache[Subject, tuple[str, bytes]] = LRUCache(
            _CACHE_BYTES, lambda entry: len(entry[1]) + 200
        )
        self._fetching: SharedWork[bytes] = SharedWork(ends_with_caller=True)

    async def read(self, reading: "Reading", ref: Ref) -> Object | None:
        try:
            resource = await self.client.resource(ref.group, "", ref.kind)
        except UnknownKindError:
            # Its scope is not known either, and it may turn out to have none.
            for subject in (self._subject(ref), self._subject(replace(ref, namespace=""))):
                self._subscribe(reading, subject)
                self._saw(reading.key, subject, _ABSENT)
            self._subscribe(reading, _ANY_CRD)
            return None
        namespace = ref.namespace if resource.namespaced else ""
        subject = self._subject(replace(ref, namespace=namespace, version=resource.version))
        informer = self._subscribe(reading, subject)
        if not informer.synced:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_LIST_SECONDS):
                    await informer.settled()
        unlisted = not informer.synced
        # Only what the controller's own rights read is shared, and at one version alone.
        is_watched_version = ref.version in ("", resource.version)
        shared = reading.client is self.client and is_watched_version
        try:
            asks = reading.asks(ref) or not shared
            found = None if asks else await self._as_watched(ref, subject, informer)
            if asks or self._has_seen_later(reading.key, subject, found):
                found = await self._fetch(reading.client, ref, subject, shared)
        except ApiError as exc:
            if exc.status == 403:
                # Being woken would tell a tenant when an object changes that it may not see.
                self._unsubscribe(reading.key, subject)
            raise
        version = _resource_version(found) if found else _ABSENT
        if found or is_watched_version:
            self._saw(reading.key, subject, version)
        # The first list arrived during the read, and may have shown something newer.
        if unlisted and is_later(informer.items.get(subject[1], ""), version or "0"):
            self._wake(reading.key)
        return found

    def retain(self, key: Key, subjects: set[Subject]) -> None:
        """End the Bundle's subscriptions to everything else."""
        for subject in self._subjects.get(key, set()) - subjects:
            self._unsubscribe(key, subject)

    def is_blind(self, key: Key) -> bool:
        """Whether a change to something that the Bundle read could go unnoticed."""
        kinds = {kind for kind, _ in self._subjects.get(key, ())}
        return any(self.watches.running[kind].informer.failing_for() for kind in kinds)

    def _subject(self, ref: Ref) -> Subject:
        kind = Kind(ref.api_version, ref.kind, ref.namespace if self.confined else "")
        return kind, (ref.namespace, ref.name)

    def _has_seen_later(self, key: Key, subject: Subject, found: Object | None) -> bool:
        """A slow answer to another Bundle's read can put an older version in the cache."""
        seen = self._subscribers.get(subject, {}).get(key)
        return bool(found and seen and is_later(seen, _resource_version(found)))

    async def _as_watched(
        self, ref: Ref, subject: Subject, informer: Informer[str]
    ) -> Object | None:
        """At least as new as the watch shows it. One commit can have many Bundles ask at once."""
        version, data = self._cache.get(subject) or ("", b"")
        watched = informer.items.get(subject[1]) if informer.synced else None
        self._on_cache(version == watched)
        if watched is None:
            return await self._fetch(self.client, ref, subject, shared=True)

        async def fetch() -> bytes:
            return orjson.dumps(await self._fetch(self.client, ref, subject, shared=True))

        if version != watched:
            data = await self._fetching.join((subject, watched), fetch)
        found: Object | None = orjson.loads(data)
        return found

    async def _fetch(
        self, client: Client, ref: Ref, subject: Subject, shared: bool
    ) -> Object | None:
        found = await client.get(ref)
        self._cache.pop(subject, None)
        if found and shared and subject in self._subscribers:
            self._cache[subject] = _resource_version(found), bytes(memoryview(orjson.dumps(found)))
        return found

    def _subscribe(self, reading: "Reading", subject: Subject) -> Informer[str]:
        reading.subjects.add(subject)
        self._subjects.setdefault(reading.key, set()).add(subject)
        self._subscribers.setdefault(subject, {}).setdefault(reading.key, None)
        return self.watches.use(subject[0], subject)

    def _saw(self, key: Key, subject: Subject, version: str) -> None:
        if key not in (subscribers := self._subscribers.get(subject, {})):
            return
        # A read that is ahead of the watch hides the change, which an earlier read has missed.
        if subscribers[key] not in (None, version):
            self._wake(key)
        subscribers[key] = version

    def _unsubscribe(self, key: Key, subject: Subject) -> None:
        subjects, subscribers = self._subjects.get(key, set()), self._subscribers.get(subject, {})
        subjects.discard(subject)
        subscribers.pop(key, None)
        if not subjects:
            self._subjects.pop(key, None)
        if not subscribers:
            self._subscribers.pop(subject, None)
            self._cache.pop(subject, None)
            self.watches.leave(subject[0], subject)

    def _changed(self, kind: Kind, name: Key, old: str | None, new: str | None) -> None:
        if kind == _ANY_CRD[0]:
            self.watches.nudge()
        for key, seen in list(self._subscribers.get((kind, name), {}).items()):
            # The first list of a watch is no news to a read that follows it.
            listed = old is None and seen is None and not self._is_synced(kind)
            known = bool(seen and new) and (new == seen or is_later(seen or "", new or ""))
            if not (listed or known):
                self._subscribers[kind, name][key] = None
                self._wake(key)

    def _synced(self, kind: Kind, synced: bool) -> None:
        if (watch := self.watches.running.get(kind)) is None:
            return
        for subject in watch.users:
            for key, seen in list(self._subscribers[subject].items()):
                if not synced:
                    self._blinded(key)
                elif seen and subject[1] not in watch.informer.items:
                    self._wake(key)  # It went before it could be listed.

    def _listed(self, kind: Kind) -> None:
        """A list that is older than a read shows a cluster that was restored from a snapshot."""
        if (watch := self.watches.running.get(kind)) is None:
            return
        for subject in watch.users:
            listed = watch.informer.items.get(subject[1], "")
            for key, seen in list(self._subscribers[subject].items()):
                if is_later(seen or "", listed):
                    self._subscribers[subject][key] = None
                    self._wake(key)

    def _is_synced(self, kind: Kind) -> bool:
        return kind in self.watches.running and self.watches.running[kind].informer.synced


@dataclass(slots=True)
class Reading:
    """The reads of one pass over one Bundle under one identity: a `Reader`."""

    references: References
    key: Key
    client: Client
    # Ask the cluster even if the watch shows no change, since the watch may be a moment behind.
    fresh: bool
    subjects: set[Subject] = field(default_factory=set)
    # Whether `fresh` covers Flux's sources.
    fresh_sources: bool = True

    def asks(self, ref: Ref) -> bool:
        return self.fresh and (self.fresh_sources or ref.group != SOURCE_GROUP)

    async def get(self, ref: Ref) -> Object | None:
        return await self.references.read(self, ref)


def _resource_version(obj: Object) -> str:
    return str(obj["metadata"].get("resourceVersion", ""))
