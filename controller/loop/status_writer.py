"""Writes a Bundle's status and finalizer, never over what somebody else wrote meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from api.v1alpha1 import BundleStatus, names
from api.v1alpha1.names import Reason
from controller.runtime.informer import Key
from controller.watch.bundles import BundleIntent, Bundles
from reconcile.bundle_refs import bundle_ref
from reconcile.concurrency import end_all
from reconcile.errors import RetryableError, Superseded, bookkeeping
from ssa.cancellation import uninterrupted
from ssa.client import Client
from ssa.errors import ApiError
from ssa.objects import Object

_TRIES = 8
_TOO_LARGE = ("request is too large", "larger than max", "limit is ")


class BundleWriter:
    """For one pass, which is the only writer of that Bundle's status."""

    def __init__(self, client: Client, bundles: Bundles, key: Key, bundle: Object) -> None:
        self._client = client
        self._bundles = bundles
        self._key = key
        self._ref = bundle_ref(*key)
        # What the pass goes by, and the Bundle as the API server last showed it.
        self.intent = BundleIntent.of(bundle)
        self.live = bundle
        # A write failed, and may have landed all the same.
        self.in_doubt = False
        self._adding: asyncio.Task[None] | None = None
        self._writing_status = asyncio.Lock()
        self._has_written_status = False

    @asynccontextmanager
    async def adding_finalizer(self) -> AsyncIterator[None]:
        """Add it while the block reads and renders. Await `finalizer_added` before any write."""
        self._adding = asyncio.create_task(self.finalizer(True))
        try:
            yield
            await self.finalizer_added()
        finally:
            await end_all([self._adding])

    async def finalizer_added(self) -> None:
        if self._adding:
            await asyncio.shield(self._adding)

    async def status(self, status: BundleStatus, *, unless_steered: bool = False) -> None:
        """Raises Superseded if the status is no longer the one that the pass began with."""
        await self.finalizer_added()
        value = status.dump()

        def patch(live: Object) -> list[Object]:
            if unless_steered and not BundleIntent.of(live).steers_like(self.intent):
                raise Superseded
            return [{"op": "add", "path": "/status", "value": value}]

        with bookkeeping("writing status"):
            try:
                async with self._writing_status:
                    await uninterrupted(self._patch(patch, "status"))
                    self._has_written_status = True
            except ApiError as exc:
                if not any(text in exc.message for text in _TOO_LARGE):
                    raise
                message = "the Bundle and its status are too large for Kubernetes; split the Bundle"
                raise RetryableError(Reason.RECONCILIATION_FAILED, message) from None
        # Somebody may have removed the finalizer, as `kubectl replace` does, and the watch may not
        # have said so yet. Objects are about to be written that only the finalizer cleans up.
        if "deletionTimestamp" not in self.live["metadata"]:
            await self.finalizer(True)

    async def confirm_status(self, live: Object) -> None:
        """Raises Superseded if the pass began with another status than the Bundle has."""
        async with self._writing_status:
            if not self._has_written_status and live.get("status") != self.live.get("status"):
                raise Superseded

    async def finalizer(self, present: bool) -> None:
        def patch(live: Object) -> list[Object]:
            finalizers = live["metadata"].get("finalizers") or []
            if present == (names.FINALIZER in finalizers):
                return []
            if present and "deletionTimestamp" in live["metadata"]:
                raise Superseded
            wanted = [name for name in finalizers if name != names.FINALIZER]
            wanted += [names.FINALIZER] if present else []
            return [{"op": "add", "path": "/metadata/finalizers", "value": wanted}]

        with bookkeeping(f"{'adding' if present else 'removing'} the finalizer"):
            await self._patch(patch, "")

    async def _patch(self, make: Callable[[Object], list[Object]], subresource: str) -> None:
        for tries_left in reversed(range(_TRIES)):
            if not (patch := make(self.live)):
                return
            version = self.live["metadata"]["resourceVersion"]
            guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
            self.in_doubt = True
            try:
                live = await self._client.patch(self._ref, [guard, *patch], subresource=subresource)
            except ApiError as exc:
                if exc.status not in (404, 409) or not tries_left:
                    raise
                await self._catch_up()
            else:
                self.in_doubt, self.live = False, live
                self._bundles.accept(self._key, live)
                return

    async def _catch_up(self) -> None:
        live = await self._bundles.read(self._key)
        if live is None or live["metadata"]["uid"] != self.live["metadata"]["uid"]:
            raise Superseded
        if live.get("status") != self.live.get("status"):
            raise Superseded
        self.live = live
