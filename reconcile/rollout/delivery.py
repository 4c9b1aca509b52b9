"""Carries out one cluster's work, and records each turn that it takes.

    store the revision → begin → the instances' steps → analysis → finish → confirm → deletions

The process may be killed between any two of these, and the next pass plans what is left.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from api.v1alpha1 import Bundle, Clearance
from api.v1alpha1.names import Reason
from reconcile.analysis.queries import Queries
from reconcile.conditions import WAITING, current_ready
from reconcile.errors import NotApprovedError, ReconcileError, error_context
from reconcile.lean import lean
from reconcile.outcome import Verdict
from reconcile.plan import Plan, has_started, sparing
from reconcile.removal_plan import HandOver
from reconcile.rollout import analyzing, approval, gates, succession
from reconcile.rollout.attachment import Attachment
from reconcile.rollout.work import Work
from reconcile.status import is_requested
from reconcile.steps.applier import commit_before_write
from reconcile.steps.executor import Executor
from reconcile.text.masking import leaves
from reconcile.text.messages import timestamp_now
from ssa.objects import Ref

# Raises unless the plan is still what is wanted, and the cluster still the one planned for.
Confirm = Callable[[], Awaitable[None]]


async def carry_out(
    at: Attachment,
    executor: Executor,
    work: Work,
    confirm: Confirm,
    approved: Clearance | None = None,
    queries: Queries | None = None,
) -> Verdict | None:
    """`approved` is an approval of this plan that status does not hold yet.

    Returns a verdict if the work is left unfinished, to wait for the data of its analysis.
    """
    try:
        return await _carry_out(at, executor, work, confirm, approved, queries)
    except NotApprovedError:
        at.progress.revoke_approval()
        raise


async def _carry_out(
    at: Attachment,
    executor: Executor,
    work: Work,
    confirm: Confirm,
    approved: Clearance | None,
    queries: Queries | None,
) -> Verdict | None:
    cluster, progress, plan = at.cluster, at.progress, work.plan
    earlier_changes, resumed = len(executor.changes), has_started(at.state, plan)
    skipped_before = set(progress.skipped)

    def summary() -> str:
        # What an earlier pass changed is not counted anywhere.
        return executor.summary(earlier_changes) + (" in the last attempt" if resumed else "")

    async with cluster.observed.repair.interrupted():
        cluster.observed.go_by(at.bundle.spec, plan.revision)
    if work.packed:
        async with cluster.permit():
            await at.store.save(work.packed)
    if plan.writes and not plan.new_content:
        await confirm()
    elif resumed:
        # Status may need no write, whose refusal would show that it is out of date.
        await cluster.confirm_settings()
    _pass_gates(at, plan, approved)
    executor.consent = approval.consent(at.bundle, gates.clearance_for(at.state, plan))
    # A rollback is not approved, so it must not apply what a lifted ignore rule held back.
    keeps_rules = plan.rollback or at.state.hold is not None
    executor.cluster = cluster.also_ignoring(at.state.ignored) if keeps_rules else cluster
    if analyzing.waits_for_data(at, plan.revision.id):
        progress.repeat_failure()
    if plan.new_content:
        _begin(at, work)
    elif has_failed(at.bundle):
        progress.repeat_failure()
    try:
        if plan.new_content or plan.writes or work.packed:
            await executor.roll_out(plan)
        if (analysis := at.bundle.spec.analysis) and analyzing.is_analyzed(at.state, plan):
            assert queries is not None
            analyzer = analyzing.Analyzer(
                at, analysis, queries, partial(executor.confirm_ready, plan)
            )
            if waiting := await analyzer.run(plan.revision.id):
                return waiting
        if not plan.new_content:
            # New inputs rendered the same. They are recorded only after the instance records are
            # written, so that a failure of those is tried again.
            progress.begin(work.entry, plan.revision, ())
        progress.finish(plan.revision, summary(), timestamp_now())
    except ReconcileError as exc:
        progress.fail(cluster.mask(exc.message), timestamp_now())
        raise
    if plan.writes and not (gates.is_exempt(plan) or at.state.hold):
        rules = at.bundle.spec.drift.ignore
        kept = rules if plan.new_content else [r for r in at.state.ignored or () if r in rules]
        progress.applied_under(kept)
    if plan.stale:
        # Drift repair and rollbacks go by status. Write it before pruning, or either could bring
        # back the revision whose objects were just pruned.
        await commit_before_write(cluster, progress)
    if plan.stale and (in_use := await _used_by_skipped(at, plan)):
        plan = sparing(plan, at.state, in_use)
    if plan.removal:
        await remove(at, executor, plan, confirm)
        if plan.new_content:
            progress.summarize(summary())
    progress.plan_done()
    cluster.observed.left_alone = lean(executor.left_alone)
    cluster.observer.follow(executor.left_alone)
    if work.installed.keys:
        # It may have been restored from a backup, whose state Secrets are of no use without status.
        at.context.expect_leftovers()
    if skipped_before - set(progress.skipped) and not plan.new_content:
        # What those objects used may have been spared, and can be pruned now.
        cluster.observed.settled = None
        at.context.wake(cluster.owner)
    elif not work.defers_removal:
        at.settle()
    return None


async def remove(at: Attachment, executor: Executor, plan: Plan, confirm: Confirm) -> None:
    """Run the steps that delete, once it is certain that nobody wants the objects any more."""
    plan = await succession.with_handovers(at, plan)
    await confirm()
    try:
        await executor.remove(plan)
    finally:
        for step in plan.removal:
            if isinstance(step, HandOver):
                at.context.wake(step.heir)


async def _used_by_skipped(at: Attachment, plan: Plan) -> list[Ref]:
    """An object that was left alone may still name stale ones, such as its old ConfigMap."""
    used = []
    for ref in at.progress.skipped:
        with error_context(ref):
            live = await at.cluster.client.get(ref)
        words = set(leaves((live or {}).get("spec")))
        used += [r for r in plan.stale if r.namespace == ref.namespace and r.name in words]
    return used


def has_failed(bundle: Bundle) -> bool:
    """Whether this pass is a retry that nobody asked for."""
    ready = current_ready(bundle)
    failed = ready is not None and ready.status == "False" and ready.reason not in WAITING
    return failed and not is_requested(bundle)


def _pass_gates(at: Attachment, plan: Plan, approved: Clearance | None) -> None:
    """Record that the plan has started, and with that spend its approval."""
    clearance = approved or gates.clearance_for(at.state, plan)
    gated = gates.is_gated(at.bundle) and plan.changes_objects and not gates.is_exempt(plan)
    if not has_started(at.state, plan) or (gated and not (clearance and clearance.started)):
        at.checkpoint.count_rollout()
    if gated:
        terms = approval.terms(at.bundle, at.identity, removal=False)
        clearance = clearance or Clearance(id=plan.revision.id, terms=terms)
        at.progress.record_clearance(clearance.model_copy(update={"started": True}))


def _begin(at: Attachment, work: Work) -> None:
    progress, bundle = at.progress, at.bundle
    progress.begin(work.entry, work.plan.revision, work.installed.keys)
    progress.track(work.installed.refs)
    progress.also_under(bundle.spec.drift.ignore)
    if is_requested(bundle) or (bundle.status.conditions and current_ready(bundle) is None):
        progress.moved_on()
    verb = "rolling back to" if work.plan.rollback else "starting"
    progress.announce(at.cluster.mask(f"{verb} {work.entry.revision}"))
    if progress.activity:
        at.checkpoint.report_unready(at.cluster.name, Reason.PROGRESSING, progress.activity)
