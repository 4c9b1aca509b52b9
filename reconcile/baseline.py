"""Which objects drift repair guards, and in which version, going by status alone."""

from dataclasses import dataclass

from api.v1alpha1 import Phase, Result, TargetStatus
from reconcile.ledger import instances
from reconcile.ownership import is_waited_for
from reconcile.plan import expires
from reconcile.revision import InstanceRevision, Revision
from ssa.objects import Object, Ref

_WRITTEN = (Phase.APPLIED, Phase.READY, Phase.UNHEALTHY)


@dataclass(frozen=True, slots=True)
class Guarded:
    object: Object
    instance: InstanceRevision
    # Whether it was ready once, so that its not being ready is news.
    judged: bool


def digests(state: TargetStatus) -> tuple[str | None, str | None]:
    """The stored revisions that hold the baseline: the newest, and the one that it replaces.

    Stages that a rollout has not reached are still as the applied revision left them, unless
    another attempt came in between.
    """
    history = state.history or []
    phases = {stage.phase for status in state.instances or () for stage in status.stages}
    newest = history[0].digest if phases.intersection(_WRITTEN) or Phase.PENDING in phases else None
    intact = len(history) > 1 and history[1].result is Result.SUCCEEDED
    return newest, history[1].digest if intact and Phase.PENDING in phases else None


def signature(state: TargetStatus) -> object:
    """Equal for states with the same baseline."""
    phases = tuple(stage.phase for status in state.instances or () for stage in status.stages)
    return digests(state), phases


def guarded(state: TargetStatus, newest: Revision, before: Revision | None) -> dict[Ref, Guarded]:
    """A stage that is being written is nobody's baseline, and a Job with a TTL is meant to go."""
    old = {
        Ref.of(obj): Guarded(obj, instance, judged=False)
        for instance in (before.instances if before else ())
        for obj in instance.objects()
    }
    found = {}
    statuses = instances(state)
    for instance in newest.instances:
        phases = {stage.name: stage.phase for stage in statuses[instance.key].stages}
        for stage in instance.stages:
            phase = phases[stage.name]
            for obj in stage.objects:
                ref = Ref.of(obj)
                if phase in _WRITTEN:
                    found[ref] = Guarded(obj, instance, phase is Phase.READY and is_waited_for(obj))
                elif phase is Phase.PENDING and ref in old:
                    found[ref] = old[ref]
    return {ref: item for ref, item in found.items() if not expires(item.object)}
