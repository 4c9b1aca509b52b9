"""The Bundles of other shards, as far as a deletion in this one has to consider them.

Nothing says when another shard's Bundle waits for a pass. So each counts as behind until it is
found to have applied its inputs, and again from the moment that it or one of those inputs changes.
While the watch on all Bundles is down, they are listed instead, and all count as behind.
"""

import asyncio
import contextvars
import itertools
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from controller.loop.parsing import usable
from controller.runtime.groups import Groups
from controller.runtime.informer import Key
from controller.watch.bundles import Bundles, CachedBundle
from controller.watch.referenced import Reading, References
from reconcile.cluster.observed import is_later
from reconcile.concurrency import each, end_all
from reconcile.context import Services
from reconcile.errors import ReconcileError, error_context
from reconcile.inputs.resolver import Target
from reconcile.shared_work import SharedWork
from reconcile.state.progress import head

_CATCH_UP_SECONDS = 10.0
_POLL_SECONDS = 0.01


class OtherShards:
    def __init__(self, services: Services, own: Bundles, namespace: str, timeout: float) -> None:
        """`namespace` is the only one that is watched, if there is such a one."""
        self._services = services
        self._own = own
        self._namespace = namespace
        self._timeout = timeout
        self._all = self._unwatched()
        client = services.client
        self._inputs = References(client, timeout, self.recheck, self.recheck, lambda _: None)
        self._inputs.confined = bool(namespace)
        self._behind: Groups[str, Key] = Groups()
        # Each change of a Bundle or of its inputs has a number of its own.
        self._versions: dict[Key, int] = {}
        self._numbers = itertools.count()
        self._checking: SharedWork[None] = SharedWork()
        self._watch: asyncio.Task[None] | None = None

    def start(self) -> None:
        if self._watch is None:
            watch = self._all.informer.run()
            self._watch = asyncio.create_task(watch, context=contextvars.Context())

    def watch_while_needed(self) -> None:
        """A shard with no Bundles has nothing to delete, and needs no copy of the others."""
        if self._own.informer.items:
            self.start()
        elif self._watch:
            self._watch.cancel()
            self._watch, self._all = None, self._unwatched()
            for key in list(self._versions):
                self._changed(key, None, None)

    def _unwatched(self) -> Bundles:
        # No selector says "all but these", so this shard's own Bundles are among them.
        bundles = Bundles(self._services.client, self._namespace, "", self._timeout)
        bundles.on_change = self._changed
        return bundles

    async def aclose(self) -> None:
        await end_all([self._watch] if self._watch else [])
        await self._checking.aclose()
        await self._inputs.watches.aclose()

    def watch_count(self) -> int:
        return bool(self._watch) + len(self._inputs.watches.running)

    async def dependents(self, key: Key) -> set[Key]:
        """The Bundles of any shard whose dependsOn names this one."""
        if await self._catch_up(key):
            return self._all.dependents(key)
        listed = self._all.listed(self._namespace)
        return {other async for other, cached in listed if key in cached.needs()}

    async def behind(self, key: Key) -> list[tuple[CachedBundle, Hashable]]:
        """Those beside the Bundle, each with a value that changes when what it wants may have."""
        if not await self._catch_up(key):
            return [
                (cached, (cached.intent.uid, cached.resource_version))
                async for other, cached in self._all.listed(key[0])
                if self._counts(other, cached)
            ]

        async def check(other: Key) -> None:
            await self._checking.join(other, partial(self._check, other))

        await each(sorted(self._behind.of(key[0])), check)
        return [
            (cached, (cached.intent.uid, self._versions[other]))
            for other in sorted(self._behind.of(key[0]))
            if (cached := self._all.get(other))
        ]

    def recheck(self, key: Key) -> None:
        """The Bundle or one of its inputs has changed, or it has entered or left this shard."""
        counts = self._counts(key, self._all.get(key))
        self._behind.put(key[0], key, counts)
        if counts:
            self._versions[key] = next(self._numbers)
        else:
            self._versions.pop(key, None)

    def _counts(self, key: Key, cached: CachedBundle | None) -> bool:
        return bool(cached and not cached.intent.deleted and self._own.get(key) is None)

    async def _catch_up(self, key: Key) -> bool:
        """Whether the watch has come to show all that preceded the last change of this Bundle."""
        self.start()
        informer, version = self._all.informer, self._own.resource_version(key) or ""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await informer.settled()
                while informer.synced and is_later(version, informer.version):
                    await asyncio.sleep(_POLL_SECONDS)
                return informer.synced
        return False

    async def _check(self, key: Key) -> None:
        """If the Bundle has applied its inputs, it is not behind until they change."""
        services, version = self._services, self._versions.get(key)
        cached = self._all.get(key) if self._behind.has(key[0], key) else None
        if not (cached and cached.ready and (sibling := usable(cached.raw()))):
            return
        spec, newest, client = sibling.spec, head(sibling.status), services.client
        # What a Bundle reads on other clusters, or with its own identity, is not watched here.
        if newest is None or spec.is_fleet or spec.runtime:
            return
        reading, fingerprint = Reading(self._inputs, key, client, fresh=False), None
        with suppress(ReconcileError), error_context(""):
            resolution = services.resolver.begin(
                sibling, reading, client=client, max_age=spec.interval_seconds
            )
            target = Target(await client.version(), "", "", reading)
            fingerprint = (await resolution.inputs(target)).fingerprint
        self._inputs.retain(key, reading.subjects if key in self._versions else set())
        is_current = self._versions.get(key) == version and not self._inputs.is_blind(key)
        if is_current and fingerprint == newest.inputs:
            self._behind.put(key[0], key, False)

    def _changed(self, key: Key, _old: CachedBundle | None, _new: CachedBundle | None) -> None:
        self.recheck(key)
        if key not in self._versions:
            self._inputs.retain(key, set())
