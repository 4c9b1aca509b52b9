"""Reads a Bundle's status: where each cluster stands, and how a run ended. No I/O."""

from collections.abc import Iterator
from enum import Enum, auto

from pydantic import ValidationError

from api.flux import SOURCE_API_VERSION
from api.v1alpha1 import SOURCE_KINDS, Bundle, HistoryEntry, Phase, Result, TargetStatus
from api.v1alpha1.names import ConditionType
from controller.errors import UserError
from reconcile.conditions import AT_GATE, UNDER_WAY, current_ready
from reconcile.text.messages import age, join_first, short_digests
from ssa.objects import Object, Ref

BROKEN = frozenset({Phase.UNHEALTHY, Phase.FAILED})
UNWRITTEN = frozenset({Phase.PENDING, Phase.APPLYING, Phase.FAILED})


class RunState(Enum):
    RUNNING = auto()
    READY = auto()
    HELD = auto()
    FAILED = auto()


def verdict(bundle: Bundle) -> RunState:
    """What the conditions say of the current generation."""
    ready = current_ready(bundle)
    return run_state(ready.status, ready.reason) if ready else RunState.RUNNING


def run_state(ready: str | None, reason: str | None) -> RunState:
    """From the status and reason of a Ready condition, or their like for a cluster."""
    if ready == "True":
        return RunState.READY
    if ready != "False" or not reason or reason in UNDER_WAY:
        return RunState.RUNNING
    return RunState.HELD if reason in AT_GATE else RunState.FAILED


def targets(bundle: Bundle, cluster: str | None = None) -> dict[str, TargetStatus]:
    """The status on each cluster by name; the Bundle's own cluster has the empty name."""
    status = bundle.status
    found: dict[str, TargetStatus] = {c.name: c for c in status.every_cluster()}
    if not bundle.spec.is_fleet or (status.inventory and status.inventory.entries):
        found = {"": status, **found}
    if cluster is None:
        return found
    if cluster not in found:
        known = join_first(list(filter(None, found)), 20, ", ") or "none"
        raise UserError(f"Bundle {bundle.name} has no cluster {cluster!r}; it reports on {known}")
    return {cluster: found[cluster]}


def sources(bundle: Bundle) -> list[Ref]:
    """The Flux sources that the spec names, each once."""
    spec = bundle.spec
    instances = spec.instances or []
    named = [
        spec.source_ref,
        spec.promotion.from_ if spec.promotion else None,
        *(instance.module.source_ref for instance in instances),
        *(v for instance in instances for v in instance.values_from if v.kind in SOURCE_KINDS),
    ]
    refs = (
        Ref.to(SOURCE_API_VERSION, s.kind, s.namespace or bundle.namespace, s.name)
        for s in named
        if s
    )
    return list(dict.fromkeys(refs))


def find_entry(history: list[HistoryEntry], wanted: str) -> HistoryEntry | None:
    """The entry whose id is, or starts with, `wanted`."""
    matches = {entry.id: entry for entry in reversed(history) if entry.id.startswith(wanted)}
    if len(matches) > 1:
        raise UserError(f"{wanted!r} is the start of several ids: {', '.join(matches)}")
    return next(iter(matches.values()), None)


def last_good_before(history: list[HistoryEntry], entry: HistoryEntry) -> HistoryEntry | None:
    index = history.index(entry)
    older = history[index + 1 :]
    # The rollback that followed a failure has moved the good one to the front.
    if index and history[index - 1].rollback and entry.result is not Result.SUCCEEDED:
        return history[index - 1]
    good = next((e for e in older if e.result is Result.SUCCEEDED and e.id != entry.id), None)
    return good or (history[index - 1] if index and entry.rejected else None)


def suspect(target: TargetStatus) -> HistoryEntry | None:
    """The revision to look at after a failure: the newest, or the one it was rolled back from."""
    history = target.history or []
    rejected = target.hold.rejected if target.hold and target.hold.trigger == "Failure" else None
    return next((e for e in history if e.id == rejected), history[0] if history else None)


def describe_change(target: TargetStatus, entry: HistoryEntry) -> str:
    before = last_good_before(target.history or [], entry)
    revision = entry.revision
    if before and before.revision != entry.revision:
        revision = f"{before.revision} → {entry.revision}"
    text = f"{entry.id} ({revision}), {age(entry.started_at)} ago, {entry.result}"
    return short_digests(f"{text}: {entry.summary}" if entry.summary else text)


def place(cluster: str, instance: str, stage: str) -> str:
    where = f"instance {instance}, stage {stage}"
    return f"cluster {cluster}, {where}" if cluster else where


def last_changes(bundle: Bundle) -> Iterator[str]:
    """What the rollout changed on each cluster where it failed."""
    for cluster, target in targets(bundle).items():
        if (entry := suspect(target)) and entry.result is Result.FAILED:
            where = f" on {cluster}" if cluster else ""
            yield f"last change{where}: {describe_change(target, entry)}"


def parse_bundle(obj: Object) -> Bundle:
    try:
        return Bundle.model_validate(obj)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        remedy = "is this command older than the controller?"
        raise UserError(f"cannot read {Ref.of(obj)}: {where}: {first['msg']}; {remedy}") from None


def command(verb: str, bundle: Bundle) -> str:
    return f"`timoni-controller {verb} {bundle.name} -n {bundle.namespace}`"


def ready_message(bundle: Bundle) -> str:
    ready = bundle.status.condition(ConditionType.READY)
    return f"{ready.reason}: {ready.message}" if ready else "no controller has reported on it"
