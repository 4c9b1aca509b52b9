"""Runs hooks once each.

A hook's Job or Pod is created without its TTL and with an annotation that names the run. So the
next pass, even after a restart, finds its real result. The TTL is restored once the success is in
status. A hook that failed is left as it is, and runs again when somebody deletes it.
"""

from collections.abc import Callable, Sequence

from api.v1alpha1 import names
from api.v1alpha1.names import Reason
from reconcile.cluster.deletion_gate import DeletionGate
from reconcile.cluster.deletion_rules import Consent, Purpose
from reconcile.cluster.ownership import HOLDS_DATA, RUNNERS, is_kept, is_waited_for
from reconcile.concurrency import each
from reconcile.errors import RetryableError, RevisionError, error_context
from reconcile.plan import RunHooks, expires
from reconcile.revision import Owner, digest_of
from reconcile.state.progress import InstanceKey, instances
from reconcile.steps import waiting
from reconcile.steps.applier import Applier, Desired, claim, commit_before_write
from reconcile.steps.deleter import Deleter
from reconcile.steps.expiring_jobs import restore_ttl, without_ttl
from reconcile.steps.replacing import replace, require_recreatable
from ssa.explain import explain
from ssa.health import Health, State
from ssa.objects import Object, Ref, annotations, condition


def split_hook_objects(objects: Sequence[Object]) -> tuple[list[Object], list[Object]]:
    """The Jobs and Pods that run, and their helpers."""
    runners = [obj for obj in objects if Ref.of(obj).group_kind in RUNNERS]
    return runners, [obj for obj in objects if Ref.of(obj).group_kind not in RUNNERS]


def is_scaffolding(live: Object) -> bool:
    """Whether a hook's run created the object, so that deleting it loses nothing."""
    return names.HOOK_RUN in annotations(live)


async def run_hooks(applier: Applier, key: InstanceKey, step: RunHooks) -> None:
    cluster, progress = applier.cluster, applier.progress
    runners, helpers = split_hook_objects(step.objects)
    is_another = instances(progress.state)[key].hook_run not in (None, step.run)
    if is_another and not await _has_begun(applier, runners, _mark(applier, key, step)):
        progress.hooks_cut_short(key, by=step.run)
    mark = _mark(applier, key, step)
    done = progress.hooks_done(key, step.run)

    def name(obj: Object) -> str:
        return f"{step.event}/{Ref.of(obj).id}"

    # The event is over, and a later one may be using the same objects by now.
    if step.event in done:
        return
    if not runners:
        # With no Job to help, the objects themselves are the hook, and they stay.
        await applier.apply(helpers)
        refs = [Ref.of(obj) for obj in helpers if is_waited_for(obj)]
        await waiting.ready(cluster, refs, applier.module_checks)
        progress.hook_succeeded(key, step.run, step.event)
        await progress.commit()
        return
    if todo := [obj for obj in runners if name(obj) not in done]:
        await applier.apply(await each(helpers, lambda obj: _as_helper(applier, obj, mark)))
    for obj in todo:
        await _start(applier, obj, mark, lambda: progress.hook_started(key, step.run))
        await _await_success(applier, Ref.of(obj), mark)
        progress.hook_succeeded(key, step.run, name(obj))
        await progress.commit()
    for obj in filter(expires, runners):
        await restore_ttl(cluster, obj)
    await _remove_helpers(applier, helpers)
    progress.hook_succeeded(key, step.run, step.event)


def _mark(applier: Applier, key: InstanceKey, step: RunHooks) -> str:
    """The same upgrade can come again after a rollback, and must not find its Jobs done already."""
    uid, earlier = (
        applier.cluster.bundle.metadata.uid,
        instances(applier.progress.state)[key].hook_runs,
    )
    return digest_of([uid, step.run, step.event, *filter(None, [earlier])])


async def _has_begun(applier: Applier, runners: Sequence[Object], mark: str) -> bool:
    """The first release noted a run in status only once one of its Jobs had succeeded."""
    if not runners:
        return False
    with error_context(ref := Ref.of(runners[0])):
        live = await applier.cluster.client.get(ref)
    return live is not None and _is_run(live, mark)


async def _as_helper(applier: Applier, obj: Object, mark: str) -> Object:
    """A helper that this run creates is annotated so. One that was there before is not."""
    if Ref.of(obj).group_kind in HOLDS_DATA or is_kept(obj):
        return obj
    with error_context(Ref.of(obj)):
        live = await applier.cluster.client.get(Ref.of(obj))
    return _of_run(obj, mark) if live is None or is_scaffolding(live) else obj


async def _remove_helpers(applier: Applier, helpers: Sequence[Object]) -> None:
    """The plan's preview has listed those that were there before, so no more approval is needed."""
    cluster = applier.cluster
    doomed = {Ref.of(obj): obj for obj in helpers if Ref.of(obj).group_kind not in HOLDS_DATA}
    gate = DeletionGate(
        cluster.clients,
        cluster.owner,
        Purpose.PRUNE,
        doomed=doomed,
        rendered=doomed,
        staying=applier.staying - doomed.keys(),
    )
    deleter = Deleter(cluster, applier.progress, lambda _ref, _action: None, gate)
    await deleter.remove(list(doomed))
    deleter.release()


def _of_run(obj: Object, mark: str) -> Object:
    metadata = obj["metadata"] | {"annotations": annotations(obj) | {names.HOOK_RUN: mark}}
    return obj | {"metadata": metadata}


async def _start(applier: Applier, obj: Object, mark: str, started: Callable[[], None]) -> None:
    cluster, progress, ref = applier.cluster, applier.progress, Ref.of(obj)
    live = (await claim(cluster, [Desired.of(cluster, obj)]))[ref]
    if live is not None and _is_run(live, mark) and "deletionTimestamp" not in live["metadata"]:
        return
    # `claim` has made sure that no Bundle has a use for the run that a former one left behind.
    is_foreign = live is not None and Owner.of(live) != cluster.owner and not is_scaffolding(live)
    if is_foreign and not cluster.bundle.spec.adopt:
        message = (
            f"{ref} exists and is not this Bundle's; delete it, or set spec.adopt to replace it"
        )
        raise RetryableError(Reason.OWNERSHIP_CONFLICT, message)
    progress.track([ref])
    started()
    progress.announce(cluster.mask(f"running hook {ref}"))
    await commit_before_write(cluster, progress)
    if live is not None:
        consent = Consent() if is_scaffolding(live) else applier.consent
        await replace(
            cluster, live, await require_recreatable(cluster, live, obj, consent, applier.staying)
        )
    async with cluster.permit():
        with error_context(ref, Reason.HOOK_FAILED):
            await cluster.client.apply(_of_run(without_ttl(obj), mark), names.FIELD_MANAGER)
    # Only now has a retry got further than the attempt before, which may have failed just above.
    progress.moved_on()
    applier.changed(ref, "run")


async def _await_success(applier: Applier, ref: Ref, mark: str) -> None:
    cluster, progress = applier.cluster, applier.progress

    async def judge(_ref: Ref, live: Object | None, deep: bool) -> Health:
        if live is None or not _is_run(live, mark):
            return Health(State.FAILED, "it was deleted before it finished")
        health = result(live)
        if health.ready or not (deep or health.state is State.FAILED):
            return health
        # A failed Pod does not end a Job that may still try again.
        return Health(
            health.state, (await explain(cluster.client, live, health, mask=cluster.mask)).message
        )

    async def report(what: str) -> None:
        progress.announce(cluster.mask(f"waiting for hook {what}"))
        await progress.commit()

    if left := await waiting.until(cluster, [ref], judge, report):
        failed = left[ref].state is State.FAILED
        verdict = "failed" if failed else f"not finished after {cluster.bundle.spec.timeout}"
        message = f"{verdict}: {waiting.describe(left)}; delete it to run it again"
        raise RevisionError(Reason.HOOK_FAILED, message)


def result(live: Object) -> Health:
    """Current only for a Job or Pod that ran to its end and succeeded."""
    if live["kind"] == "Pod":
        status = live.get("status") or {}
        states = {"Succeeded": State.CURRENT, "Failed": State.FAILED}
        phase = status.get("phase", "Pending")
        return Health(states.get(phase, State.IN_PROGRESS), status.get("message") or phase)
    for type_, state in (("Failed", State.FAILED), ("Complete", State.CURRENT)):
        if (found := condition(live, type_)) and found.get("status") == "True":
            return Health(state, ": ".join(filter(None, map(found.get, ("reason", "message")))))
    return Health(State.IN_PROGRESS, "running")


def _is_run(live: Object, mark: str) -> bool:
    return annotations(live).get(names.HOOK_RUN) == mark
