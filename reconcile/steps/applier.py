"""Writes objects, wave by wave. No object of a wave is written until all pass a dry run.

The exception is an object that makes room for a refused one, as a raised ResourceQuota does.

An object is read first, to see whose it is. For one that is probably new the dry run comes first
instead, since it also tells whether the object exists.
"""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from api.v1alpha1 import names
from api.v1alpha1.names import Reason
from reconcile.cluster import ownership
from reconcile.cluster.context import ClusterContext
from reconcile.cluster.deletion_rules import Consent, Ruling
from reconcile.concurrency import each
from reconcile.errors import RetryableError, RevisionError, Superseded, error_context
from reconcile.kinds import is_custom
from reconcile.render.namespaces import is_misplaced, served_scopes
from reconcile.revision import digest_of
from reconcile.state.progress import Progress
from reconcile.steps import contention, waiting
from reconcile.steps.replacing import replace, require_recreatable
from reconcile.text.messages import join_first
from ssa.apply import Action, ApplyOptions, Change, commit, examine
from ssa.errors import ApiError
from ssa.objects import Object, Ref, marked
from ssa.order import is_identity, side_by_side, waves

# Admission learns of a new quota, limit or policy a moment after it is written.
_ADMISSION_LAGS = (0.1, 0.4, 1.5, 3.0)


@dataclass(frozen=True, slots=True)
class Desired:
    """An object to apply, with the digest under which it is remembered."""

    ref: Ref
    object: Object
    options: ApplyOptions
    digest: str

    @classmethod
    def of(cls, cluster: ClusterContext, obj: Object) -> "Desired":
        options = ownership.apply_options(cluster.bundle.spec, obj)
        return cls(Ref.of(obj), obj, options, digest_of([obj, options.ignore]))


@dataclass(frozen=True, slots=True)
class Applier:
    cluster: ClusterContext
    progress: Progress
    module_checks: str
    consent: Consent
    # Told of each object that was written or deleted.
    changed: Callable[[Ref, str], None]
    # Custom kinds whose CRD, and with it their scope, may have come since the render.
    late_kinds: Collection[tuple[str, str]] = ()
    # Whether the objects are being rolled back.
    restores: bool = False
    # Told of each warning that the server gave for an object that was written, masked.
    warned: Callable[[str], None] = lambda _: None
    # The revision's objects, which no recreation may take along.
    staying: frozenset[Ref] = frozenset()

    async def apply(self, objects: Sequence[Object]) -> None:
        cluster = self.cluster
        wanted = [Desired.of(cluster, obj) for obj in objects]
        todo = {d.ref: d for d in wanted if not cluster.unchanged(d.ref, d.digest)}
        async with cluster.permit():
            created = await self._check_new(todo)
            lives = await claim(cluster, [d for d in todo.values() if d.ref not in created])
            lives |= dict.fromkeys(created)
            self.progress.track(d.ref for d in wanted)
            if todo:
                await commit_before_write(cluster, self.progress)
        alone = {ref for ref, live in lives.items() if live and ownership.is_left_alone(live)}
        self.progress.skip(alone)
        in_waves = _waves(d for d in todo.values() if d.ref not in alone)
        if len(in_waves) > 1 and created.keys() == todo.keys():
            in_waves = [[ref for wave in in_waves for ref in wave]]
        for refs in in_waves:
            await self._require_right_scopes(refs)
            await self._wave([todo[ref] for ref in refs], lives, created)
            # The CRD may have come during the wave, and the server ignores a stray namespace.
            await self._require_right_scopes(refs)
            definitions = [ref for ref in refs if ref.kind == "CustomResourceDefinition"]
            await waiting.ready(cluster, definitions, self.module_checks)
        if self.progress.state.skipped:
            self.progress.caught_up(d.ref for d in wanted if d.ref not in alone)

    async def _check_new(self, todo: dict[Ref, Desired]) -> dict[Ref, Change]:
        """Dry runs of objects that turn out not to exist, which hold until their wave is due."""

        async def check(ref: Ref) -> Change | None:
            with error_context(ref):
                try:
                    desired = todo[ref]
                    return await examine(self.cluster.client, desired.object, None, desired.options)
                except ApiError as exc:
                    if not exc.status:
                        raise
                    return None  # It exists or was refused. Its wave deals with either.

        def is_new(ref: Ref) -> bool:
            # An aggregated API might carry a dry run out, and this one precedes the inventory.
            return not (self.progress.tracks(ref) or is_custom(ref))

        in_waves = _waves(todo.values())
        candidates = list(filter(is_new, _unaffected(in_waves, is_new)))
        passed = {change.ref: change for change in await each(candidates, check) if change}
        return {r: passed[r] for r in _unaffected(in_waves, passed.__contains__) if r in passed}

    async def _require_right_scopes(self, refs: Sequence[Ref]) -> None:
        """Raises Superseded for a wrong namespace. The next pass corrects the revision."""
        kinds = {ref.group_kind for ref in refs}.intersection(self.late_kinds)
        scopes = await served_scopes(self.cluster.client, kinds)
        if any(is_misplaced(ref, scopes) for ref in refs):
            raise Superseded

    async def _wave(
        self, wave: list[Desired], lives: dict[Ref, Object | None], created: dict[Ref, Change]
    ) -> None:
        """If some objects need room that others make, those others are written first."""
        pauses: list[float] = []
        may_wait = True
        while left := await self._round(wave, lives, created, may_wait):
            if len(left) < len(wave):
                pauses = list(_ADMISSION_LAGS)
            elif pauses:
                await asyncio.sleep(pauses.pop(0))
            else:
                may_wait = False
            wave = left
            # What was written to make room may have changed what the server says of the others.
            created.clear()

    async def _round(
        self,
        wave: list[Desired],
        lives: dict[Ref, Object | None],
        created: dict[Ref, Change],
        may_wait: bool,
    ) -> list[Desired]:
        """Write what can be written now, and return the rest."""
        cluster = self.cluster

        async def check(desired: Desired) -> _Checked | _Blocked | None:
            if change := created.get(desired.ref):
                return _Checked(desired, change, None)
            return await self._check(desired, lives[desired.ref], may_wait)

        async with cluster.permit():
            checked, left = _due(await each(wave, check))
            changes = [(item.desired, item.change) for item in checked]
            doomed = [(i.change.live, i.ruling) for i in checked if i.change.live and i.ruling]
            if not doomed:
                await self._write(changes)
                return left
        for live, ruling in doomed:
            await replace(cluster, live, ruling)
        async with cluster.permit():
            await self._write(changes)
        return left

    async def _check(
        self, desired: Desired, live: Object | None, may_wait: bool
    ) -> "_Checked | _Blocked | None":
        """Dry-run the object. None if it is being rolled back, and Kubernetes will not undo it."""
        cluster, ruling = self.cluster, None
        options = _for_rollback(desired, live) if self.restores and live else desired.options
        try:
            with error_context(desired.ref):
                try:
                    change = await examine(cluster.client, desired.object, live, options)
                except ApiError as refusal:
                    if may_wait and contention.is_contention(refusal):
                        return _Blocked(desired, refusal)
                    raise
            if change.live and change.action is Action.RECREATED:
                ruling = await require_recreatable(
                    cluster, change.live, desired.object, self.consent, self.staying
                )
        except RevisionError as exc:
            if not (self.restores and live):
                raise
            cause = exc.message.removeprefix(f"{desired.ref}: ")
            self.progress.could_not_undo(desired.ref, cluster.mask(cause))
            return None
        return _Checked(desired, change, ruling)

    async def _write(self, changes: list[tuple[Desired, Change]]) -> None:
        cluster = self.cluster
        by_ref = {desired.ref: (desired, change) for desired, change in changes}

        async def write(ref: Ref) -> None:
            desired, change = by_ref[ref]
            is_write = change.action not in (Action.UNCHANGED, Action.SKIPPED)
            if is_write:
                # The write may land though its answer is lost, or the pass ends at that moment.
                cluster.observed.objects.pop(ref, None)
            with error_context(desired.ref):
                live = await write_change(cluster, change, desired.options)
                if ownership.takes_labels_only(
                    cluster.bundle.spec, cluster.owner, live, desired.object
                ):
                    live = await _relabel(cluster, live, desired.object)
                    self.changed(desired.ref, Action.CONFIGURED)
                if is_write:
                    self.changed(desired.ref, change.action)
                    for warning in change.warnings:
                        self.warned(f"{desired.ref}: {cluster.mask(warning)}")
                await cluster.remember(desired.ref, desired.digest, live, self.module_checks)

        cluster.observer.follow(by_ref)
        for group in side_by_side(list(by_ref)):
            await each(group, write)


@dataclass(frozen=True, slots=True)
class _Checked:
    desired: Desired
    change: Change
    # The deletion gate's, if the object is to be recreated.
    ruling: Ruling | None


@dataclass(frozen=True, slots=True)
class _Blocked:
    """Refused for something that another object holds or forbids."""

    desired: Desired
    refusal: ApiError


def _waves(wanted: Iterable[Desired]) -> list[list[Ref]]:
    return [list(map(Ref.of, wave)) for wave in waves(desired.object for desired in wanted)]


def _unaffected(in_waves: list[list[Ref]], is_new: Callable[[Ref], bool]) -> Iterator[Ref]:
    """The objects whose dry run, once passed, is not called in question by an earlier wave."""
    for wave in in_waves:
        yield from wave
        if not all(is_identity(ref) and is_new(ref) for ref in wave):
            return


def _due(results: Sequence[_Checked | _Blocked | None]) -> tuple[list[_Checked], list[Desired]]:
    """What to write now, and what to check again after that."""
    passed = [result for result in results if isinstance(result, _Checked)]
    blocked = [result for result in results if isinstance(result, _Blocked)]
    if not blocked:
        return passed, []
    helpful = {
        item.desired.ref: item
        for item in passed
        if item.change.fields
        and any(contention.may_lift(b.refusal, b.desired.ref, item.desired.ref) for b in blocked)
    }
    left = [result.desired for result in results if result and result.desired.ref not in helpful]
    return list(helpful.values()), left


def _for_rollback(desired: Desired, live: Object) -> ApplyOptions:
    """What an upgrade recreated by its annotation is recreated on the way back, but no volume."""
    forced = desired.options.force or marked(live, names.ACTION_FORCE, "enabled")
    holds_data = desired.ref.group_kind in ownership.HOLDS_DATA
    return dataclasses.replace(desired.options, force=forced and not holds_data)


async def claim(cluster: ClusterContext, wanted: Sequence[Desired]) -> dict[Ref, Object | None]:
    """Read the objects. Raises, before anything is written, if one is somebody else's."""
    conflicts: dict[Ref, str] = {}

    async def read(desired: Desired) -> tuple[Ref, Object | None]:
        with error_context(desired.ref):
            live = await cluster.client.get(desired.ref)
            if live is None or cluster.bundle.spec.adopt:
                return desired.ref, live
            if other := await ownership.rival(cluster.clients, cluster.owner, live, desired.object):
                conflicts[desired.ref] = ownership.conflict(desired.ref, other)
            return desired.ref, live

    lives = dict(await each(wanted, read))
    if conflicts:
        message = join_first(sorted(conflicts.values()))
        raise RetryableError(Reason.OWNERSHIP_CONFLICT, message, list(conflicts))
    return lives


async def commit_before_write(cluster: ClusterContext, progress: Progress) -> None:
    """Write status, and end a drift repair that goes by the status from before."""
    await progress.commit()
    async with cluster.observed.repair.interrupted():
        pass


async def write_change(cluster: ClusterContext, change: Change, options: ApplyOptions) -> Object:
    """What saves an object from deletion outlasts a takeover and a recreation."""
    await keep_protection(cluster, change)
    live = await commit(cluster.client, change, options)
    if change.live is not None and change.action is Action.RECREATED:
        await protect(cluster, live, ownership.keep_set_by_others(change.live))
    return live


async def _relabel(cluster: ClusterContext, live: Object, desired: Object) -> Object:
    await protect(cluster, live, ownership.protection(live, cluster.owner))
    labels = ownership.labels_on_adoption(cluster.owner, desired)
    metadata = {"labels": labels, "uid": live["metadata"]["uid"]}
    return await cluster.client.patch(Ref.of(live), {"metadata": metadata})


async def keep_protection(cluster: ClusterContext, change: Change) -> None:
    """Before taking an object over, put what saves it from deletion out of an apply's reach."""
    if change.live is not None and change.action is Action.CONFIGURED:
        await protect(cluster, change.live, ownership.protection(change.live, cluster.owner))


async def protect(cluster: ClusterContext, live: Object, marks: dict[str, str]) -> None:
    """Set annotations under a field manager of their own, which no Bundle's apply removes."""
    if marks:
        identity = {key: live["metadata"].get(key, "") for key in ("name", "namespace", "uid")}
        metadata = identity | {"annotations": marks}
        body = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata}
        await cluster.client.apply(body, f"{names.FIELD_MANAGER}-marks")


async def ensure_namespace(
    cluster: ClusterContext,
    name: str,
    before_creating: Callable[[Ref], Awaitable[dict[str, str]]] | None = None,
) -> None:
    """Create an instance's namespace if it is missing, with the labels `before_creating` gives."""
    if not cluster.name and name == cluster.bundle.namespace:
        return
    ref = Ref.to("v1", "Namespace", "", name)
    with error_context(ref):
        try:
            live = await cluster.client.get(ref)
        except ApiError as exc:
            if exc.status == 403:
                return  # A tenant may work in a namespace without being allowed to see it.
            raise
        if live is not None:
            if live["metadata"].get("deletionTimestamp"):
                message = "it is terminating, and will be created again once it is gone"
                raise RetryableError(Reason.RECONCILIATION_FAILED, message)
            return
        marks = await before_creating(ref) if before_creating else {}
        metadata = {"name": name, "labels": {"app.kubernetes.io/created-by": "timoni"} | marks}
        try:
            await cluster.client.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
            )
        except ApiError as exc:
            if exc.status != 409:
                raise
