"""Acts on `decide` for one cluster: renders or reads the wanted revision, and plans the way there.

Nothing is written to the cluster here.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import assert_never

from api.v1alpha1 import HistoryEntry, Hold, Result
from reconcile.cluster.ownership import is_left_alone
from reconcile.errors import ReconcileError, StateError, error_context
from reconcile.inputs.resolver import Inputs
from reconcile.kinds import is_custom
from reconcile.lean import lean
from reconcile.plan import Plan, make_reapply_plan, sparing, without_removal
from reconcile.render.namespaces import is_misplaced, rescope_revision, served_scopes
from reconcile.revision import Revision, digest_of
from reconcile.rollout import cluster_identity, gates, holding, rollback, undo
from reconcile.rollout.attachment import Attachment
from reconcile.rollout.decide import Blocked, Deploy, Idle, Restore, Resume, ReviewHold, decide
from reconcile.rollout.planning import plan_revision
from reconcile.rollout.rendering import render_revision
from reconcile.state.format import Packed, pack_revision
from reconcile.state.progress import entry, head, instances, is_applied
from reconcile.steps.timoni_record import Installed
from reconcile.text import selector
from reconcile.text.messages import timestamp_now
from ssa.objects import Ref


@dataclass(frozen=True, slots=True)
class Work:
    """A Plan, with what is stored and recorded when it starts."""

    plan: Plan
    entry: HistoryEntry
    # None if the revision is stored already.
    packed: Packed | None = None
    installed: Installed = field(default_factory=Installed)
    # Whether a rollback leaves its pruning to a later plan, which the gates hold.
    defers_removal: bool = False


class WorkFinder:
    def __init__(self, attachment: Attachment) -> None:
        self._at = attachment
        # What is wrong with the inputs, while a rollback does without them.
        self.unusable_inputs: ReconcileError | None = None
        # Whether a rollback leaves work for a pass that follows at once.
        self.leaves_more = False

    async def find(self, inputs: Inputs | ReconcileError) -> Work | None:
        """The work to do, if any. A rollback needs no inputs; all else raises their error."""
        at = self._at
        at.cluster.observed.obstacles.clear()
        if not at.is_settled:
            await self._correct_namespaces()
        if await holding.heed_annotations(at, inputs if isinstance(inputs, Inputs) else None):
            await self._note_pending(inputs)
        while True:
            fingerprint = inputs.fingerprint if isinstance(inputs, Inputs) else None
            self.unusable_inputs = None if isinstance(inputs, Inputs) else inputs
            match decision := decide(at.state, fingerprint, at.is_settled):
                case Idle():
                    return None
                case Blocked():
                    assert isinstance(inputs, ReconcileError)
                    raise inputs
                case Restore(revision_id):
                    return await self.restore(revision_id)
                case ReviewHold():
                    assert isinstance(inputs, Inputs)
                    assert at.state.hold is not None
                    hold_id, inputs = at.state.hold.id, await self._review_hold(inputs)
                    if self.leaves_more:
                        return await self.restore(hold_id)
                case Resume(digest):
                    assert isinstance(inputs, Inputs)
                    return await self._resume(digest, inputs)
                case Deploy():
                    assert isinstance(inputs, Inputs)
                    return await self._deploy(inputs)
                case _:
                    assert_never(decision)

    async def restore(self, revision_id: str) -> Work | None:
        at, hold, packed = self._at, self._at.state.hold, None
        assert hold is not None
        self.leaves_more |= bool(hold.partial) and not is_applied(at.state, revision_id)
        with error_context(f"cannot roll back to {revision_id}"):
            target = entry(at.state, revision_id) or head(at.state)
            assert target is not None
            revision = await at.store.revision(target.digest)
            if revision.id != revision_id:
                # Only some instances go back, and that mix has never been stored.
                revision = await holding.compose(at, revision, hold.instances or ())
                packed = pack_revision(revision)
                target = _as_held(target, revision, packed.digest, hold)
        again = {"result": Result.PROGRESSING, "message": None, "finished_at": None}
        fields = again | {"rollback": True, "started_at": timestamp_now()}
        work = await self._plan(revision, target.model_copy(update=fields), packed)
        if not (work and gates.is_gated(at.bundle) and gates.is_exempt(work.plan)):
            return work
        if await undo.only_undoes(at, work.plan, hold):
            return work
        self.leaves_more = True
        return replace(work, plan=without_removal(work.plan), defers_removal=True)

    async def reapply(self, adopting: Collection[Ref]) -> Work | None:
        """What drift repair may not write: objects of others, and what was held back."""
        at, newest = self._at, head(self._at.state)
        gated = at.state.ignored if gates.is_gated(at.bundle) and not at.state.hold else None
        lifted = [rule for rule in gated or () if rule not in at.bundle.spec.drift.ignore]
        for ref in at.progress.skipped:
            with error_context(ref):
                live = await at.cluster.client.get(ref)
            adopting = adopting if live and is_left_alone(live) else {*adopting, ref}
        if newest is None or not (adopting or lifted):
            return None
        revision = at.cluster.uses(await at.store.revision(newest.digest))
        freed = (
            o for o in revision.objects() if any(selector.matches(r.target, o) for r in lifted)
        )
        plan = make_reapply_plan(revision, {*adopting, *map(Ref.of, freed)})
        if not plan.writes:
            at.progress.applied_under(r for r in at.state.ignored or () if r not in lifted)
        return Work(plan, newest) if plan.writes else None

    async def _resume(self, digest: str, inputs: Inputs) -> Work | None:
        try:
            revision = await self._at.store.revision(digest)
        except StateError:
            # The stored revision is lost, but the same inputs render it again.
            return await self._deploy(inputs)
        return await self._plan(revision, self._entry(revision, digest, inputs))

    async def _deploy(self, inputs: Inputs) -> Work | None:
        revision, packed = await self._render(inputs)
        if (hold := self._at.state.hold) and hold.instances:
            revision = await holding.compose(self._at, revision, hold.instances)
            packed = pack_revision(revision)
        return await self._plan(revision, self._entry(revision, packed.digest, inputs), packed)

    def _entry(self, revision: Revision, digest: str, inputs: Inputs) -> HistoryEntry:
        new, hold = _new_entry(revision, digest, inputs), self._at.state.hold
        return _as_held(new, revision, digest, hold) if hold else new

    async def _note_pending(self, inputs: Inputs | ReconcileError) -> None:
        """A revision that waited at a gate when the rollback began is rejected too."""
        at, hold, newest = self._at, self._at.state.hold, head(self._at.state)
        if (
            isinstance(inputs, Inputs)
            and hold
            and newest
            and hold.inputs == inputs.fingerprint != newest.inputs
        ):
            with suppress(ReconcileError):
                at.progress.hold(rollback.with_pending(hold, (await self._render(inputs))[0]))

    async def _review_hold(self, inputs: Inputs) -> Inputs | ReconcileError:
        """End the hold, or carry it over to these inputs. If they do not render, return why."""
        at, hold = self._at, self._at.state.hold
        assert hold is not None
        try:
            revision, _ = await self._render(inputs)
        except ReconcileError as exc:
            if hold.following or is_applied(at.state, hold.id):
                raise
            return exc
        self.leaves_more = not await holding.review(at, revision, inputs.fingerprint)
        return inputs

    async def _correct_namespaces(self) -> None:
        """A CRD has come since the render, and its objects were taken for the wrong scope."""
        at, newest = self._at, head(self._at.state)
        custom = list(filter(is_custom, at.progress.inventory))
        with error_context(""), suppress(StateError):
            scopes = await served_scopes(at.cluster.client, {ref.group_kind for ref in custom})
            if newest is None or not any(is_misplaced(ref, scopes) for ref in custom):
                return
            old = await at.store.revision(newest.digest)
            if (new := await rescope_revision(at.cluster.client, old)) is not old:
                packed = pack_revision(new)
                await at.store.save(packed)
                at.progress.correct_namespaces(old, new, packed.digest)

    async def _render(self, inputs: Inputs) -> tuple[Revision, Packed]:
        at, context = self._at, self._at.context
        client = at.cluster.client
        return await render_revision(context.services, at.bundle, client, inputs, context.rendered)

    async def _plan(
        self, revision: Revision, new: HistoryEntry, packed: Packed | None = None
    ) -> Work | None:
        at, cluster = self._at, self._at.cluster
        cluster.uses(revision)
        # Another entry may lead to this cluster too, even one that awaits its removal. An instance
        # record that it wrote lists its own objects, which are not to be taken over.
        twins = cluster_identity.twins(at.bundle, at.checkpoint, cluster.name)
        twins += await cluster_identity.former_names(at)
        hold = at.state.hold
        apart = (hold.instances or []) if hold and (hold.partial or hold.following) else []
        planned = await plan_revision(
            cluster.clients,
            at.store,
            at.bundle,
            at.state,
            at.progress.inventory,
            revision,
            rollback=bool(new.rollback),
            held=[instance.name for instance in apart],
            not_to_adopt=[key for twin in twins for key in instances(at.checkpoint.state(twin))],
        )
        at.use_history(planned.plan)
        cluster.observed.warnings, plan = revision.warnings, planned.plan
        if hold and plan.stale and (adopted := await undo.adopted(at, plan, hold)):
            at.progress.hold(hold.model_copy(update={"adopted": [ref.id for ref in adopted]}))
            plan = sparing(plan, at.state, adopted)
        if packed or plan.changes_objects:
            return Work(plan, new, packed, planned.installed)
        # The pass that did the last step may have been killed before it could say so.
        if gates.clearance_for(at.state, plan):
            at.progress.plan_done()
        cluster.observed.left_alone = lean(())
        at.settle()
        return None


def _new_entry(revision: Revision, digest: str, inputs: Inputs) -> HistoryEntry:
    return HistoryEntry(
        id=revision.id,
        digest=digest,
        revision=inputs.revision,
        origin_revision=inputs.origin_revision or None,
        result=Result.PROGRESSING,
        started_at=timestamp_now(),
        inputs=inputs.fingerprint,
        shared_inputs=inputs.shared_fingerprint,
        delete_hooks=revision.has_delete_hooks or None,
        secret_values=bool(revision.secrets) or None,
        cue_version=inputs.cue_version or None,
        promoted_from=record.revision if (record := inputs.promotion.pinned_to) else None,
    )


def _as_held(base: HistoryEntry, revision: Revision, digest: str, hold: Hold) -> HistoryEntry:
    """The entry for a revision in which some instances are held, which no inputs render alone."""
    fields = {
        "id": revision.id,
        "digest": digest,
        "inputs": rollback.with_holds(base.inputs, hold),
        "shared_inputs": digest_of(
            [base.shared_inputs, [h.name for h in hold.instances or ()]], 64
        ),
        "delete_hooks": revision.has_delete_hooks or None,
        "secret_values": bool(revision.secrets) or None,
    }
    return base.model_copy(update=fields)
