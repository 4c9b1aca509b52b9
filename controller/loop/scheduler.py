"""Decides which Bundle has a pass when, and ends a pass whose Bundle has changed."""

import asyncio
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from structlog.contextvars import bind_contextvars

from api.duration import parse_duration
from api.v1alpha1 import names
from controller.loop.churn import Churn
from controller.loop.cluster_pool import Clusters, Place, Triggers
from controller.loop.drift_queue import Repairs
from controller.loop.environment import Environment
from controller.loop.pass_context import Turn
from controller.loop.pass_memory import PassMemory
from controller.loop.passes import Next, Passes
from controller.runtime.admission import Admission, Pauses
from controller.runtime.informer import Key
from controller.runtime.workqueue import WorkQueue
from controller.telemetry.metrics import Result
from controller.watch.bundles import CachedBundle
from reconcile.conditions import current_condition
from reconcile.errors import Superseded
from reconcile.tenants import work_for
from reconcile.text.pass_secrets import checking_own_words
from ssa.cancellation import uninterrupted
from ssa.objects import Object, annotations, condition

# Enough passes at once for renders to share cue processes, and few enough to bound memory.
_STARTING_AT_ONCE = 64
_STARTING_SECONDS = 5.0
# A pass that was superseded lets the watch catch up before the next one reads from it.
_CATCH_UP_SECONDS = 0.05
# A new leader queues every Bundle; other tasks get a turn after this many.
_BUNDLES_PER_TURN = 100


@dataclass(slots=True)
class _Run:
    turn: Turn
    task: asyncio.Task[Next | None]
    started: float
    leave_seat: Callable[[], None]
    # Whether the Bundle, or something that it reads, has changed since the pass began.
    overtaken: bool = False
    has_waited: bool = False


class Scheduler:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._queue: WorkQueue[Key] = WorkQueue(
            env.settings.pacing.min_retry_delay,
            partial(env.metrics.queue_wait, "bundle"),
            group=lambda key: key[0],
        )
        self._runs: dict[Key, _Run] = {}
        self._gone: dict[Key, CachedBundle] = {}
        self._churn: Churn[Key] = Churn()
        self._order = itertools.count()
        self._memory = PassMemory(env)
        self._repairs = Repairs(env, self.wake, self._runs.__contains__, self._memory)
        triggers = Triggers(self.wake, self._blinded, self._repairs.touched)
        self._clusters = Clusters(
            env.services.client, env.namespace, env.settings, env.metrics, triggers
        )
        self._passes = Passes(env, self._clusters)
        self._passes.siblings.wake = self.wake
        self._siblings = self._passes.siblings
        self._admission = Admission(_STARTING_AT_ONCE, _STARTING_SECONDS, self._is_congested)
        self._pauses = Pauses()
        env.metrics.track_queue("bundle", lambda: len(self._queue))
        env.metrics.track_runs(self._longest_run, lambda: len(self._runs))
        env.metrics.track_watches(self._watch_count)

    async def run(self, taking_over: bool) -> None:
        """Reconcile until cancelled. A standby's watch may be behind the old leader's writes."""
        bundles = self._env.bundles
        bundles.on_change, bundles.on_doubt = self._changed, self._doubt
        try:
            for count, key in enumerate(bundles.keys(), 1):
                if known := bundles.get(key):
                    self._changed(key, None, known)
                    if taking_over:
                        self._passes.in_doubt.add(key)
                if count % _BUNDLES_PER_TURN == 0:
                    await asyncio.sleep(0)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._memory.run())
                tasks.create_task(self._repairs.run(self._clusters))
                tasks.create_task(self._passes.leftovers.search(partial(self.wake, urgent=False)))
                while True:
                    await self._admission.vacancy()
                    tasks.create_task(self._serve(*self._start(*await self._queue.get())))
                    # Passes that start in one turn of the loop go on in step, and hold it up.
                    await asyncio.sleep(0)
        finally:
            bundles.on_change = lambda _key, _old, _new: None
            bundles.on_doubt = lambda _key: None
            await self._clusters.aclose()

    def wake(self, key: Key, urgent: bool = True) -> None:
        """Something that the Bundle read or owns has changed."""
        if self._env.bundles.get(key) is not None:
            self._queue.add(key, urgent)
            self._siblings.changed(key)
            if run := self._runs.get(key):
                run.overtaken = True
                run.turn.poked.set()

    def _doubt(self, key: Key) -> None:
        self._passes.in_doubt.add(key)
        self.wake(key, urgent=False)

    def _blinded(self, key: Key) -> None:
        """Until the watch is back, passes check every object at the pace of spec.retryInterval."""
        if raw := self._env.bundles.raw(key):
            self._queue.add_after(key, _retry_interval(raw))

    def _changed(self, key: Key, old: CachedBundle | None, new: CachedBundle | None) -> None:
        if old and (new is None or new.intent.uid != old.intent.uid):
            self._gone[key] = old
            self._env.metrics.forget(*key)
        raw = new.raw() if new else None
        if raw:
            self._env.metrics.bundle_status(raw)
        run = self._runs.get(key)
        if old and new and old.intent == new.intent:
            # Somebody may have replaced the Bundle, or its status, with a copy that lacks what we
            # wrote. A running pass may have no status yet, but it adds the finalizer first.
            latest = self._env.bundles.raw(key) or {}
            if not _is_claimed(latest, with_status=run is None):
                self._queue.add(key)
                if run:
                    run.task.cancel()
            return
        self._siblings.changed(key)
        self._queue.reset(key)
        self._queue.add(key, urgent=bool(old) or not (raw and _is_at_rest(raw)))
        if run:
            self._end(run, patiently=bool(old and new and old.intent.steers_like(new.intent)))

    def _end(self, run: _Run, patiently: bool) -> None:
        loop = asyncio.get_running_loop()
        run.overtaken = True
        if patiently and (due := run.started + run.turn.patience) > loop.time():
            loop.call_at(due, run.task.cancel)
        else:
            run.task.cancel()

    def _start(self, key: Key, urgent: bool) -> tuple[Key, _Run]:
        def waiting() -> None:
            # Looked up, since to hold the run would keep a finished pass in a reference cycle.
            if (current := self._runs.get(key)) and current.turn.rank == rank:
                current.has_waited = True
                current.leave_seat()

        now, rank = asyncio.get_running_loop().time(), (0 if urgent else 1, next(self._order))
        patience = self._churn.patience(key, now)
        turn = Turn(urgent, rank, waiting, patience=patience, pauses=self._pauses)
        task = asyncio.create_task(self._pass(key, turn))
        run = self._runs[key] = _Run(turn, task, now, self._admission.admit())
        return key, run

    async def _pass(self, key: Key, turn: Turn) -> Next | None:
        bind_contextvars(namespace=key[0], name=key[1])
        work_for(key[0])
        try:
            if gone := self._gone.pop(key, None):
                await uninterrupted(self._passes.forget(key, gone))
            async with self._memory.for_pass(key, turn.waiting):
                with checking_own_words(key):
                    return await self._passes.run(key, turn)
        except Superseded:
            raise
        except Exception as exc:
            await self._passes.report(key, exc)
            retry_interval = _retry_interval(self._env.bundles.raw(key) or {})
            return Next(retry_interval, retry_interval, retry=True)

    async def _serve(self, key: Key, run: _Run) -> None:
        try:
            await asyncio.wait([run.task])
        finally:
            run.task.cancel()
            await asyncio.wait([run.task])
            run.leave_seat()
            del self._runs[key]
        now = asyncio.get_running_loop().time()
        if run.overtaken:
            self._churn.overtaken(key, run.started, now, run.has_waited)
        else:
            self._churn.caught_up(key)
            if not _was_cut_short(run.task):
                self._siblings.caught_up(key)
        result = self._requeue(key, run.task)
        self._queue.done(key)
        self._memory.keeps_state_of(self._clusters.bundle_count())
        for name, presence in self._clusters.presences(key).items():
            self._repairs.after_pass(Place(key, name), presence)
        if self._env.bundles.get(key) is not None:
            self._env.metrics.reconciled(*key, now - run.started, result)

    def _requeue(self, key: Key, task: asyncio.Task[Next | None]) -> Result:
        queue, pacing = self._queue, self._env.settings.pacing
        if _was_cut_short(task):
            queue.add_after(key, _CATCH_UP_SECONDS, urgent=True)
            return "requeue"
        if (wanted := task.result()) is None:
            queue.reset(key)
            return "success"
        if wanted.due_in is not None:
            queue.add_after(key, max(wanted.due_in, _CATCH_UP_SECONDS), urgent=True)
        sooner = self._clusters.is_blind(key) or key in self._passes.leftovers.failed
        interval = min(wanted.interval, wanted.retry_interval) if sooner else wanted.interval
        queue.add_after(key, interval * random.uniform(1 - pacing.jitter, 1))
        if wanted.retry:
            queue.retry(key, min(wanted.retry_interval, pacing.max_retry_delay))
            return "error"
        queue.reset(key)
        return "success"

    def _is_congested(self) -> bool:
        return self._clusters.own.permits.waiting >= _STARTING_AT_ONCE

    def _watch_count(self) -> int:
        shards = self._env.other_shards
        return 1 + self._clusters.watch_count() + (shards.watch_count() if shards else 0)

    def _longest_run(self) -> float:
        now = asyncio.get_running_loop().time()
        return max((now - run.started for run in self._runs.values()), default=0.0)


def _was_cut_short(task: asyncio.Task[Next | None]) -> bool:
    return task.cancelled() or isinstance(task.exception(), Superseded)


def _retry_interval(bundle: Object) -> float:
    return parse_duration((bundle.get("spec") or {}).get("retryInterval") or "30s")


def _is_claimed(bundle: Object, with_status: bool) -> bool:
    meta = bundle["metadata"]
    if "deletionTimestamp" in meta or (bundle.get("spec") or {}).get("suspend"):
        return True
    has_finalizer = names.FINALIZER in (meta.get("finalizers") or ())
    return has_finalizer and not (with_status and condition(bundle, "Ready") is None)


def _is_at_rest(bundle: Object) -> bool:
    """Whether nobody is waiting for the Bundle, so that it can be verified after the others."""
    meta, status = bundle["metadata"], bundle.get("status") or {}
    handled = status.get("lastHandledReconcileAt")
    return (
        (current_condition(bundle) or {}).get("status") == "True"
        and status.get("observedGeneration") == meta["generation"]
        and annotations(bundle).get(names.REQUESTED_AT, handled) == handled
        and "deletionTimestamp" not in meta
    )
