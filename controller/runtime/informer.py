"""Keeps a projection of every object of one kind current, by listing and then watching.

    list ──► watch ──► ended by the server, or cut once: watch again from the last version
     ▲         │
     └─────────┘ any other failure (after a backoff), or the relist period is over

Only what `project` returns is kept, so a tuple per object costs about a fiftieth of the object.
Bookmarks advance the version but are no heartbeat: an idle kind gets none.
"""

import asyncio
import random
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from typing import Generic, TypeVar

import structlog

from controller.runtime.watch_memory import WatchTooLargeError
from ssa.client import Client
from ssa.errors import ApiError, UnknownKindError
from ssa.footprint import Tally, is_counted, size_of
from ssa.objects import Object

T = TypeVar("T")
Key = tuple[str, str]

_log = structlog.get_logger()

# A refusal arrives at once, so a watch that has lasted this many seconds counts as open.
_OPEN_AFTER = 1.0
# Buffered events arrive without a pause; other tasks get a turn after this many.
_EVENTS_PER_TURN = 25
# A list that found no room is expensive, and will hardly find any soon.
_TOO_LARGE_BACKOFF = 60.0
# What an item takes besides its text.
_ENTRY_BYTES = 350
_LONGEST_PROBLEM = 1000


class Informer(Generic[T]):
    """The callbacks run on the event loop, after `items` and `synced` are updated.

    `on_listed` follows every list. After etcd was restored, a list may be older than what a caller
    has read or written itself, and need not differ from what the watch last showed.
    """

    def __init__(
        self,
        client: Client,
        api_version: str,
        kind: str,
        *,
        project: Callable[[Object], T],
        on_change: Callable[[Key, T | None, T | None], None],
        namespace: str = "",
        label_selector: str = "",
        metadata_only: bool = False,
        on_synced: Callable[[bool], None] | None = None,
        watch_timeout: float = 120,
        relist_period: float = 1800,
        min_backoff: float = 0.25,
        max_backoff: float = 30,
        clock: Callable[[], float] = time.monotonic,
        on_listed: Callable[[], None] | None = None,
    ) -> None:
        """`watch_timeout` and `relist_period` are each stretched by up to a half, at random."""
        self._client = client
        self._what = (api_version, kind, namespace)
        self._label_selector = label_selector
        self._metadata_only = metadata_only
        self._project = project
        self._on_change = on_change
        self._on_synced = on_synced
        self._on_listed = on_listed
        self._watch_timeout = watch_timeout
        self._relist_period = relist_period
        self._min_backoff = min_backoff
        self._max_backoff = max_backoff
        self._clock = clock

        self._items: dict[Key, T] = {}
        self._kept = Tally()
        self._version = ""
        self._settled = asyncio.Event()
        self._nudged = asyncio.Event()
        self._backoff = min_backoff
        self._failing_since: float | None = None
        self._last_problem = ""
        self._watch_open = False
        self._watch_refused = False
        self.synced = False
        self.kind_missing = False

    @property
    def items(self) -> Mapping[Key, T]:
        return self._items

    @property
    def version(self) -> str:
        """The resource version up to which `items` is known to be current."""
        return self._version

    async def settled(self) -> None:
        """Return once the first list has succeeded or failed."""
        await self._settled.wait()

    def failing_for(self) -> float:
        """Seconds since a watch last worked. A kind that is not installed is no failure."""
        return 0.0 if self._failing_since is None else self._clock() - self._failing_since

    def nudge(self) -> None:
        """End the current backoff, for example because a CRD appeared."""
        if not self.synced:
            self._backoff = self._min_backoff
            self._nudged.set()

    async def run(self) -> None:
        """Follow the kind until cancelled."""
        try:
            while True:
                self._nudged.clear()
                started = self._clock()
                try:
                    await self._list()
                    await self._follow()
                except Exception as exc:
                    self._failed(exc)
                    # Watches that fail soon after they open must not cause a stream of lists.
                    if self._clock() - started > self._max_backoff:
                        self._backoff = self._min_backoff
                    if isinstance(exc, WatchTooLargeError):
                        self._items, self._kept = {}, Tally()
                        self._backoff = _TOO_LARGE_BACKOFF
                else:
                    continue
                # Outside the handler, since the error keeps alive what was being read.
                await self._back_off()
        finally:
            self.synced = False

    async def _list(self) -> None:
        seen: set[Key] = set()
        version = ""
        pages = self._client.pages(
            *self._what, label_selector=self._label_selector, metadata_only=self._metadata_only
        )
        async for objects, page_version in pages:
            version = page_version
            for count, obj in enumerate(objects, 1):
                if self._store(obj):
                    seen.add(_key(obj))
                if count % _EVENTS_PER_TURN == 0:
                    await asyncio.sleep(0)
        for key in self._items.keys() - seen:
            self._remove(key)
        self._version = version
        self.kind_missing = False
        # After a refused watch a list proves nothing: the next watch has to hold first.
        if not self._watch_refused:
            self._set_synced(True)
        if self._on_listed:
            self._call(self._on_listed)
        self._settled.set()

    async def _follow(self) -> None:
        """Watch until it is time to list again."""
        relist_at = self._clock() + _stretched(self._relist_period)
        resumed_at_version = None
        while (started := self._clock()) < relist_at:
            timeout = _stretched(self._watch_timeout)
            try:
                await self._watch(timeout)
                resumed_at_version = None
            except WatchTooLargeError:
                raise
            except ApiError as exc:
                # Load balancers cut idle connections. Resume, but only once without a sign of
                # life: a connection that hangs and then fails looks just the same.
                cut = exc.status == 0 and self._watch_open and self._clock() - started < timeout
                if not cut or resumed_at_version == self._version:
                    self._watch_refused = exc.status != 410 and not self._watch_open
                    raise
                resumed_at_version = self._version

    async def _watch(self, timeout: float) -> None:
        events = self._client.watch(
            *self._what,
            resource_version=self._version,
            label_selector=self._label_selector,
            metadata_only=self._metadata_only,
            timeout=timeout,
        )
        self._watch_open = False
        opening = asyncio.get_running_loop().call_later(min(_OPEN_AFTER, timeout / 2), self._opened)
        count = 0
        try:
            async with aclosing(events):
                async for type_, obj in events:
                    self._opened()
                    self._handle(type_, obj)
                    count += 1
                    if count % _EVENTS_PER_TURN == 0:
                        await asyncio.sleep(0)
        finally:
            opening.cancel()
        if not self._watch_open:
            raise ApiError(0, "WatchClosed", "the API server ended the watch at once")

    def _handle(self, type_: str, obj: Object) -> None:
        self._version = obj["metadata"]["resourceVersion"]
        if type_ == "DELETED":
            self._remove(_key(obj))
        elif type_ in ("ADDED", "MODIFIED"):
            self._store(obj)

    def _store(self, obj: Object) -> bool:
        """Whether there is an item for the object afterwards."""
        key = _key(obj)
        try:
            new = self._project(obj)
        except Exception:
            _log.exception("cannot read an object", kind=self._what[1], object="/".join(key))
            return key in self._items
        old = self._items.get(key)
        if key not in self._items or old != new:
            if is_counted():
                self._kept.grow(_size(key, new) - (_size(key, old) if key in self._items else 0))
            self._items[key] = new
            self._call(self._on_change, key, old, new)
        return True

    def _remove(self, key: Key) -> None:
        if key in self._items:
            old = self._items.pop(key)
            if is_counted():
                self._kept.grow(-_size(key, old))
            self._call(self._on_change, key, old, None)

    def _opened(self) -> None:
        if self._watch_open:
            return
        if self._last_problem:
            _log.info("watch restored", kind=self._what[1])
        self._watch_open, self._watch_refused = True, False
        self._failing_since, self._last_problem = None, ""
        self._set_synced(True)

    def _failed(self, exc: Exception) -> None:
        self._set_synced(False)
        self.kind_missing = isinstance(exc, UnknownKindError)
        if self.kind_missing:
            self._failing_since, self._watch_refused = None, False
            with suppress(WatchTooLargeError):
                for key in list(self._items):
                    self._remove(key)
        elif self._failing_since is None:
            self._failing_since = self._clock()
        self._settled.set()
        self._report(exc)

    def _report(self, exc: Exception) -> None:
        kind = self._what[1]
        if isinstance(exc, ApiError) and exc.status == 410:
            _log.debug("watch expired, listing again", kind=kind)
            return
        problem = str(exc)[:_LONGEST_PROBLEM] or type(exc).__name__
        if problem == self._last_problem:
            return
        self._last_problem = problem
        if self.kind_missing:
            _log.info("kind is not installed, waiting for it", kind=kind)
        else:
            unexpected = not isinstance(exc, ApiError)
            _log.error("watch failed, retrying", kind=kind, error=problem, exc_info=unexpected)

    async def _back_off(self) -> None:
        delay = self._backoff * random.uniform(0.5, 1)
        self._backoff = min(self._backoff * 2, self._max_backoff)
        with suppress(TimeoutError):
            async with asyncio.timeout(delay):
                await self._nudged.wait()

    def _set_synced(self, synced: bool) -> None:
        if synced != self.synced:
            self.synced = synced
            if self._on_synced:
                self._call(self._on_synced, synced)

    def _call(self, callback: Callable[..., None], *args: object) -> None:
        try:
            callback(*args)
        except WatchTooLargeError:
            raise
        except Exception:
            _log.exception("a watch's handler failed", kind=self._what[1])


def _key(obj: Object) -> Key:
    meta = obj["metadata"]
    return sys.intern(meta.get("namespace") or ""), meta["name"]


def _size(key: Key, item: object) -> int:
    size = size_of([key, item])
    return _ENTRY_BYTES + size.text_bytes + size.widening


def _stretched(seconds: float) -> float:
    """Spreads out the reconnections of informers that started together."""
    return seconds * random.uniform(1, 1.5)
