"""Repairs drift as the watches report it, beside the passes and without waiting for them."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

from structlog.contextvars import bind_contextvars

from api.v1alpha1 import Bundle, ClusterStatus, TargetStatus
from controller.loop.cluster_pool import Clusters, Place, Presence
from controller.loop.environment import Environment
from controller.loop.parsing import parse
from controller.loop.pass_context import confirm_settings
from controller.loop.pass_memory import PassMemory
from controller.loop.passes import log_bug
from controller.runtime.informer import Key
from controller.runtime.workqueue import WorkQueue
from controller.watch.bundles import BundleIntent
from controller.watch.referenced import Reading
from reconcile.cluster.connect import acting_as, identify
from reconcile.cluster.context import ClusterContext
from reconcile.cluster.observed import is_later
from reconcile.drift import expected, repair
from reconcile.errors import ReconcileError, Superseded
from reconcile.state.secrets import StateStore
from reconcile.state.summaries import read_cluster
from reconcile.tenants import work_for
from ssa.objects import Ref

# The watch can tell of a pass's own write before the answer to that write has been noted.
_OWN_WRITE_SECONDS = 0.1
# An object of the stage that a pass is writing is guarded only once status shows it written.
_UNGUARDED_SECONDS = 1.0


class _BaselineChanged(Superseded):
    """The repair went by a status that the Bundle does not have. The next goes by the live one."""


class Repairs:
    def __init__(
        self,
        env: Environment,
        wake: Callable[[Key], None],
        is_running: Callable[[Key], bool],
        memory: PassMemory | None = None,
    ) -> None:
        self._env = env
        self._memory = memory
        self._wake = wake
        self._is_running = is_running
        self._queue: WorkQueue[Place] = WorkQueue(on_wait=partial(env.metrics.queue_wait, "drift"))
        env.metrics.track_queue("drift", lambda: len(self._queue))

    def touched(self, place: Place) -> None:
        delay = _OWN_WRITE_SECONDS if self._is_running(place.key) else 0
        self._queue.add_after(place, delay)

    def after_pass(self, place: Place, presence: Presence) -> None:
        if presence.touched:
            self._queue.add(place)
        self._schedule(place, presence)

    async def run(self, clusters: Clusters) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                place, _ = await self._queue.get()
                presence = clusters.presences(place.key).get(place.cluster)
                touched = set(presence.touched) if presence else set()
                if presence and self._is_due(place, presence):
                    tasks.create_task(self._serve(clusters, place, presence, touched))
                else:
                    self._queue.done(place)

    def _schedule(self, place: Place, presence: Presence) -> None:
        if (delay := presence.observed.repair.findings.recheck_in) is not None:
            self._queue.add_after(place, delay)

    def _is_due(self, place: Place, presence: Presence) -> bool:
        """During a pass only edits count: readiness is that pass's concern until it ends."""
        if self._is_running(place.key):
            return any(_is_edited(presence, ref) for ref in presence.touched)
        if any(_is_cleared(presence, ref) for ref in presence.touched):
            presence.observed.obstacles.clear()
            self._wake(place.key)
        elif not presence.observed.left_alone.isdisjoint(presence.touched):
            presence.observed.settled = None
            self._wake(place.key)
        due = any(_has_news(presence, ref) for ref in presence.touched)
        presence.touched.clear()
        return due or presence.observed.repair.findings.recheck_in is not None

    async def _serve(
        self, clusters: Clusters, place: Place, presence: Presence, touched: set[Ref | None]
    ) -> None:
        bind_contextvars(namespace=place.key[0], name=place.key[1])
        work_for(place.key[0])
        state = presence.observed.repair
        try:
            async with presence.cluster.drift_permits.hold((0, 0)):
                before = state.findings
                is_done = False
                with suppress(_BaselineChanged):
                    is_done = await state.run(partial(self._check, clusters, place, presence))
                if not is_done:
                    presence.touched |= touched
                    self._queue.add_after(place, _OWN_WRITE_SECONDS)
                    return
            if state.findings != before:
                self._wake(place.key)
            self._schedule(place, presence)
            if self._is_running(place.key) and self._is_due(place, presence):
                self._queue.add_after(place, _UNGUARDED_SECONDS)
        except (ReconcileError, Superseded):
            # A pass checks every object too. It reports a failure, and retries with backoff.
            self._wake(place.key)
        except Exception as exc:
            log_bug(exc)
            self._wake(place.key)
        finally:
            self._queue.done(place)

    async def _check(self, clusters: Clusters, place: Place, presence: Presence) -> None:
        env, key, cluster = self._env, place.key, presence.cluster
        # The address may lead to a new cluster by now, where everything would look deleted.
        identity = await identify(cluster.client) if place.cluster else None
        raw = env.bundles.raw(key)
        if raw is None or clusters.presences(key).get(place.cluster) is not presence:
            return
        bundle, problem = parse(raw)
        store = StateStore(env.services.client, bundle, env.services.stored)
        state = await _state_of(store, bundle, place)
        remote = state if isinstance(state, ClusterStatus) else None
        resting = problem or bundle.spec.suspend or bundle.metadata.deletion_timestamp
        if resting or state is None or state.removing:
            return
        if identity != (remote.identity if remote else None):
            self._wake(key)
            return

        async def confirm() -> None:
            live = await confirm_settings(env.bundles, key, BundleIntent.of(raw))
            current = await _state_of(store, parse(live)[0], place)
            if current is None or current.removing:
                raise _BaselineChanged
            if expected.signature(current) != expected.signature(state):
                raise _BaselineChanged

        account = env.settings.tenancy.default_service_account
        client = acting_as(cluster.client, bundle, account)
        context = ClusterContext(
            bundle.for_group(remote.group if remote else None),
            place.cluster,
            client,
            acting_as(clusters.own.client, bundle, account),
            Reading(cluster.references, key, client, fresh=True),
            presence.observer,
            presence.observed,
            env.checks,
            nullcontext,
            confirm,
        )
        async with self._memory.for_repair(key) if self._memory else nullcontext():
            await repair.check(context, store, state, partial(env.notify, raw))


async def _state_of(store: StateStore, bundle: Bundle, place: Place) -> TargetStatus | None:
    if not place.cluster:
        return bundle.status
    return await read_cluster(store, bundle.status, place.cluster)


def _is_edited(presence: Presence, ref: Ref | None) -> bool:
    checked = presence.observed.objects.get(ref) if ref else None
    if ref is None or checked is None:
        return False
    seen = presence.observer.peek(ref)
    return seen is None or checked.edited(seen)


def _is_cleared(presence: Presence, ref: Ref | None) -> bool:
    """Whether an obstacle is gone or has a new status. Edits do not count: they may be a fight."""
    known = presence.observed.obstacles.get(ref) if ref else None
    if ref is None or known is None:
        return False
    if (seen := presence.observer.peek(ref)) is None:
        return True
    return seen.stamp == known.stamp and is_later(seen.resource_version, known.resource_version)


def _has_news(presence: Presence, ref: Ref | None) -> bool:
    if ref is None:
        return True
    checked, seen = presence.observed.objects.get(ref), presence.observer.peek(ref)
    if checked is None:
        return ref in presence.observed.repair.guarded
    return seen is None or checked.edited(seen) or checked.outdated(seen)
