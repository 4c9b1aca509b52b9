"""Runs passes and drift repairs within the working memory, and under the crash guard.

Only a pass that may be to blame is noted for the guard: one that holds much, or any while the
process is larger than its data accounts for. So a kill at another time makes no Bundle wait.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NoReturn

import structlog

from api.v1alpha1.names import Reason
from controller.loop.environment import Environment
from controller.runtime.allocator import Residents
from controller.runtime.informer import Key
from controller.runtime.working_memory import (
    Need,
    NoRoomError,
    OverLimitError,
    Share,
    WorkingMemory,
)
from reconcile.crash_guard import Watch
from reconcile.cue.child import resident_bytes
from reconcile.errors import RetryableError, Superseded
from reconcile.size import MIB
from ssa.footprint import count, counted_by, json_footprint

_log = structlog.get_logger()

_REVIEW_SECONDS = 0.25
# The process is this large with many Bundles and full caches, and no pass to blame for it.
_ORDINARY_BYTES = 512 * MIB


class PassMemory:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._memory = WorkingMemory(env.settings.working_memory)
        # Of the Bundles whose last pass found no room.
        self._needs: dict[Key, Need] = {}
        self._watches: set[Watch] = set()
        self._residents = Residents()
        env.metrics.track_queue("memory", lambda: self._memory.waiting)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            self._memory.review()
            if self._watches and resident_bytes(os.getpid()) > _ORDINARY_BYTES:
                for watch in self._watches:
                    watch.note()

    def keeps_state_of(self, bundles: int) -> None:
        # Large work may end in a cycle, which would then never be freed.
        if not self._memory.large.shares:
            self._residents.note(bundles)

    @asynccontextmanager
    async def for_pass(self, key: Key, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """Raises Superseded if the pass has to make room, and RetryableError at a limit."""
        need, cached = self._needs.pop(key, Need()), self._env.bundles.get(key)
        guard = self._env.services.resolver.crashes
        if cached is None:
            guard.forget(*key)
            yield
            return
        intent = cached.intent
        version = f"{intent.uid}/{intent.generation}/{intent.marks}"
        with guard.standing_by(*key, version) as watch:
            # With all the room there is, a suspect that dies again has nobody else to blame.
            share = Share(key[0], Need(self._memory.large.size) if watch.is_suspect else need)
            if share.need.bytes:
                _log.info("waiting for working memory", MiB=share.need.bytes // MIB)
                on_wait()
            try:
                async with self._within(share, watch):
                    count(watch, json_footprint(cached.data))
                    self._watches.add(watch)
                    yield
            finally:
                self._watches.discard(watch)
                if share.next_need:
                    self._needs[key] = share.next_need

    @asynccontextmanager
    async def for_repair(self, key: Key) -> AsyncIterator[None]:
        """A repair waits for no room. The pass that follows its failure checks every object."""
        async with self._within(Share(key[0])):
            yield

    @asynccontextmanager
    async def _within(self, share: Share, watch: Watch | None = None) -> AsyncIterator[None]:
        memory = self._memory

        def counter(owner: object, size: int) -> None:
            memory.count(share, owner, size)
            if watch and share.held > memory.small.each:
                watch.note()

        try:
            async with memory.granted(share):
                with counted_by(counter):
                    yield
        except (NoRoomError, OverLimitError):
            # The error may be that of another pass, whose computation this one had joined.
            if share.error is not OverLimitError:
                raise Superseded from None
            raise RetryableError(
                Reason.BUILD_FAILED,
                "the Bundle's values and objects, on all its clusters, exceed the limit of "
                f"{memory.large.size // MIB} MiB in memory; split the Bundle, or raise the "
                "controller's --working-memory",
            ) from None
        except MemoryError:
            # Other work may have been to blame, so it is tried once more with all the room.
            if share.need.bytes < memory.large.size:
                share.next_need = Need(memory.large.size)
                raise Superseded from None
            message = "the Bundle exceeds the controller's memory limit; split it"
            raise RetryableError(Reason.BUILD_FAILED, message) from None
