"""Waits for objects to reach a state, woken by watches and with polling as the safety net."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime

from api.v1alpha1.names import Reason
from reconcile.cluster.context import GONE, ClusterContext
from reconcile.cluster.observed import Checked, Sighting, is_later
from reconcile.cluster.ownership import is_left_alone
from reconcile.concurrency import each
from reconcile.errors import RevisionError, error_context
from reconcile.steps.intact import awaits_repair
from reconcile.text.messages import join_first
from ssa.health import Health, State
from ssa.objects import Object, Ref
from ssa.stamp import stamp

# Judges an object that was just read; the flag asks it to look deeper, at the object's Pods.
Judge = Callable[[Ref, Object | None, bool], Awaitable[Health]]
Report = Callable[[str], Awaitable[None]]

# A wait that ends sooner than this is not worth a status write.
_REPORT_AFTER = 1.0
_LONGEST_POLL = 5.0
# A controller writes a status several times in a row, and only the last is worth reading.
_BURST_SECONDS = 0.025
_EXPLAINED = 10


async def until(
    cluster: ClusterContext,
    refs: Sequence[Ref],
    judge: Judge,
    report: Report | None = None,
    under_way: Mapping[Ref, Checked] | None = None,
) -> dict[Ref, Health]:
    """Return nothing once all are Current; else what failed, or what is left at the timeout.

    The objects that are known to be `under_way` are first read when they change, or are polled.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + cluster.bundle.spec.timeout_seconds
    delay, poll_at = _REPORT_AFTER, clock() + _REPORT_AFTER
    pending = dict.fromkeys(refs, Health(State.IN_PROGRESS))
    read: dict[Ref, Sighting] = {}
    deep: set[Ref] = set()
    for ref, checked in (under_way or {}).items():
        pending[ref], read[ref] = checked.health, Sighting(checked.resource_version, checked.stamp)

    async def look(ref: Ref) -> None:
        with error_context(ref):
            live = await cluster.client.get(ref)
            if live is None:
                read.pop(ref, None)
            else:
                read[ref] = Sighting(live["metadata"]["resourceVersion"], stamp(live))
            pending[ref] = await judge(ref, live, ref in deep)
        if pending[ref].ready:
            del pending[ref]

    def has_news(ref: Ref) -> bool:
        seen, known = cluster.observer.peek(ref), read.get(ref)
        if seen is None or known is None:
            return True
        return is_later(seen.resource_version, known.resource_version)

    cluster.observer.follow(refs)
    with cluster.observer.changes() as changes:
        # The watch may not have shown an object yet that was created a moment ago.
        due = [r for r in pending if r not in read or (cluster.observer.peek(r) and has_news(r))]
        polled = False
        while True:
            await each(due, look)
            failed = {
                ref: health for ref, health in pending.items() if health.state is State.FAILED
            }
            if failed or not pending or (polled and clock() >= deadline):
                cluster.observed.obstacles |= {ref: read[ref] for ref in pending if ref in read}
                return failed or pending
            if polled and report is not None:
                await report(describe(pending))
            touched = await changes.next(max(0, min(poll_at, deadline) - clock()))
            polled = clock() >= min(poll_at, deadline)
            if polled:
                delay = min(delay * 2, _LONGEST_POLL)
                poll_at = clock() + delay
                due = list(pending)
            else:
                if touched:
                    await asyncio.sleep(_BURST_SECONDS)
                due = [ref for ref in touched if ref in pending and has_news(ref)]
            deep = set(due[:_EXPLAINED]) if polled else set()


def describe(pending: dict[Ref, Health]) -> str:
    return join_first([f"{ref} ({h.message or h.state})" for ref, h in pending.items()])


async def ready(
    cluster: ClusterContext,
    refs: Sequence[Ref],
    module_checks: str,
    report: Report | None = None,
    since: datetime | None = None,
    applied: Mapping[Ref, Object] | None = None,
    again: bool = False,
) -> None:
    """Wait for objects that were just applied. Raises RevisionError if one is not ready.

    A failure from before `since`, when the revision started, does not end the wait. An object of
    `applied` is not ready while it has drifted from that. With `again`, time has passed since the
    objects were applied, so those that no watch shows are read.
    """

    async def judge(ref: Ref, live: Object | None, deep: bool) -> Health:
        if live is None:
            return GONE
        health = await cluster.health(live, module_checks)
        if checked := cluster.observed.objects.get(ref):
            checked.health, checked.resource_version = health, live["metadata"]["resourceVersion"]
        if is_left_alone(live):
            return Health(State.CURRENT)
        desired = (applied or {}).get(ref)
        if health.ready and desired and await awaits_repair(cluster, desired, live):
            return Health(State.IN_PROGRESS, "it was edited since it was applied")
        if not health.ready and (deep or health.state is State.FAILED):
            return await cluster.explained(live, health, since)
        return health

    unsure = [ref for ref in refs if not _known_ready(cluster, ref, again)]
    under_way = {
        ref: checked
        for ref in unsure
        if (checked := cluster.observed.objects.get(ref))
        and checked.health.state is State.IN_PROGRESS
        and not checked.drift
    }
    if unsure and (left := await until(cluster, unsure, judge, report, under_way)):
        failed = any(health.state is State.FAILED for health in left.values())
        verdict = "failed" if failed else f"not ready after {cluster.bundle.spec.timeout}"
        raise RevisionError(Reason.HEALTH_CHECK_FAILED, f"{verdict}: {describe(left)}")


def _known_ready(cluster: ClusterContext, ref: Ref, needs_watch: bool) -> bool:
    checked, seen = cluster.observed.objects.get(ref), cluster.observer.peek(ref)
    if checked is None or not checked.health.ready:
        return False
    return not (checked.outdated(seen) if seen else needs_watch)


async def gone(
    cluster: ClusterContext, uids: dict[Ref, str], report: Report | None = None
) -> dict[Ref, Health]:
    """Wait for deleted objects to disappear, and return those that have not in time."""

    async def judge(ref: Ref, live: Object | None, _deep: bool) -> Health:
        if live is None or live["metadata"].get("uid", "") != uids[ref]:
            return Health(State.CURRENT)
        finalizers = [*(live["metadata"].get("finalizers") or ())]
        held = (
            f"held by finalizer {join_first(finalizers, 10, ', ')}" if finalizers else "terminating"
        )
        return Health(State.TERMINATING, cluster.brief(held))

    return await until(cluster, list(uids), judge, report) if uids else {}
