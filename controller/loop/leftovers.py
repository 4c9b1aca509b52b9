"""Finds and deletes state Secrets that no status names.

A pass stores a revision before it writes the status that names it, and deletes one after it has
written the status that drops it. A pass that is cut off in between leaves a Secret behind. If it
was cancelled or failed, this process knows. If its process was killed, `search` finds out.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable

import structlog
from pydantic import ValidationError

from api.v1alpha1 import Bundle, names
from controller.loop.environment import Environment
from controller.loop.parsing import parse
from controller.runtime.informer import Key
from reconcile.errors import ReconcileError
from reconcile.state.listing import SECRET_TYPE, Listed, name_and_uid
from reconcile.state.secrets import StateStore, digests_in, plan_digest
from reconcile.state.summaries import whole
from ssa.errors import ApiError
from ssa.objects import labels

_log = structlog.get_logger()

_RETRY_SECONDS = 5.0
_POLL_SECONDS = 0.1


class Leftovers:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._client = env.services.client
        # The Bundles that may have some.
        self.suspects: set[Key] = set()
        # Those whose last sweep failed. Old state may hold a rotated password, and should go soon.
        self.failed: set[Key] = set()

    async def search(self, wake: Callable[[Key], None]) -> None:
        """For a new leader: one list of all state Secrets, instead of one for each Bundle."""
        # A Secret is judged by its Bundle, and one whose Bundle is not known is passed over.
        while not self._env.bundles.informer.synced:
            await asyncio.sleep(_POLL_SECONDS)
        while True:
            try:
                found = await self._secret_names()
                break
            except ApiError as exc:
                _log.error("cannot look for state that is left over", error=exc.message)
                if not exc.transient:
                    return
                await asyncio.sleep(_RETRY_SECONDS)
        for key, secret_names in found.items():
            if (bundle := self._cached(key)) is None:
                continue
            try:
                named = await self._named(bundle)
            except ReconcileError:
                named = set()  # The sweep reads the summaries again, and deletes nothing without.
            if StateStore(self._client, bundle).unnamed(secret_names, named):
                self.suspects.add(key)
                wake(key)
            await asyncio.sleep(0)

    async def sweep(self, key: Key) -> None:
        """Call between passes: a running pass has Secrets that its status does not name yet."""
        self.failed.discard(key)
        if key not in self.suspects:
            return
        try:
            # The watch may not have shown the last status write, so the API server is asked.
            if live := await self._env.bundles.read(key):
                bundle = parse(live)[0]
                keep = await self._named(bundle)
                # After a restore from backup, the status that names the former Bundle's Secrets
                # may still be on its way. They stay until this one has state of its own.
                has_state = bool(keep - plan_digest(bundle.status))
                await StateStore(self._client, bundle).sweep(keep, of_other_uids=has_state)
                if not has_state:
                    return
        except (ApiError, ReconcileError) as exc:
            _log.error("state that is left over cannot be deleted yet", error=exc.message)
            self.failed.add(key)
        else:
            self.suspects.discard(key)

    async def _named(self, bundle: Bundle) -> set[str]:
        store = StateStore(self._client, bundle, self._env.services.stored)
        return digests_in(await whole(store, bundle.status))

    async def _secret_names(self) -> dict[Key, list[Listed]]:
        found: dict[Key, list[Listed]] = defaultdict(list)
        pages = self._client.pages(
            "v1",
            "Secret",
            self._env.namespace,
            label_selector=names.STATE_OF,
            field_selector=f"type={SECRET_TYPE}",
            metadata_only=True,
        )
        async for secrets, _ in pages:
            for secret in secrets:
                meta = secret["metadata"]
                found[meta["namespace"], labels(secret)[names.STATE_OF]].append(
                    name_and_uid(secret)
                )
        return found

    def _cached(self, key: Key) -> Bundle | None:
        raw = self._env.bundles.raw(key)
        try:
            return parse(raw)[0] if raw else None
        except ValidationError:
            return None
