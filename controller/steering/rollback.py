"""Chooses a stored revision, and makes the patches that start or end a hold."""

import uuid
from collections.abc import Iterator

from api.v1alpha1 import Bundle, HeldInstance, HistoryEntry, Result, TargetStatus
from api.v1alpha1.names import RELEASE_ROLLBACK, ROLLBACK_TO
from controller.errors import UserError
from controller.inspection import verdict
from controller.inspection.stored import StoredRevisions, read_revisions
from controller.steering import patches
from reconcile.revision import Revision
from reconcile.rollback_request import RollbackRequest, format_requests, parse_requests
from reconcile.text.masking import Masker
from reconcile.text.messages import annotate_advice
from ssa.client import Client
from ssa.objects import Object


def going_back(bundle: Bundle, entry: HistoryEntry, instance: str | None, pin: bool) -> Object:
    if instance and _is_pinned_as_a_whole(bundle):
        raise UserError(
            f"Bundle {bundle.name} is pinned as a whole, and this would release its other "
            "instances; roll it back without --instance, or release it first"
        )
    others = _requests_in_force(bundle, but=instance) if instance else []
    value = _unspent(bundle, format_requests([*others, RollbackRequest(entry.id, instance, pin)]))
    return patches.asking({ROLLBACK_TO: value})


async def older_secrets(
    client: Client, bundle: Bundle, entry: HistoryEntry, instance: str | None
) -> str:
    """A warning, if going back may put back a value that was since replaced."""
    state = state_with(bundle, entry)
    stored = await read_revisions(client, bundle, state)
    old, now = stored.revisions.get(entry.id), _newest(state, stored)
    if old is None or now is None:
        return f"it may put back older values from Secrets: {stored.problem}" * stored.blind
    if affected := [n for n in _with_older_secrets(old, now) if instance in (None, n)]:
        return (
            f"this puts back older values from Secrets, such as a password that was rotated "
            f"since, in instance {', '.join(affected)}"
        )
    return ""


def releasing(bundle: Bundle, instance: str | None) -> Object:
    """The patch that ends the hold; raises UserError if none would."""
    holds = [target.hold for target in verdict.targets(bundle).values() if target.hold]
    held = [h for h in held_instances(bundle) if instance in (None, h.name)]
    if instance and not held:
        raise UserError(f"instance {instance} of Bundle {bundle.name} is not held on its own")
    triggers = {h.trigger for h in held} | {hold.trigger for hold in holds if not instance}
    changes: dict[str, str | None] = {}
    if "Annotation" in triggers or (not instance and ROLLBACK_TO in bundle.metadata.annotations):
        rest = _requests_in_force(bundle, but=instance) if instance else []
        changes[ROLLBACK_TO] = _unspent(bundle, format_requests(rest)) if rest else None
    if "Failure" in triggers and bundle.spec.rollback.hold == "UntilReleased":
        changes[RELEASE_ROLLBACK] = uuid.uuid4().hex
    if not changes and holds:
        raise UserError(
            f"Bundle {bundle.name} was rolled back by rollback.onFailure, and stays there "
            "until its inputs render something else; push a fix, or to try the same again, "
            + annotate_advice(RELEASE_ROLLBACK, uuid.uuid4().hex[:6])
        )
    if not changes:
        raise UserError(f"Bundle {bundle.name} is not rolled back")
    failed = {h.name for h in held_instances(bundle) if h.trigger == "Failure"}
    if instance and RELEASE_ROLLBACK in changes and len(failed) > 1:
        raise UserError("instances that failed together are released together; omit --instance")
    return patches.asking(changes)


def choose(bundle: Bundle, wanted: str | None) -> HistoryEntry:
    targets = verdict.targets(bundle).values()
    histories = [target.history for target in targets if target.history]
    see = f"see {verdict.command('history', bundle)}"
    if wanted:
        # Where it is not the newest, the rollback has something to change, and to show.
        histories.sort(key=lambda history: history[0].id.startswith(wanted))
        if entry := verdict.find_entry([e for history in histories for e in history], wanted):
            return entry
        raise UserError(f"Bundle {bundle.name} has no stored revision {wanted!r}; {see}")
    # After a rollback, the previous revision is the one that failed. Nobody means that by "back".
    if hold := next((target.hold for target in targets if target.hold), None):
        raise UserError(f"Bundle {bundle.name} is already rolled back to {hold.id}; name an id")
    history = [entry for entry in _moved_last(bundle).history or () if not entry.rejected]
    if history and (entry := verdict.last_good_before(history, history[0])):
        return entry
    raise UserError(f"Bundle {bundle.name} has no earlier revision that succeeded; {see}")


async def target(
    client: Client, bundle: Bundle, wanted: str | None, instance: str | None
) -> HistoryEntry:
    """For one instance, the default is the last good revision in which that one differs."""
    if instance is None:
        return choose(bundle, wanted)
    state = _moved_last(bundle)
    stored = await read_revisions(client, bundle, state)
    known = {i.name for i in state.instances or ()}
    known |= {i.name for revision in stored.revisions.values() for i in revision.instances}
    if instance not in known:
        there = ", ".join(sorted(known)) or "none"
        raise UserError(f"Bundle {bundle.name} has no instance {instance!r}; it has {there}")
    if wanted or (now := _newest(state, stored)) is None:
        return choose(bundle, wanted)
    if held := next((h for h in held_instances(bundle) if h.name == instance), None):
        raise UserError(f"instance {instance} is already rolled back to {held.id}; name an id")
    for entry in state.history or ():
        digest = _digest(stored.revisions.get(entry.id), instance)
        is_good = entry.result is Result.SUCCEEDED and not entry.rejected
        if is_good and digest not in (None, _digest(now, instance)):
            return entry
    see = verdict.command("history", bundle)
    raise UserError(
        f"no stored revision that succeeded has instance {instance} otherwise; see {see}"
    )


def _moved_last(bundle: Bundle) -> TargetStatus:
    """In a halted fleet rollout, the cluster that moved last is the one with the bad revision."""
    started = {
        t.history[0].started_at: t for t in reversed(verdict.targets(bundle).values()) if t.history
    }
    return started[max(started)] if started else TargetStatus()


def state_with(bundle: Bundle, entry: HistoryEntry) -> TargetStatus:
    having = [t for t in verdict.targets(bundle).values() if entry in (t.history or ())]
    return min(having, key=lambda target: (target.history or ())[:1] == [entry])


def _newest(state: TargetStatus, stored: StoredRevisions) -> Revision | None:
    return stored.revisions.get(state.history[0].id) if state.history else None


def _digest(revision: Revision | None, name: str) -> str | None:
    return (
        next((i.digest for i in revision.instances if i.name == name), None) if revision else None
    )


def _with_older_secrets(old: Revision, now: Revision) -> Iterator[str]:
    replaced = Masker(old.secrets - now.secrets)
    for instance in old.instances:
        changes = instance.digest != _digest(now, instance.name)
        if changes and replaced.mask(instance.values) != instance.values:
            yield instance.name


def held_instances(bundle: Bundle) -> list[HeldInstance]:
    """A cluster that has not heard of the last request yet counts least."""
    asked = bundle.metadata.annotations.get(ROLLBACK_TO, "").strip()
    targets = verdict.targets(bundle).values()
    in_order = sorted(targets, key=lambda target: target.last_handled_rollback_to == asked)
    holds = (target.hold for target in in_order if target.hold)
    return list({held.name: held for hold in holds for held in hold.instances or ()}.values())


def _requests_in_force(bundle: Bundle, but: str | None) -> list[RollbackRequest]:
    """The annotation has all requests, so those for other instances must be written again."""
    # A cluster that is unreachable still shows the holds that were released since.
    asked = bundle.metadata.annotations.get(ROLLBACK_TO, "").strip()
    named = {request.instance for request in parse_requests(asked)} if asked else set()
    return [
        RollbackRequest(held.id, held.name, bool(held.pinned))
        for held in held_instances(bundle)
        if held.trigger == "Annotation" and held.name != but and named & {held.name, None}
    ]


def _is_pinned_as_a_whole(bundle: Bundle) -> bool:
    is_lasting = bundle.spec.rollback.hold == "UntilReleased"
    holds = (target.hold for target in verdict.targets(bundle).values() if target.hold)
    is_asked = ROLLBACK_TO in bundle.metadata.annotations
    return is_asked and any(not hold.instances and (hold.pinned or is_lasting) for hold in holds)


def _unspent(bundle: Bundle, value: str) -> str:
    """Each value of the annotation acts once, so one that has acted gets a comment."""
    spent = {target.last_handled_rollback_to for target in verdict.targets(bundle).values()}
    return f"{value} #{uuid.uuid4().hex[:6]}" if value in spent else value
