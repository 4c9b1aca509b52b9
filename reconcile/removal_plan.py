"""The steps of a Plan that delete, in the reverse order of the rollout. Pure.

A `Delete` step only proposes. Whether each of its objects may go is decided when its turn comes.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from api.v1alpha1 import InstanceStatus, TargetStatus
from api.v1alpha1.names import HookEvent
from reconcile.errors import StateError
from reconcile.heirs import Heir
from reconcile.kinds import CRD, NAMESPACE, VOLUMES, is_custom
from reconcile.revision import InstanceRevision, Owner
from reconcile.state.history import StoredHistory
from reconcile.state.progress import InstanceKey, instances
from ssa.objects import Ref
from ssa.order import apply_order


@dataclass(frozen=True, slots=True)
class Delete:
    """Delete those of the objects that are in the inventory, and wait until they are gone."""

    refs: tuple[Ref, ...]


@dataclass(frozen=True, slots=True)
class HandOver:
    """Give objects, and the records of whole instances, to another Bundle."""

    heir: Owner
    refs: tuple[Ref, ...]
    keys: tuple[InstanceKey, ...]


@dataclass(frozen=True, slots=True)
class RunDeleteHooks:
    instance: InstanceRevision
    event: HookEvent


@dataclass(frozen=True, slots=True)
class NoteUninstalled:
    """Its objects are gone. Should it return before it is forgotten, its install hooks run."""

    key: InstanceKey


@dataclass(frozen=True, slots=True)
class DeleteRecord:
    """Delete Timoni's instance record."""

    key: InstanceKey


@dataclass(frozen=True, slots=True)
class ForgetInstance:
    """Drop the instance from status."""

    key: InstanceKey


@dataclass(frozen=True, slots=True)
class StopForLostHooks:
    """A backup may have to run first, and the revision that would say so is lost."""

    error: StateError


RemovalStep = (
    HandOver
    | Delete
    | RunDeleteHooks
    | NoteUninstalled
    | DeleteRecord
    | ForgetInstance
    | StopForLostHooks
)


def prune_steps(
    state: TargetStatus,
    stale: Sequence[Ref],
    removed: Collection[InstanceKey],
    history: StoredHistory,
) -> tuple[RemovalStep, ...]:
    """Delete what is stale, between the delete hooks of the instances that left."""
    if history.lost_hooks and removed:
        return (StopForLostHooks(history.lost_hooks),)
    keys = [key for key in removal_order(state) if key in removed]
    hooked = _with_hooks(state, keys, history)
    # Hooks run in their Namespaces, so these and the hooks' own objects go last.
    last = [*(r for r in stale if hooked and r.group_kind == NAMESPACE), *_hook_refs(hooked)]
    first = set(stale).difference(last)
    groups = stage_groups(keys, history)
    stages = [*_custom_first(state, hooked, groups), *(s for each in groups.values() for s in each)]
    steps = _before_deletion(state, hooked)
    steps += _deletes(*([ref for ref in refs if ref in first] for refs in (*stages, stale)))
    steps += _after_deletion(hooked)
    steps += _deletes(last)
    for key in keys:
        steps += [DeleteRecord(key), ForgetInstance(key)]
    return tuple(steps)


def uninstall_steps(
    state: TargetStatus, inventory: Sequence[Ref], history: StoredHistory
) -> tuple[RemovalStep, ...]:
    """Delete everything, instance by instance."""
    if history.lost_hooks:
        return (StopForLostHooks(history.lost_hooks),)
    keys = removal_order(state)
    hooked, stages = _with_hooks(state, keys, history), stage_groups(keys, history)
    later = {ref for groups in stages.values() for group in groups for ref in group}
    later.update(_hook_refs(hooked))
    # A pre-delete hook may be taking a backup, so all of them run before anything is deleted.
    steps = _before_deletion(state, hooked)
    steps += _deletes(but_namespaces([ref for ref in inventory if ref not in later]))
    steps += _deletes(*_custom_first(state, hooked, stages))
    for key in keys:
        steps += _deletes(*stages.get(key, ()))
        steps += _after_deletion([i for i in hooked if i.key == key])
        steps.append(DeleteRecord(key))
    steps += _deletes(list(dict.fromkeys([*inventory, *_hook_refs(hooked)])))
    return tuple(steps)


def handover_steps(
    heirs: Iterable[Heir],
    stale: Sequence[Ref],
    removed: Collection[InstanceKey],
    history: StoredHistory,
    uninstall: bool,
) -> list[HandOver]:
    """Each object goes to the first heir that renders it, or else that declares its instance."""
    of_instance = {key: refs_of(history.instance(key)) for key in removed}
    leaving = {ref for refs in of_instance.values() for ref in refs}
    # A volume changes Bundle only with its whole instance. On its own it takes `spec.adopt`.
    free = [r for r in stale if uninstall or r in leaving or r.group_kind not in VOLUMES]
    keys, steps = list(removed), []
    for heir in sorted(heirs, key=lambda heir: heir.refs is None):
        taken_keys = tuple(key for key in keys if key in heir.keys)
        wanted = heir.refs
        if wanted is None:
            # With the stored revision lost, any object may be that instance's.
            is_lost = any(history.instance(key) is None for key in taken_keys)
            wanted = frozenset(free if is_lost else (r for k in taken_keys for r in of_instance[k]))
        if (refs := tuple(ref for ref in free if ref in wanted)) or taken_keys:
            steps.append(HandOver(heir.owner, refs, taken_keys))
        free = [ref for ref in free if ref not in wanted]
        keys = [key for key in keys if key not in taken_keys]
    return steps


def moved_instances(
    handovers: Iterable[HandOver], removed: Iterable[InstanceKey], history: StoredHistory
) -> set[InstanceKey]:
    """The instances that live on in another Bundle, whole or in part."""
    steps = list(handovers)
    refs = {ref for step in steps for ref in step.refs if ref.group_kind not in (NAMESPACE, CRD)}
    moved = {key for step in steps for key in step.keys}
    return moved | {key for key in removed if not refs.isdisjoint(refs_of(history.instance(key)))}


def removal_order(state: TargetStatus) -> list[InstanceKey]:
    """Dependents before what they depend on, and otherwise the last installed first."""
    known = instances(state)
    leaving = {key: status for key, status in known.items() if not status.stages}
    current = {key: status for key, status in known.items() if status.stages}
    return _dependents_first(leaving) + _dependents_first(current)


def stage_groups(
    keys: Sequence[InstanceKey], history: StoredHistory
) -> dict[InstanceKey, list[list[Ref]]]:
    """The objects of those instances, last stage first.

    Namespaces are left out, since they go last of all. So is an instance that no stored revision
    has: its objects go in the order of the inventory.
    """
    found: dict[InstanceKey, list[list[Ref]]] = {}
    # An object that moved between instances goes with the one that had it last.
    placed: set[Ref] = set()
    for revision in history.revisions if keys else ():
        for instance in revision.instances:
            stages = (set(map(Ref.of, stage.objects)) - placed for stage in instance.stages)
            groups = [sorted(but_namespaces(refs), key=apply_order) for refs in stages]
            # An operator may be in a later stage than its custom resources, and must outlive them.
            custom = [[ref for ref in group if is_custom(ref)] for group in reversed(groups)]
            rest = [[ref for ref in group if not is_custom(ref)] for group in reversed(groups)]
            found.setdefault(instance.key, [*custom, *rest])
        placed.update(revision.refs())
    return {key: found[key] for key in keys if key in found}


def but_namespaces(refs: Collection[Ref]) -> list[Ref]:
    return [ref for ref in refs if ref.group_kind != NAMESPACE]


def refs_of(instance: InstanceRevision | None) -> list[Ref]:
    return [*map(Ref.of, instance.objects()), *_hook_refs([instance])] if instance else []


def _custom_first(
    state: TargetStatus,
    hooked: Sequence[InstanceRevision],
    groups: dict[InstanceKey, list[list[Ref]]],
) -> list[list[Ref]]:
    """An operator may be in a later instance than its custom resources, too.

    So those of all instances go first, unless hooks or dependsOn need each instance to stay whole
    until its turn.
    """
    if hooked or len(groups) < 2 or any(status.depends_on for status in state.instances or ()):
        return []
    return [list(filter(is_custom, group)) for each in groups.values() for group in each]


def _dependents_first(known: dict[InstanceKey, InstanceStatus]) -> list[InstanceKey]:
    by_name = {key[1]: key for key in known}
    graph = {
        key: [by_name[name] for name in status.depends_on or () if name in by_name]
        for key, status in known.items()
    }
    try:
        return list(TopologicalSorter(graph).static_order())[::-1]
    except CycleError:  # Instances that are left from different revisions can form a cycle.
        return list(known)[::-1]


def _with_hooks(
    state: TargetStatus, keys: Iterable[InstanceKey], history: StoredHistory
) -> list[InstanceRevision]:
    """Those instances that have hooks, and that this Bundle has installed in full."""
    known = instances(state)
    ending = (key for key in keys if known[key].applied and key not in history.moved)
    found = map(history.instance, ending if history.runs_hooks else ())
    return [instance for instance in found if instance and instance.hooks]


def _hook_refs(hooked: Iterable[InstanceRevision]) -> list[Ref]:
    return [Ref.of(hook.object) for instance in hooked for hook in instance.hooks]


def _hooks(hooked: Iterable[InstanceRevision], event: HookEvent) -> list[RemovalStep]:
    return [RunDeleteHooks(instance, event) for instance in hooked if instance.hook_objects(event)]


def _before_deletion(state: TargetStatus, hooked: Sequence[InstanceRevision]) -> list[RemovalStep]:
    """A backup of objects that are gone would fail, or replace the good one."""
    known = instances(state)
    return _hooks([i for i in hooked if not known[i.key].uninstalled], HookEvent.PRE_DELETE)


def _after_deletion(hooked: Sequence[InstanceRevision]) -> list[RemovalStep]:
    noted = [NoteUninstalled(instance.key) for instance in hooked]
    return [*noted, *_hooks(hooked, HookEvent.POST_DELETE)]


def _deletes(*groups: Sequence[Ref]) -> list[RemovalStep]:
    return [Delete(tuple(group)) for group in groups if group]
