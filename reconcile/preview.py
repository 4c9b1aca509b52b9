"""What a Plan would do to a cluster, found by dry runs. Nothing is written."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from api.v1alpha1 import Bundle, TargetStatus
from reconcile import ownership
from reconcile.concurrency import each
from reconcile.errors import about
from reconcile.plan import Plan
from reconcile.revision import Owner, digest_of
from reconcile.steps import jobs
from reconcile.steps.record import is_inheritable
from reconcile.steps.remove import Fate, fate
from ssa.apply import Action, examine
from ssa.client import Client
from ssa.errors import ApiError
from ssa.objects import Object, Ref, labels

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


@dataclass(frozen=True, slots=True)
class Preview:
    # Depends on what is there, what will be there, and what is destroyed on the way.
    id: str
    entries: tuple[Entry, ...]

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


def summarize(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.action for entry in entries)
    parts = [f"{counts[v]} to {v}" for v in ("create", "change", *DESTRUCTIVE) if counts[v]]
    if hooks := counts["hook"]:
        parts.append(f"{hooks} hook object{'s' if hooks > 1 else ''} to run")
    return ", ".join(parts) or "no object changes"


async def preview(client: Client, bundle: Bundle, plan: Plan, previous: TargetStatus) -> Preview:
    """`client` has the Bundle's identity. Raises ReconcileError if the cluster does not answer."""
    objects = [obj for obj in plan.revision.objects() if not jobs.has_run(previous, obj)]
    staying = set(plan.revision.refs())
    staying |= {Ref("", "", i.namespace, "") for i in plan.revision.instances}
    writes = await each(objects, lambda obj: _write(client, bundle, obj))
    deletions = await each(plan.stale, lambda ref: _deletion(client, bundle, plan, staying, ref))
    hook_objects = {Ref.of(hook.object): hook.object for hook in plan.revision.hooks()}
    hooks = [
        Entry(ref, "hook", after=hook_objects[ref], validated=False, note=event)
        for event, ref in plan.hooks
    ]
    entries = [entry for entry in (*writes, *deletions) if entry] + hooks
    return Preview.of(previous.last_applied_id, plan.revision.id, entries)


async def _write(client: Client, bundle: Bundle, obj: Object) -> Entry | None:
    ref, options = Ref.of(obj), ownership.apply_options(bundle.spec, obj)
    owner = Owner(bundle.namespace, bundle.name)
    with about(ref):
        live = await client.get(ref)
        note = ""
        contested = live is not None and not (bundle.spec.adopt or options.create_only)
        if (
            live
            and contested
            and (other := await ownership.other_owner([client], owner, live, obj))
        ):
            note = ownership.conflict(ref, other)
        try:
            change = await examine(client, obj, live, options)
        except ApiError as exc:
            if exc.transient:
                raise
            early = live is None and exc.status == 404
            note = "its namespace or kind does not exist yet" if early else exc.message
            return Entry(ref, "change" if live else "create", live, obj, validated=False, note=note)
    if change.action not in _VERBS:
        return None
    return Entry(ref, _VERBS[change.action], live, change.merged, change.fields, note=note)


async def _deletion(
    client: Client, bundle: Bundle, plan: Plan, staying: Collection[Ref], ref: Ref
) -> Entry | None:
    owner = Owner(bundle.namespace, bundle.name)
    with about(ref):
        live = await client.get(ref)
    if live is None:
        return None
    seen = live
    inherited = any(is_inheritable(live, instance.key) for instance in plan.revision.instances)
    if inherited and ref.kind != "Namespace" and ref in plan.inherited:
        seen = live | {"metadata": live["metadata"] | {"labels": labels(live) | owner.labels}}
    decision = fate(seen, owner, staying, guard_claims=True)
    if decision is Fate.RELEASE:
        return None
    note = "holds data: deleted only once approved or annotated" if decision is Fate.HOLD else ""
    return Entry(ref, "delete", before=live, note=note)
