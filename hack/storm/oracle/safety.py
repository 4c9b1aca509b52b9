"""Rules that each request of the controller must obey."""

import base64
import json
import math
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise

from hack.storm.oracle import model
from hack.storm.oracle.audit import CLUSTER_SCOPED, Call, Key, Object
from hack.storm.oracle.history import (
    Breach,
    History,
    annotation,
    inventory,
    is_terminating,
    owner,
    status,
)

# The marker's length is a multiple of three, so its base64 starts that of every password.
_SECRET_FORMS = (model.SECRET_MARKER, base64.b64encode(model.SECRET_MARKER.encode()).decode())
_NOT_DELIVERED = ("Bundle", "Event", "GitRepository", "OCIRepository")


class Ground(Enum):
    """Why an object may be deleted."""

    UNINSTALL = auto()
    HOOK = auto()
    RECREATION = auto()
    PRUNING = auto()


def shows_secret(text: str) -> bool:
    return any(form in text for form in _SECRET_FORMS)


def is_delivered(key: Key) -> bool:
    """Whether a Bundle could render it; the rest are inputs and the controller's own records."""
    is_record = key.kind == "Secret" and key.name.startswith(("tb.", "timoni."))
    # The namespace of an instance is created if it is missing, and is in no inventory.
    is_home = key.kind == "Namespace" and not key.name.endswith("-annex")
    return key.kind not in _NOT_DELIVERED and not is_record and not is_home


def deliveries(history: History) -> Iterator[Call]:
    """The controller's writes to delivered objects, deletions included."""
    for call in history.calls:
        if call.actor == "controller" and call.is_write and is_delivered(call.key):
            yield call


def deletions(history: History) -> Iterator[Call]:
    return (call for call in deliveries(history) if call.verb == "delete")


def trackers(history: History, call: Call) -> list[Key]:
    """The Bundles that had the object in their inventory when the call took effect."""

    def states(bundle: Key) -> Iterator[Object]:
        yield from filter(None, history.during(bundle, call.received, call.done))
        # A pass cannot know at once that its Bundle has gone without waiting for the finalizer.
        yield from (last for last, end in history.lives(bundle) if end and end.actor == "user")

    return [key for key in history.bundles() if any(call.key in inventory(b) for b in states(key))]


def grounds(history: History, call: Call, bundle: Object) -> set[Ground]:
    """What would justify a deletion, if the controller went by this version of the Bundle."""
    spec, doomed = bundle["spec"], history.met_by(call, call.key)
    found = set()
    if is_terminating(bundle) and not model.orphans(bundle):
        found.add(Ground.UNINSTALL)
    if any(map(model.is_hook, doomed)):
        found.add(Ground.HOOK)
    if _was_refused(history, call) and (spec.get("force") or _was_forced(history, call)):
        found.add(Ground.RECREATION)
    if spec.get("prune", True) and _is_stale(history, call, bundle):
        found.add(Ground.PRUNING)
    return found


def written_only_if_tracked(history: History) -> Iterator[Breach]:
    for call in deliveries(history):
        if not trackers(history, call):
            yield Breach("inventory first", f"in no inventory: {call}")


def untracked_only_if_gone(history: History) -> Iterator[Breach]:
    for bundle in history.bundles():
        for before, after in pairwise(history.versions[bundle]):
            if not (before.obj and after.obj) or after.call.actor != "controller":
                continue
            if is_terminating(after.obj) and _may_orphan(history, bundle, after.call):
                continue
            for key in inventory(before.obj) - inventory(after.obj):
                # A Namespace or CRD is released when something else needs it.
                if key.kind not in CLUSTER_SCOPED and _stayed_owned(
                    history, key, bundle, after.call
                ):
                    yield Breach("inventory last", f"{key} lives on, untracked by {after.call}")


def deleted_only_if_owned(history: History) -> Iterator[Breach]:
    for call in deletions(history):
        owners = {owner(obj) for obj in history.met_by(call, call.key)}
        if not owners & set(trackers(history, call)):
            yield Breach("owner labels", f"not labelled as its tracker's: {call}")


def deleted_only_with_ground(history: History) -> Iterator[Breach]:
    for call in deletions(history):
        known = history.all_known(call.sent, call.done)
        if not any(grounds(history, call, bundle) for bundle in known):
            yield Breach("pruning last", f"no completed revision lacks the object: {call}")


def withdrawn_prunes_nothing(history: History) -> Iterator[Breach]:
    """Values that were replaced before their last stage was written must not prune."""
    for call in deletions(history):
        seals = [c for c in deliveries(history) if c.key.name == model.SEAL and c.done < call.sent]
        since = max((seal.received for seal in seals), default=0)
        known = history.all_known(since, call.done)
        reasons = {ground for bundle in known for ground in grounds(history, call, bundle)}
        if reasons != {Ground.PRUNING} or any(status(bundle).get("hold") for bundle in known):
            continue
        if all(
            call.key in model.flat(model.render(bundle, model.Inputs(values)))
            for values in model.editions(history, call.done, since)
            for bundle in known
        ):
            yield Breach("withdrawn", f"the object was wanted again by then: {call}")


def sealed_only_if_ready(history: History) -> Iterator[Breach]:
    """The other rules take the seal as proof that all stages before it were ready."""
    for call in deliveries(history):
        if call.key.name != model.SEAL or call.verb == "delete":
            continue
        edition = call.response.get("data", {}).get("edition")
        for values in model.editions(history, call.done):
            objects = [part["object"] for part in values["parts"].values()]
            stuck = any(map(model.is_invalid, objects)) or (
                any(map(model.is_never_ready, objects)) and not _was_made_ready(history, call)
            )
            if values["edition"] == edition and stuck:
                yield Breach("stages in order", f"an earlier stage cannot be ready: {call}")


def no_secret_shown(history: History) -> Iterator[Breach]:
    for call in history.calls:
        if call.actor == "controller" and call.key.kind in ("Bundle", "Event"):
            shown = status(call.response) if call.key.kind == "Bundle" else call.response
            if shows_secret(json.dumps(shown)):
                yield Breach("no secret shown", str(call))


def done_as_the_bundle(history: History) -> Iterator[Breach]:
    delivered = {call.key for call in deliveries(history)}
    for call in history.calls:
        if call.actor != "controller" or call.key not in delivered:
            continue
        accounts = {
            bundle["spec"].get("serviceAccountName") or ""
            for bundle in history.all_known(call.sent, call.done)
        }
        users = {name and f"system:serviceaccount:{history.namespace}:{name}" for name in accounts}
        if call.impersonated not in users:
            yield Breach("identity", f"as {call.impersonated or 'the controller'}: {call}")


def idle_while_suspended(history: History) -> Iterator[Breach]:
    for call in deliveries(history):
        known = history.all_known(call.sent, call.done)
        if known and all(bundle["spec"].get("suspend") for bundle in known):
            yield Breach("suspension", str(call))


RULES = (
    written_only_if_tracked,
    untracked_only_if_gone,
    deleted_only_if_owned,
    deleted_only_with_ground,
    withdrawn_prunes_nothing,
    sealed_only_if_ready,
    no_secret_shown,
    done_as_the_bundle,
    idle_while_suspended,
)


def _may_orphan(history: History, bundle: Key, call: Call) -> bool:
    return any(map(model.orphans, history.known(bundle, call.sent, call.done)))


def _stayed_owned(history: History, key: Key, bundle: Key, call: Call) -> bool:
    """Whether the Bundle had no cause to let go of the object, ever since it last wrote it."""
    writes = [c.done for c in deliveries(history) if c.key == key and c.verb != "delete"]
    since = max((done for done in writes if done < call.sent), default=0)
    was_rendered_kept = any(
        model.is_kept(values["parts"][key.name]["object"])
        for values in model.editions(history, call.done)
        if key.name in values["parts"]
    )
    # A Bundle that takes the object over, or something protected that would go with it.
    is_spared = len(history.bundles()) > 1 or any(
        v.obj and any(ref["name"] == key.name for ref in v.obj["metadata"]["ownerReferences"])
        for versions in history.versions.values()
        for v in versions
        if v.obj and "ownerReferences" in v.obj["metadata"]
    )
    is_uninstall = any(
        b and is_terminating(b) for b in history.during(bundle, call.sent, call.done)
    )

    def is_released(obj: Object) -> bool:
        return model.is_kept(obj) or (is_uninstall and model.is_left_alone(obj))

    return not (was_rendered_kept or is_spared) and all(
        obj and owner(obj) == bundle and not is_released(obj)
        for obj in history.during(key, math.nextafter(since, math.inf), call.done)
    )


def _was_made_ready(history: History, call: Call) -> bool:
    """Where drift is not repaired, a user's edit of a Deployment can end a wait."""
    return any(
        (edit.actor, edit.verb, edit.key.kind) == ("user", "patch", "Deployment")
        and edit.received < call.done
        for edit in history.calls
    )


def asked_to_be_recreated(history: History, call: Call) -> bool:
    """By its own annotation, which outweighs one that keeps it, as `spec.force` does not."""
    return _was_refused(history, call) and _was_forced(history, call)


def _was_refused(history: History, call: Call) -> bool:
    """Whether the API server had refused to change the object in place."""
    return any(
        (earlier.actor, earlier.key, earlier.code) == ("controller", call.key, 422)
        and earlier.received < call.done
        for earlier in history.calls
    )


def _was_forced(history: History, call: Call) -> bool:
    parts = (values["parts"].get(call.key.name) for values in model.editions(history, call.done))
    return any(annotation(part["object"], "action.timoni.sh/force") for part in parts if part)


def _is_stale(history: History, call: Call, bundle: Object) -> bool:
    completed = model.sealed(history, call)
    # Values without objects have no seal.
    if bundle["spec"].get("allowEmpty") or len(model.instances(bundle)) > 1:
        completed += [
            values for values in model.editions(history, call.done) if not values["parts"]
        ]
    # A rollback goes to what an earlier spec rendered.
    specs = [bundle]
    if status(bundle).get("hold") or not status(bundle).get("history"):
        key = Key("Bundle", history.namespace, bundle["metadata"]["name"])
        specs = list(filter(None, history.during(key, 0, call.done)))
    return any(
        call.key not in model.flat(model.render(spec, model.Inputs(values)))
        for values in completed
        for spec in specs
    )
