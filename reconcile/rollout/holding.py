"""Starts, narrows and ends a cluster's hold, by the rules in `rollback.py`, with events."""

from collections.abc import Collection, Sequence

from api.v1alpha1 import HeldInstance, Hold, Result, names
from api.v1alpha1.names import Reason
from reconcile.errors import StateError, TerminalError, error_context, own_words
from reconcile.inputs.resolver import Inputs
from reconcile.outcome import Notice
from reconcile.revision import InstanceRevision, Revision
from reconcile.rollback_request import RollbackRequest, parse_requests
from reconcile.rollout import rollback
from reconcile.rollout.attachment import Attachment
from reconcile.state.progress import head, is_applied
from reconcile.text.messages import clip, join_first, on_cluster

_NEW_INPUTS = "the inputs have changed, and render other objects than those that were rejected"


async def heed_annotations(at: Attachment, inputs: Inputs | None) -> bool:
    """Each value of an annotation acts once. True if one has now. `inputs` may not resolve."""
    for trigger, why in rollback.released_triggers(at.bundle, at.state).items():
        if (hold := at.state.hold) and hold.instances:
            _narrow(at, hold, [held for held in hold.instances if held.trigger != trigger], why)
        elif hold and hold.trigger == trigger:
            _narrow(at, hold, [], why)
    asked = rollback.annotation(at.bundle, names.ROLLBACK_TO)
    is_new = asked is not None and asked != at.state.last_handled_rollback_to
    if asked and is_new:
        shared = inputs.shared_fingerprint if inputs else None
        others = (at.checkpoint.state(name) for name in at.checkpoint.clusters)
        first = (s.rollback_to_inputs for s in others if s.last_handled_rollback_to == asked)
        asked_at = next(filter(None, first), shared)
        # A cluster's turn may come only after a fix was pushed. The hold is not against that fix.
        fingerprint = inputs.fingerprint if inputs and asked_at == shared else None
        await _start(at, parse_requests(asked), fingerprint)
        at.progress.rollback_asked_at(asked_at if at.cluster.name else None)
    at.progress.rollback_handled(asked, rollback.annotation(at.bundle, names.RELEASE_ROLLBACK))
    return is_new


async def way_back_keeps_holds(at: Attachment, hold: Hold) -> bool:
    """A rollback that never completed leaves the rejected revision as the last applied one."""
    if not (held := _held(at)):
        return True
    revision = await at.stored(hold.id)
    if revision is None or not rollback.has_all_held(revision, held):
        return False
    # With no instance to blame, the new hold would be on the whole Bundle, and replace these.
    return bool(await _changed_instances(at, hold))


async def hold_after_failure(
    at: Attachment, hold: Hold, failed: Collection[str], fingerprint: str | None
) -> None:
    before = _held(at)
    hold = hold.model_copy(update={"inputs": fingerprint or hold.inputs})
    blamed = rollback.at_fault(await _changed_instances(at, hold), failed)
    await _require_allowed(at, await at.stored(hold.id), {held.name for held in blamed})
    others = [held for held in before if held.name not in {h.name for h in blamed}]
    at.progress.hold(rollback.with_instances(hold, [*others, *blamed]) if blamed else hold)


async def review(at: Attachment, rendered: Revision, fingerprint: str) -> bool:
    """Carry the hold over to new inputs, or end it. False if the rollback must finish first."""
    hold = at.state.hold
    assert hold is not None
    carried = hold.model_copy(update={"inputs": fingerprint})
    until_released = at.bundle.spec.rollback.hold == "UntilReleased"
    # A commit that changes nothing here is no reason to try any of the rejected content again.
    if rendered.id == hold.rejected and not (hold.partial or hold.following):
        at.progress.hold(carried)
        return True
    held = hold.instances or await _changed_instances(at, hold)
    if not held and (hold.pinned or until_released):
        at.progress.hold(carried)
        return True
    rest = (
        held if fingerprint == hold.inputs else rollback.still_held(held, rendered, until_released)
    )
    if rest and not hold.following and _is_restoring(at, hold):
        return False
    as_held = bool(rest) and (await compose(at, rendered, rest)).id == hold.id
    following = hold.following or hold.partial or not as_held
    update = {"instances": held or None, "following": following or None}
    _narrow(at, carried.model_copy(update=update), rest, _NEW_INPUTS)
    return True


async def compose(at: Attachment, base: Revision, held: Sequence[HeldInstance]) -> Revision:
    """`base` with the held instances, each from the newest stored revision that has it."""
    contents: dict[str, InstanceRevision | None] = {h.name: None for h in held if not h.digest}
    wanted, secrets = {(h.name, h.digest) for h in held if h.digest}, set[str]()
    for stored in at.state.history or ():
        revision = await at.stored(stored.id) if wanted else None
        for instance in revision.instances if revision else ():
            if revision and (instance.name, instance.digest) in wanted:
                wanted.remove((instance.name, instance.digest))
                contents[instance.name] = instance
                secrets |= revision.secrets
    if wanted:
        lost = join_first(sorted(name for name, _ in wanted), 5, ", ")
        message = (
            f"the stored revision that instance {lost} is held on is missing; release the hold"
        )
        raise StateError(Reason.RECONCILIATION_FAILED, message)
    return rollback.composed(base, contents, secrets)


async def _start(at: Attachment, requests: list[RollbackRequest], fingerprint: str | None) -> None:
    before = _held(at)
    # An instance that stays as it is held needs no history: its revision may have left that.
    staying = {
        held.name: held.model_copy(update={"pinned": r.pinned or None, "trigger": "Annotation"})
        for held in before
        for r in requests
        if (r.instance, r.revision_id) == (held.name, held.id)
    }
    everywhere = [at.checkpoint.state(name) for name in at.checkpoint.clusters]
    targets = [
        (request, target)
        for request in requests
        if request.instance not in staying
        if (target := rollback.find_target(request, at.state, everywhere))
    ]
    found = {request.instance for request, _ in targets}.union(staying)
    until_released = at.bundle.spec.rollback.hold == "UntilReleased"
    lasting = [r for r in requests if r.instance not in found and (r.pinned or until_released)]
    if lasting and any(state.hold for state in everywhere):
        raise TerminalError(
            Reason.ROLLED_BACK,
            f"the rollback to {clip(lasting[0].revision_id, 64)} is held until it is released, and "
            "this cluster never had that revision; it stays as it is until then",
        )
    if not (targets or staying):
        return
    if requests[0].instance is None:
        first, target = targets[0]
        await _require_allowed(at, await at.stored(target.id))
        hold = rollback.on_request(at.state, target.id, first.pinned, fingerprint)
        held = await _changed_instances(at, hold, before)
        at.progress.hold(rollback.with_instances(hold, held) if held else hold)
        return
    newest = head(at.state)
    assert newest is not None
    with error_context("cannot roll back"):
        base = await at.store.revision(newest.digest)
        named = {request.instance for request in requests}
        held = [h for h in before if h.trigger == "Failure" and h.name not in named]
        held += staying.values()
        for request, target in targets:
            revision = await at.store.revision(target.digest)
            held.append(_held_on_request(request, revision, base, before))
        restored = await compose(at, base, held)
    await _require_allowed(at, restored)
    _report_end(
        at, [h for h in before if h.name not in {new.name for new in held}], "it was released"
    )
    hold = rollback.on_request(at.state, restored.id, False, fingerprint)
    failure = at.state.hold.message if at.state.hold else hold.message
    hold = rollback.with_instances(hold.model_copy(update={"partial": True}), held)
    at.progress.hold(
        hold.model_copy(update={"message": failure} if hold.trigger == "Failure" else {})
    )


async def _require_allowed(
    at: Attachment, target: Revision | None, only: Collection[str] = ()
) -> None:
    """Policy must allow the instances that would go back. Those that stay are not its concern."""
    newest, resolver = head(at.state), at.context.services.resolver
    if target is None or newest is None or not resolver.has_policy_for(at.bundle.namespace):
        return
    current = await at.stored(newest.id)
    staying = {instance.digest for instance in current.instances} if current else set()
    going_back = {i.name for i in target.instances if i.digest not in staying}
    with error_context(f"cannot roll back to {target.id}"):
        await resolver.check_stored(
            at.bundle.namespace, target, going_back.intersection(only or going_back)
        )


def _held_on_request(
    request: RollbackRequest, target: Revision, base: Revision, before: Sequence[HeldInstance]
) -> HeldInstance:
    name = request.instance
    assert name is not None
    held = rollback.held_instance(name, target, base, "Annotation", request.pinned, before)
    if held.digest is None and held.rejected is None:
        known = ", ".join(instance.name for instance in target.instances)
        raise TerminalError(
            Reason.INVALID_SPEC,
            f"{names.ROLLBACK_TO}: there is no instance {clip(name, 64)!r} (there are: {known}); "
            "correct or remove the annotation",
        )
    return held


def _narrow(at: Attachment, hold: Hold, rest: Sequence[HeldInstance], why: str) -> None:
    """Go on holding those instances alone."""
    if not rest:
        at.progress.end_hold()
        _notify(at, f"the rollback to {hold.id} is no longer held: {why}")
        return
    if ended := [held for held in hold.instances or () if held not in rest]:
        _report_end(at, ended, why)
        hold = hold.model_copy(update={"following": True})
    at.progress.hold(rollback.with_instances(hold, rest))


def _report_end(at: Attachment, ended: Sequence[HeldInstance], why: str) -> None:
    for held in ended:
        _notify(at, f"the rollback of instance {held.name} to {held.id} is no longer held: {why}")


def _notify(at: Attachment, text: str) -> None:
    at.context.notify(Notice(Reason.HOLD_ENDED, own_words(on_cluster(at.cluster.name, text))))


def _held(at: Attachment) -> list[HeldInstance]:
    return (at.state.hold.instances or []) if at.state.hold else []


def _is_restoring(at: Attachment, hold: Hold) -> bool:
    """What follows the inputs may have to wait for an approval, and a rollback must not."""
    newest = head(at.state)
    has_failed = newest is not None and newest.id == hold.id and newest.result is Result.FAILED
    return not (is_applied(at.state, hold.id) or has_failed)


async def _changed_instances(
    at: Attachment, hold: Hold, before: Sequence[HeldInstance] = ()
) -> list[HeldInstance]:
    """Empty if either revision is lost. The hold then stands or ends as a whole."""
    target, rejected = await at.stored(hold.id), await at.stored(hold.rejected)
    return rollback.changed_instances(hold, target, rejected, before) if target and rejected else []
