"""Checks applied objects against the stored revision, with no source and no render.

An object that the watch shows unchanged costs nothing, one whose status changed costs a read, and
only one that was edited costs a dry run.

A repair only restores what a Plan applied, and never waits for an object. Taking over an object
that the Bundle did not write needs a Plan, so such objects are only reported, in the findings.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from api.v1alpha1 import TargetStatus, names
from api.v1alpha1.names import Reason
from reconcile.cluster import ownership
from reconcile.cluster.context import GONE, ClusterContext
from reconcile.cluster.deletion_rules import Fate
from reconcile.cluster.fights import after_repair
from reconcile.cluster.observed import Checked
from reconcile.cluster.repair_state import Findings
from reconcile.concurrency import each
from reconcile.drift import expected
from reconcile.drift.expected import Guarded
from reconcile.errors import ReconcileError, RetryableError, StateError, error_context
from reconcile.lean import lean
from reconcile.outcome import Notice
from reconcile.revision import Owner
from reconcile.state.secrets import StateStore
from reconcile.steps.applier import Desired, ensure_namespace, write_change
from reconcile.steps.replacing import judge_recreation, start_replacing
from reconcile.steps.waiting import describe
from reconcile.text.messages import join_first, on_cluster
from ssa.apply import Action, Change, examine
from ssa.cancellation import uninterrupted
from ssa.health import State
from ssa.objects import Object, Ref
from ssa.order import waves
from ssa.stamp import stamp

# Pods change without their workload changing, so an unhealthy one is asked again.
_RECHECK_UNHEALTHY = 10.0


async def check(
    cluster: ClusterContext,
    store: StateStore,
    state: TargetStatus,
    notify: Callable[[Notice], None],
) -> Findings:
    """Repair or report drift and judge health. The caller has the turn of `RepairState`."""
    # A rule that the spec has lost still counts until a pass lifts it.
    cluster = cluster.also_ignoring(state.ignored)
    cluster.had(store, state)
    repair, not_undone = cluster.observed.repair, lean((state.hold and state.hold.left) or ())
    settings = cluster.bundle.metadata.generation, cluster.bundle.spec.drift.ignore
    signature = settings, expected.signature(state), not_undone
    same = repair.baseline == signature and not repair.unfinished
    calm = same and repair.findings.recheck_in is None and not repair.findings.taken
    if calm and await _are_as_before(cluster, repair.guarded):
        return repair.findings
    try:
        guarded = await _load(cluster, store, state)
    except ReconcileError as exc:
        repair.baseline = None
        repair.findings = Findings(error=(exc.reason, cluster.mask(exc.message)))
        return repair.findings
    # These are kept for as long as the Bundle exists, so one copy of each must do.
    kept = {(ref, ref.version): ref for ref in cluster.observed.objects}
    repair.start(signature, tuple(kept.get((ref, ref.version), ref) for ref in guarded))
    cluster.observer.follow(guarded)
    inspection = _Inspection(cluster, notify, not_undone)
    due = [r for r in guarded if not same or _is_suspect(cluster, r) or _is_troubled(cluster, r)]
    # A deleted Namespace or CRD comes back before what it took along.
    for wave in waves(guarded[ref].object for ref in due):
        await each(wave, lambda obj: inspection.inspect(guarded[Ref.of(obj)]))
    repair.finish(inspection.findings(guarded))
    return repair.findings


async def _are_as_before(cluster: ClusterContext, refs: Sequence[Ref]) -> bool:
    """Whether at most the status of healthy objects has changed, and they are healthy still.

    That is the common case, and it is told without unpacking the revision.
    """
    objects = cluster.observed.objects
    suspects = [ref for ref in refs if _is_suspect(cluster, ref)]

    def was_well(ref: Ref) -> bool:
        known = objects.get(ref)
        is_ready = known and known.digest and known.health.ready
        return bool(known and is_ready and cluster.unchanged(ref, known.digest))

    async def is_well(ref: Ref) -> bool:
        known = objects.get(ref)
        with suppress(ReconcileError), error_context(ref):
            live = await cluster.client.get(ref)
            if known and live and stamp(live) == known.stamp:
                health = await cluster.health(live, known.module_checks)
                if health.ready:
                    known.resource_version = live["metadata"]["resourceVersion"]
                return health.ready
        return False

    return all(map(was_well, suspects)) and all(await each(suspects, is_well))


async def _load(
    cluster: ClusterContext, store: StateStore, state: TargetStatus
) -> dict[Ref, Guarded]:
    if not (digests := expected.digests(state)):
        return {}
    newest = cluster.uses(await store.revision(digests[0]))
    cluster.observed.go_by(cluster.bundle.spec, newest)
    try:
        earlier = [cluster.uses(await store.revision(digest)) for digest in digests[1:]]
    except StateError:
        earlier = []  # What the rollout has written can be guarded all the same.
    return expected.guarded(state, newest, earlier, cluster.bundle.spec.wait)


def _is_suspect(cluster: ClusterContext, ref: Ref) -> bool:
    checked, seen = cluster.observed.objects.get(ref), cluster.observer.peek(ref)
    return checked is None or seen is None or checked.edited(seen) or checked.outdated(seen)


def _is_troubled(cluster: ClusterContext, ref: Ref) -> bool:
    observed = cluster.observed
    return not observed.objects[ref].health.ready or ref in observed.repair.findings.taken


@dataclass(slots=True)
class _Inspection:
    cluster: ClusterContext
    notify: Callable[[Notice], None]
    # The inventory ids of objects that a rollback had to leave as they were.
    not_undone: frozenset[str]
    errors: dict[Ref, ReconcileError] = field(default_factory=dict)
    unowned: list[Ref] = field(default_factory=list)
    taken: list[Ref] = field(default_factory=list)
    _confirmed: bool = False
    # Whether an object can change unseen: the watch goes by owner labels.
    _unwatched: bool = False

    async def inspect(self, item: Guarded) -> None:
        desired = Desired.of(self.cluster, item.object)
        try:
            with error_context(desired.ref):
                await self._inspect(desired, item)
        except ReconcileError as exc:
            self.errors[desired.ref] = exc
            self.cluster.observed.objects.pop(desired.ref, None)

    async def _inspect(self, desired: Desired, item: Guarded) -> None:
        cluster, ref = self.cluster, desired.ref
        known = cluster.observed.objects.get(ref)
        current = known is not None and known.digest == desired.digest
        if known and cluster.unchanged(ref, desired.digest):
            healthy = known.health.ready and not _is_suspect(cluster, ref)
            if healthy or not item.judged:
                return
        fight = cluster.observed.repair.fights.get(ref)
        if fight and fight.is_paused(time.monotonic()):
            return
        live = await cluster.client.get(ref)
        digest, drift = desired.digest, ""
        spec = cluster.bundle.spec
        if live and ownership.takes_labels_only(spec, cluster.owner, live, desired.object):
            self.taken.append(ref)
            digest = ""
        if live and ownership.is_left_alone(live):
            digest, drift = "", left_alone(ref)
            if known is None or known.drift != drift:
                self._tell(Reason.RECONCILE_DISABLED, drift)
        elif known and current and live and known.stamp == stamp(live):
            drift = known.drift
        elif self._is_exempt(desired) or (live and "deletionTimestamp" in live["metadata"]):
            digest = ""
        else:
            live, drift = await self._compare(desired, item, live)
            if drift and (known is None or known.drift != drift):
                self._tell(Reason.DRIFT_DETECTED, f"{drift}; left as it is", error=True)
        # What another Bundle owns is that one's to watch, unless we have something to report.
        owner = Owner.of(live) if live else None
        self._unwatched |= owner is None or (bool(drift) and owner != cluster.owner)
        if live is None:
            cluster.observed.objects[ref] = Checked(digest, 0, "", GONE, drift)
            return
        if "deletionTimestamp" in live["metadata"]:
            digest = ""
        checked = await cluster.remember(ref, digest, live, item.instance.health_checks)
        checked.drift = drift
        if item.judged and not checked.health.ready:
            checked.health = await cluster.explained(live, checked.health)

    def _is_exempt(self, desired: Desired) -> bool:
        spec = self.cluster.bundle.spec
        if desired.ref.id in self.not_undone:
            return True
        return spec.drift.mode == "Disabled" or "" in ownership.ignored_paths(spec, desired.object)

    async def _compare(
        self, desired: Desired, item: Guarded, live: Object | None
    ) -> tuple[Object | None, str]:
        """The object afterwards, and the drift that is left."""
        cluster, ref = self.cluster, desired.ref
        correct = cluster.bundle.spec.drift.mode == "Correct"
        if live is None and not correct:
            return None, f"{ref} was deleted"
        if live is None:
            await self._confirm()
            # A rendered Namespace is restored as the object that it is.
            namespace = Ref.to("v1", "Namespace", "", item.instance.namespace)
            if ref.namespace == namespace.name and namespace not in cluster.observed.repair.guarded:
                await ensure_namespace(cluster, namespace.name)
        elif not desired.options.create_only:
            await self._require_own(desired, live, correct)
        change = await examine(cluster.client, desired.object, live, desired.options)
        if change.action in (Action.UNCHANGED, Action.SKIPPED):
            return live, ""
        # With no field changed, only their ownership is mended, which is nobody's concern.
        description = cluster.brief(_describe(change)) if change.fields or live is None else ""
        if not correct:
            return live, description
        await self._confirm()
        return await uninterrupted(self._repair(desired, change, description)), ""

    async def _require_own(self, desired: Desired, live: Object, correct: bool) -> None:
        cluster, ref = self.cluster, desired.ref
        if other := await ownership.rival(cluster.clients, cluster.owner, live, desired.object):
            self.taken.append(ref)
            raise RetryableError(Reason.OWNERSHIP_CONFLICT, ownership.conflict(ref, other))
        if correct and not ownership.was_applied_by(live, cluster.owner):
            self.unowned.append(ref)
            message = "somebody else has created it anew; it is taken over by the next plan"
            raise RetryableError(Reason.OWNERSHIP_CONFLICT, message)

    async def _confirm(self) -> None:
        """The watch may have missed a suspension or a revision. Ask before the first write."""
        if not self._confirmed:
            await self.cluster.confirm_settings()
            self._confirmed = True

    async def _repair(self, desired: Desired, change: Change, description: str) -> Object:
        cluster = self.cluster
        if change.action is Action.RECREATED:
            assert change.live is not None
            if not await self._may_recreate(change.live, desired):
                message = (
                    f"{description}, and cannot be changed back; delete it to have it restored"
                )
                raise RetryableError(Reason.RECONCILIATION_FAILED, message)
            gone = await start_replacing(cluster, change.live)
            if not gone and (terminating := await cluster.client.get(desired.ref)):
                # A finalizer holds it. The watch tells when it is gone, and it is restored then.
                return terminating
        live = await write_change(cluster, change, desired.options)
        before = cluster.observed.repair.fights.get(desired.ref)
        what = description or f"{desired.ref} changes hands"
        fight = after_repair(before, what, change.managers, time.monotonic())
        cluster.observed.repair.fights[desired.ref] = fight
        if fight.pause and not (before and before.pause):
            self._tell(Reason.DRIFT_CONTESTED, str(fight), error=True)
        elif description:
            self._tell(Reason.DRIFT_CORRECTED, f"{description}; corrected")
        return live

    async def _may_recreate(self, live: Object, desired: Desired) -> bool:
        """Only if no gate would hold that as a plan, and nothing goes along with the object."""
        cluster, spec = self.cluster, self.cluster.bundle.spec
        is_frozen = any(freeze.covers(datetime.now(UTC)) for freeze in spec.freezes)
        if spec.approval != "Automatic" or spec.windows or is_frozen:
            return False
        staying = cluster.observed.repair.guarded
        ruling = await judge_recreation(
            cluster.clients, cluster.owner, live, desired.object, staying
        )
        return ruling.fate is Fate.DELETE and not (ruling.loses_data or ruling.detaches_claims)

    def _tell(self, reason: Reason, text: str, error: bool = False) -> None:
        self.notify(Notice(reason, self.cluster.mask(on_cluster(self.cluster.name, text)), error))

    def findings(self, guarded: dict[Ref, Guarded]) -> Findings:
        cluster, now = self.cluster, time.monotonic()
        repair, objects = cluster.observed.repair, cluster.observed.objects
        repair.fights = {r: f for r, f in repair.fights.items() if not f.is_over(now)}
        fights = [fight for _, fight in sorted(repair.fights.items()) if fight.pause]
        checked = {ref: objects[ref] for ref in guarded if ref in objects}
        judged = {ref: found.health for ref, found in checked.items() if guarded[ref].judged}
        unhealthy = {ref: health for ref, health in judged.items() if not health.ready}
        drift = error = None
        if fights:
            drift = Reason.DRIFT_CONTESTED, cluster.mask(join_first(fights))
        elif left := {ref: found.drift for ref, found in checked.items() if found.drift}:
            # What was compared has a digest. What is left alone was not.
            compared = any(checked[ref].digest for ref in left)
            reason = Reason.DRIFT_DETECTED if compared else Reason.RECONCILE_DISABLED
            drift = reason, cluster.mask(join_first(list(left.values())))
        if errors := [self.errors[ref] for ref in sorted(self.errors)]:
            error = errors[0].reason, cluster.mask(join_first([e.message for e in errors]))
        delays = [fight.next_look(now) for fight in fights]
        delays += [_RECHECK_UNHEALTHY] if unhealthy else []
        delays += [cluster.bundle.spec.retry_seconds] if self._unwatched else []
        return Findings(
            healthy=not unhealthy if judged else None,
            unhealthy=cluster.mask(describe(unhealthy)),
            failed=any(health.state is State.FAILED for health in unhealthy.values()),
            drift=drift,
            error=error,
            recheck_in=min(delays, default=None),
            unowned=lean(self.unowned),
            taken=lean(self.taken),
        )


def left_alone(ref: Ref) -> str:
    return f"{ref} is left alone while it is annotated {names.RECONCILE}=disabled"


def _describe(change: Change) -> str:
    if change.live is None:
        return f"{change.ref} was deleted"
    by = f" by {', '.join(change.managers)}" if change.managers else ""
    return f"{change.ref}: {join_first(change.fields, 10, ', ')} changed{by}"
