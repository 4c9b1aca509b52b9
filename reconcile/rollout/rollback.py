"""When a rollback starts, what it holds, and when it stops being held. Pure.

A hold goes through two phases. First the stored revision is restored, with no source and no gate.
It stays exactly so until the inputs change. If some instances are still held then, the hold is
`following`: the others go by the inputs again, and `composed` puts the held ones in among them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from api.v1alpha1 import Bundle, HeldInstance, HistoryEntry, Hold, TargetStatus, names
from api.v1alpha1.names import Reason
from reconcile.errors import TerminalError
from reconcile.rendered import Stage
from reconcile.revision import InstanceRevision, Revision, content_id, digest_of, digested
from reconcile.rollback_request import RollbackRequest
from reconcile.state.progress import entry, head
from reconcile.text.messages import clip
from ssa.objects import Ref

Trigger = Literal["Failure", "Annotation"]

ASKED = f"as asked by {names.ROLLBACK_TO}"


def annotation(bundle: Bundle, name: str) -> str | None:
    return bundle.metadata.annotations.get(name, "").strip() or None


def released_triggers(bundle: Bundle, state: TargetStatus) -> dict[Trigger, str]:
    """The kinds of hold that the Bundle no longer asks for, each with the reason."""
    ended: dict[Trigger, str] = {}
    if annotation(bundle, names.ROLLBACK_TO) is None:
        ended["Annotation"] = f"the annotation {names.ROLLBACK_TO} was removed"
    if annotation(bundle, names.RELEASE_ROLLBACK) not in (None, state.last_handled_release):
        ended["Failure"] = f"it was released by {names.RELEASE_ROLLBACK}"
    if not bundle.spec.rollback.on_failure:
        ended["Failure"] = "rollback.onFailure was turned off"
    return ended


def find_target(
    request: RollbackRequest, state: TargetStatus, everywhere: Sequence[TargetStatus]
) -> HistoryEntry | None:
    """None if this cluster never had that revision. Raises TerminalError if no cluster has."""
    if found := entry(state, request.revision_id):
        return found
    # Clusters may render differently, so any cluster's id names what all made of its inputs.
    if named := next(filter(None, (entry(s, request.revision_id) for s in everywhere)), None):
        return next(
            (e for e in state.history or () if e.shared_inputs == named.shared_inputs), None
        )
    # A Bundle that was restored without its status has no history, and an annotation that may be
    # long spent. Only a pinned one is known to be in force.
    if not state.history and not request.pinned:
        return None
    ids = ", ".join(e.id for e in state.history or ()) or "none"
    raise TerminalError(
        Reason.INVALID_SPEC,
        f"{names.ROLLBACK_TO}: no stored revision has the id {clip(request.revision_id, 64)!r} "
        f"(there are: {ids}); correct or remove the annotation",
    )


def on_request(state: TargetStatus, revision_id: str, pinned: bool, inputs: str | None) -> Hold:
    """`inputs` is their current fingerprint, unknown while a source is unreachable."""
    before, newest = state.hold, head(state)
    assert newest is not None
    return Hold(
        id=revision_id,
        trigger="Annotation",
        inputs=inputs or (before.inputs if before else newest.inputs),
        rejected=before.rejected if before and not before.following else newest.id,
        message=ASKED,
        pinned=pinned or None,
    )


def after_failure(state: TargetStatus, message: str) -> Hold | None:
    """The hold that undoes the newest revision, if an earlier one was applied."""
    failed, applied = head(state), entry(state, state.last_applied_id)
    if failed is None or applied is None or applied.id == failed.id or applied.rejected:
        return None
    return Hold(
        id=applied.id,
        trigger="Failure",
        inputs=failed.inputs,
        rejected=failed.id,
        message=clip(f"after revision {failed.revision} failed: {message}", 1024),
    )


def held_instance(
    name: str,
    target: Revision,
    rejected: Revision,
    trigger: Trigger,
    pinned: bool | None,
    before: Iterable[HeldInstance] = (),
) -> HeldInstance:
    """An instance that is held already keeps the content that it was first rolled back from."""
    earlier = next((held for held in before if held.name == name), None)
    return HeldInstance(
        name=name,
        id=target.id,
        digest=_digests(target).get(name),
        rejected=earlier.rejected if earlier else _digests(rejected).get(name),
        trigger=trigger,
        pinned=pinned or None,
    )


def changed_instances(
    hold: Hold, target: Revision, rejected: Revision, before: Sequence[HeldInstance] = ()
) -> list[HeldInstance]:
    """What a rollback of the whole Bundle holds: the instances that it changes."""
    every = dict.fromkeys([*_digests(target), *_digests(rejected), *(h.name for h in before)])
    found = (held_instance(n, target, rejected, hold.trigger, hold.pinned, before) for n in every)
    return [held for held in found if held.digest != held.rejected]


def at_fault(changed: Sequence[HeldInstance], failed: Collection[str]) -> list[HeldInstance]:
    """Only what failed is held, so that a fix for it brings the rest of the upgrade back too.

    An instance that failed without having changed was broken by one of the others.
    """
    return [held for held in changed if held.name in failed] or list(changed)


def still_held(
    held: Iterable[HeldInstance], rendered: Revision, until_released: bool
) -> list[HeldInstance]:
    """Under new inputs, an instance stays held while they render what it was rolled back from."""
    now = _digests(rendered)
    return [
        h
        for h in held
        if h.pinned or until_released or now.get(h.name) in (h.rejected, h.pending or h.rejected)
    ]


def with_pending(hold: Hold, rendered: Revision) -> Hold:
    """`rendered` is what the inputs gave when the hold began."""
    now = _digests(rendered)
    held = [
        h
        if h.pending or now.get(h.name) == h.digest
        else h.model_copy(update={"pending": now.get(h.name)})
        for h in hold.instances or ()
    ]
    return hold.model_copy(update={"instances": held or None})


def has_all_held(revision: Revision, held: Iterable[HeldInstance]) -> bool:
    digests = _digests(revision)
    return all(digests.get(instance.name) == instance.digest for instance in held)


def with_instances(hold: Hold, held: Sequence[HeldInstance]) -> Hold:
    failed = any(instance.trigger == "Failure" for instance in held)
    trigger = "Failure" if failed else "Annotation"
    message = hold.message if trigger == hold.trigger or failed else ASKED
    return hold.model_copy(update={"instances": list(held), "trigger": trigger, "message": message})


def with_holds(fingerprint: str, hold: Hold | None) -> str:
    """The fingerprint of what is wanted: the inputs, and the instances that are held apart."""
    if hold is None or not (hold.following or hold.partial):
        return fingerprint
    return digest_of([fingerprint, [(h.name, h.digest) for h in hold.instances or ()]], 64)


def composed(
    base: Revision, held: Mapping[str, InstanceRevision | None], secrets: Iterable[str]
) -> Revision:
    """`base` with the held instances in place of its own. None stands for one that is absent."""
    restored = {name: instance for name, instance in held.items() if instance}
    taken = {ref for instance in restored.values() for ref in _refs(instance)}
    instances = [
        # The order among instances is the new one: a mix of two orders could have a cycle.
        replace(restored.pop(i.name), depends_on=i.depends_on)
        if i.name in held
        else _less(i, taken)
        for i in base.instances
        if i.name not in held or i.name in restored
    ]
    instances += restored.values()
    present = {instance.name for instance in instances}
    linked = tuple(
        replace(i, depends_on=tuple(name for name in i.depends_on if name in present))
        for i in instances
    )
    return replace(
        base, id=content_id(linked), instances=linked, secrets=base.secrets.union(secrets)
    )


def _digests(revision: Revision) -> dict[str, str]:
    return {instance.name: instance.digest for instance in revision.instances}


def _refs(instance: InstanceRevision) -> list[Ref]:
    return [*map(Ref.of, instance.objects()), *(Ref.of(hook.object) for hook in instance.hooks)]


def _less(instance: InstanceRevision, taken: Collection[Ref]) -> InstanceRevision:
    """An object may have moved here from an instance that is held, and has it still."""
    if not any(ref in taken for ref in _refs(instance)):
        return instance
    stages = tuple(
        Stage(stage.name, tuple(obj for obj in stage.objects if Ref.of(obj) not in taken))
        for stage in instance.stages
    )
    hooks = tuple(hook for hook in instance.hooks if Ref.of(hook.object) not in taken)
    return digested(replace(instance, stages=stages, hooks=hooks))
