"""Which objects drift repair guards, and in which version, going by status alone."""

from dataclasses import dataclass

from api.v1alpha1 import Phase, Result, TargetStatus
from reconcile.ledger import head, instances
from reconcile.ownership import is_waited_for
from reconcile.plan import expires
from reconcile.revision import InstanceRevision, Revision
from ssa.objects import Object, Ref

_WRITTEN = (Phase.APPLIED, Phase.READY, Phase.UNHEALTHY)


@dataclass(frozen=True, slots=True)
class Guarded:
    object: Object
    instance: InstanceRevision
    # Whether it is expected to be ready by now, so that its not being ready is news.
    judged: bool


def digests(state: TargetStatus) -> tuple[str | None, str | None]:
    """The stored revisions that hold the baseline: the newest, and the one that it replaces.

    Stages that a rollout has not reached are still as the applied revision left them, unless
    another attempt came in between.
    """
    history = state.history or []
    phases = set(_phases(state))
    intact = len(history) > 1 and history[1].result is Result.SUCCEEDED
    unwritten = intact and phases.intersection((Phase.PENDING, Phase.FAILED))
    return history[0].digest if phases else None, history[1].digest if unwritten else None


def signature(state: TargetStatus) -> object:
    """Equal for states with the same baseline."""
    return digests(state), _phases(state), _is_complete(state)


def guarded(
    state: TargetStatus, newest: Revision, before: Revision | None, wait: bool
) -> dict[Ref, Guarded]:
    """A stage that is being written is nobody's baseline, and a Job with a TTL is meant to go.

    What a refused stage would change, and what a rollout would prune, is left alone as well:
    deleting it may be how somebody clears the way.
    """
    old = {
        Ref.of(obj): Guarded(obj, instance, judged=False)
        for instance in (before.instances if before else ())
        for obj in instance.objects()
    }
    found = {}
    statuses, complete = instances(state), _is_complete(state)
    for instance in newest.instances:
        phases = {stage.name: stage.phase for stage in statuses[instance.key].stages}
        last = next((stage for stage in reversed(instance.stages) if stage.objects), None)
        for stage in instance.stages:
            phase = phases[stage.name]
            judged = (complete or phase is Phase.READY) and (wait or stage is not last)
            for obj in stage.objects:
                previous = old.get(ref := Ref.of(obj))
                if phase in _WRITTEN:
                    found[ref] = Guarded(obj, instance, judged and is_waited_for(obj))
                elif previous and (
                    phase is Phase.PENDING or (phase is Phase.FAILED and previous.object == obj)
                ):
                    found[ref] = previous
    return {ref: item for ref, item in found.items() if not expires(item.object)}


def _phases(state: TargetStatus) -> tuple[Phase, ...]:
    return tuple(stage.phase for status in state.instances or () for stage in status.stages)


def _is_complete(state: TargetStatus) -> bool:
    newest = head(state)
    return newest is not None and newest.result is Result.SUCCEEDED
