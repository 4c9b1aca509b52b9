"""What a Plan would do to a cluster, found by dry runs. Nothing is written."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from api.v1alpha1 import Bundle, TargetStatus, names
from api.v1alpha1.names import HookEvent
from reconcile.cluster import ownership
from reconcile.cluster.deletion_gate import DeletionGate
from reconcile.cluster.deletion_rules import Fate, Purpose, Ruling
from reconcile.concurrency import each
from reconcile.errors import error_context
from reconcile.plan import Plan, has_started, removal_waves
from reconcile.removal_plan import HandOver, RunDeleteHooks
from reconcile.revision import NOTHING, InstanceRevision, Owner, Revision, digest_of
from reconcile.steps import expiring_jobs
from reconcile.steps.hook_runs import is_scaffolding, split_hook_objects
from reconcile.steps.replacing import judge_recreation, refusal
from reconcile.steps.timoni_record import is_inheritable
from reconcile.text.messages import join_first
from ssa.apply import Action, ApplyOptions, examine
from ssa.client import Client
from ssa.diff import differences
from ssa.errors import ApiError, UnknownKindError
from ssa.managed_fields.intent import Intent
from ssa.objects import Object, Ref, annotations, labels
from ssa.pointer import spell

Verb = Literal["create", "change", "recreate", "delete", "hook"]

_VERBS: dict[Action, Verb] = {
    Action.CREATED: "create",
    Action.CONFIGURED: "change",
    Action.RECREATED: "recreate",
}
DESTRUCTIVE: tuple[Verb, ...] = ("delete", "recreate")


@dataclass(frozen=True, slots=True)
class Entry:
    ref: Ref
    action: Verb
    before: Object | None = None
    after: Object | None = None
    fields: tuple[str, ...] = ()
    # False if the server could not check the object, or refused it; `note` then says why.
    validated: bool = True
    # Not masked: it may quote the server.
    note: str = ""
    # Whether the apply would fail on this object, for the reason in `note`.
    refused: bool = False
    # What approving this entry allows the executor to destroy.
    tokens: frozenset[str] = frozenset()
    # Whether it tells of something that the first release's plans left out.
    discloses_more: bool = False
    # Whether volumes are deleted: the object itself, or some that go along with it.
    loses_data: bool = False


@dataclass(frozen=True, slots=True)
class Preview:
    # Depends on what is there, what will be there, and what is destroyed on the way.
    id: str
    entries: tuple[Entry, ...]
    # What would be applied. Its secrets may be anywhere in the entries.
    revision: Revision = field(default=NOTHING, compare=False, repr=False)

    @classmethod
    def of(cls, base: str | None, content: str | None, entries: Sequence[Entry]) -> "Preview":
        destroyed = sorted((e.action, e.ref.id) for e in entries if e.action in DESTRUCTIVE)
        return cls(digest_of([base, content, destroyed]), tuple(entries))

    @property
    def destructive(self) -> bool:
        return any(entry.action in DESTRUCTIVE for entry in self.entries)

    @property
    def summary(self) -> str:
        return summarize(self.entries)

    @property
    def tokens(self) -> list[str]:
        return sorted(token for entry in self.entries for token in entry.tokens)


def summarize(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.action for entry in entries)
    parts = [f"{counts[v]} to {v}" for v in ("create", "change", *DESTRUCTIVE) if counts[v]]
    if hooks := counts["hook"]:
        parts.append(f"{hooks} hook object{'s' if hooks > 1 else ''} to run")
    return ", ".join(parts) or "no object changes"


async def preview(
    client: Client,
    bundle: Bundle,
    plan: Plan,
    previous: TargetStatus,
    home: Client | None = None,
    applied: Revision = NOTHING,
    with_drift: bool = True,
) -> Preview:
    """Raises ReconcileError if the cluster does not answer.

    `client` has the Bundle's identity. For a remote cluster, `home` has it in the Bundle's own.
    Given the `applied` revision, changes that `drift.ignore` holds back are shown too.
    `with_drift` also compares the objects that the plan does not write, as `diff` does.
    """
    look = _Look((home or client, client), bundle, plan, {Ref.of(o): o for o in applied.objects()})
    wanted = plan.revision.objects() if with_drift and not plan.writes else plan.writes
    objects = [obj for obj in wanted if not expiring_jobs.has_run(previous, obj)]
    entries = [entry for entry in await each(objects, look.write) if entry]
    if plan.writes and not plan.new_content:
        # The content does not tell such plans apart, so the objects that they write must.
        entries = [replace(e, tokens=e.tokens | {digest_of(e.ref.id, 10)}) for e in entries]
    entries += await look.deletions()
    entries += await look.hook_casualties(has_started(previous, plan))
    entries += hook_runs(plan) + _handovers(plan) + _delete_hooks(plan)
    if plan.is_uninstall:
        everything = [Entry(ref, "delete") for ref in plan.stale]
        return Preview(Preview.of(previous.last_applied_id, None, everything).id, tuple(entries))
    found = Preview.of(previous.last_applied_id, plan.revision.id, entries)
    return replace(found, revision=plan.revision)


def hook_runs(plan: Plan) -> list[Entry]:
    objects = {Ref.of(hook.object): hook.object for hook in plan.revision.hooks()}
    return [
        Entry(ref, "hook", after=objects[ref], validated=False, note=event)
        for event, ref in plan.hooks
    ]


def delete_hook_runs(instances: Iterable[InstanceRevision]) -> list[Entry]:
    """The hooks that run when these instances are removed."""
    return [
        Entry(Ref.of(obj), "hook", after=obj, validated=False, note=event, discloses_more=True)
        for instance in instances
        for event in (HookEvent.PRE_DELETE, HookEvent.POST_DELETE)
        for obj in instance.hook_objects(event)
    ]


def deletion_entry(obj: Object, ruling: Ruling) -> Entry | None:
    """None if the object is left alone."""
    if ruling.fate not in (Fate.DELETE, Fate.HOLD):
        return None
    note = ruling.why.removeprefix("it ")
    if ruling.fate is Fate.HOLD:
        note += ": deleted only once approved or annotated"
    elif ruling.loses_data:
        note = f"DATA IS LOST: {ruling.why}"
    return _ruled(Entry(ruling.ref, "delete", before=obj, note=note), ruling)


def _ruled(entry: Entry, ruling: Ruling) -> Entry:
    tokens, more = ruling.tokens(entry.action), entry.discloses_more or bool(ruling.along)
    return replace(entry, tokens=tokens, discloses_more=more, loses_data=ruling.loses_data)


def _delete_hooks(plan: Plan) -> list[Entry]:
    hooked = {s.instance.key: s.instance for s in plan.removal if isinstance(s, RunDeleteHooks)}
    return delete_hook_runs(hooked.values())


def _handovers(plan: Plan) -> list[Entry]:
    return [
        Entry(ref, "change", validated=False, note=f"handed over to Bundle {step.heir}")
        for step in plan.removal
        if isinstance(step, HandOver)
        for ref in step.refs
    ]


@dataclass(frozen=True, slots=True)
class _Look:
    clients: tuple[Client, Client]
    bundle: Bundle
    plan: Plan
    applied: dict[Ref, Object]

    @property
    def owner(self) -> Owner:
        return Owner(self.bundle.namespace, self.bundle.name)

    async def write(self, obj: Object) -> Entry | None:
        with error_context(Ref.of(obj)):
            live = await self.clients[1].get(Ref.of(obj))
            entry = await self._write(obj, live)
        if live is None:
            return entry
        if entry and ownership.is_left_alone(live):
            note = f"held back while it is annotated {names.RECONCILE}=disabled"
            return Entry(entry.ref, "change", live, entry.after, entry.fields, note=note)
        if not (ignored := self._ignored_changes(obj)):
            return entry
        entry = entry or Entry(Ref.of(obj), "change", live, live)
        shown = entry.note or join_first(entry.fields, 5, ", ")
        held = f"rendered anew but held back by drift.ignore: {join_first(ignored, 5, ', ')}"
        return replace(entry, note="; ".join(filter(None, [shown, held])), discloses_more=True)

    async def deletions(self) -> list[Entry]:
        plan = self.plan
        purpose = Purpose.UNINSTALL if plan.is_uninstall else Purpose.PRUNE
        gate = self._gate(purpose, plan.stale, plan.staying)
        found: dict[Ref, Entry | None] = {}
        # In the executor's order: what is kept keeps its Namespace and its CRD too.
        for wave in removal_waves(plan.stale):
            found |= zip(wave, await each(wave, lambda r: self._deletion(gate, r)), strict=True)
        return [entry for ref in plan.stale if (entry := found[ref])]

    async def hook_casualties(self, started: bool) -> list[Entry]:
        """Objects that are there now, and that a hook would delete as its own, or recreate."""
        found: dict[Ref, Entry | None] = {}
        for objects in self.plan.hook_groups:
            runners, helpers = split_hook_objects(objects)
            for obj in (*runners, *helpers) if runners else ():
                if (ref := Ref.of(obj)) not in found:
                    with error_context(ref):
                        found[ref] = await self._hook_casualty(obj, obj in runners, started)
        helpers = [
            obj for objects in self.plan.hook_groups for obj in split_hook_objects(objects)[1]
        ]
        writes = await each(list({Ref.of(obj): obj for obj in helpers}.values()), self.write)
        recreated = [entry for entry in writes if entry and entry.action == "recreate"]
        return [replace(e, discloses_more=True) for e in (*found.values(), *recreated) if e]

    async def _hook_casualty(self, obj: Object, runs: bool, started: bool) -> Entry | None:
        live = await self.clients[1].get(Ref.of(obj))
        # A rollout that has started has been through here, and has applied its helpers since.
        if live is None or is_scaffolding(live) or (started and names.HOOK in annotations(live)):
            return None
        if runs:
            entry = Entry(Ref.of(obj), "recreate", live, obj, note="replaced by a hook")
            return await self._recreation(entry, obj)
        if Ref.of(obj).group_kind in ownership.HOLDS_DATA:
            return None
        staying = set(map(Ref.of, self.plan.revision.objects())) - {Ref.of(obj)}
        gate = self._gate(Purpose.PRUNE, [Ref.of(obj)], staying, {Ref.of(obj): obj})
        # It is applied before it is deleted, and then has the annotations that are rendered.
        marks = {"labels": labels(obj), "annotations": annotations(obj)}
        applied = (
            live if ownership.is_left_alone(live) else live | {"metadata": live["metadata"] | marks}
        )
        ruling = await gate.judge(applied)
        if ruling.fate not in (Fate.DELETE, Fate.HOLD):
            return None
        note = "it becomes a hook's helper, and is deleted after the hook"
        return _ruled(Entry(ruling.ref, "delete", live, note=note), ruling)

    async def _write(self, obj: Object, live: Object | None) -> Entry | None:
        ref, options = Ref.of(obj), ownership.apply_options(self.bundle.spec, obj)
        other = await ownership.rival(self.clients, self.owner, live, obj) if live else None
        try:
            change = await examine(self.clients[1], obj, live, options)
        except ApiError as exc:
            if exc.transient:
                raise
            return _unchecked(obj, live, options, exc)
        if live and ownership.takes_labels_only(self.bundle.spec, self.owner, live, obj):
            return Entry(
                ref, "change", live, self._as_ours(live), note="adopted; only labels change"
            )
        if change.action not in _VERBS:
            return None
        # The server's defaults would bury what a new object asks for.
        entry = Entry(
            ref, _VERBS[change.action], live, change.merged if live else obj, change.fields
        )
        if change.warnings:
            entry = replace(entry, note=f"warning: {'; '.join(change.warnings)}")
        if other and not self.bundle.spec.adopt:
            return replace(entry, note=ownership.conflict(ref, other), refused=True)
        if other:
            entry = replace(entry, note=f"adopted from {other}")
        return await self._recreation(entry, obj) if entry.action == "recreate" else entry

    async def _recreation(self, entry: Entry, desired: Object) -> Entry:
        assert entry.before is not None
        staying = list(map(Ref.of, self.plan.revision.objects()))
        ruling = await judge_recreation(self.clients, self.owner, entry.before, desired, staying)
        if ruling.fate not in (Fate.DELETE, Fate.HOLD):
            return replace(entry, action="change", note=refusal(ruling), refused=True)
        note = ruling.why.removeprefix("it ") or entry.note
        if ruling.detaches_claims:
            note = "; ".join(filter(None, [note, "its PersistentVolumeClaims are kept"]))
        return _ruled(replace(entry, note=note), ruling)

    async def _deletion(self, gate: DeletionGate, ref: Ref) -> Entry | None:
        with error_context(ref):
            if (live := await self.clients[1].get(ref)) is None:
                return None
            keys = (instance.key for instance in self.plan.revision.instances)
            inherited = ref in self.plan.inherited and any(is_inheritable(live, k) for k in keys)
            if inherited and ref.kind != "Namespace":
                live = self._as_ours(live)
            return deletion_entry(live, await gate.judge(live))

    def _gate(
        self,
        purpose: Purpose,
        doomed: Collection[Ref],
        staying: Collection[Ref],
        rendered: dict[Ref, Object] | None = None,
    ) -> DeletionGate:
        rendered = rendered or self.plan.last_rendered
        return DeletionGate(
            self.clients, self.owner, purpose, doomed=doomed, staying=staying, rendered=rendered
        )

    def _as_ours(self, live: Object) -> Object:
        """The object as it will be once an earlier step has put our owner labels on it."""
        return live | {"metadata": live["metadata"] | {"labels": labels(live) | self.owner.labels}}

    def _ignored_changes(self, obj: Object) -> list[str]:
        paths = tuple(filter(None, ownership.ignored_paths(self.bundle.spec, obj)))
        if not paths or (before := self.applied.get(Ref.of(obj))) is None:
            return []
        changed = [spell(pointer) for pointer, _, _ in differences(before, obj)]
        return [one for one in changed if any(_overlap(one, path) for path in paths)]


def _overlap(pointer: str, other: str) -> bool:
    return f"{pointer}/".startswith(f"{other}/") or f"{other}/".startswith(f"{pointer}/")


def _unchecked(obj: Object, live: Object | None, options: ApplyOptions, error: ApiError) -> Entry:
    ref = Ref.of(obj)
    reason = error.message.removeprefix(f"{ref}: ")
    if live is not None:
        after = Intent(obj, live, options).approximation()
        return Entry(ref, "change", live, after, validated=False, note=reason, refused=True)
    # What is missing now may be created by an earlier step of the same plan.
    early = error.status == 404
    note = "its kind does not exist yet" if isinstance(error, UnknownKindError) else reason
    # On a new cluster that would be said of every object, though the apply creates the namespace.
    if early and f'namespaces "{ref.namespace}" not found' in reason:
        note = ""
    return Entry(ref, "create", None, obj, validated=False, note=note, refused=not early)
