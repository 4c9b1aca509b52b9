"""One cluster's part in a rollout. `batches.next_batch` says when each of its methods is due."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from api.v1alpha1 import Bundle, Clearance, KubeConfig
from reconcile.cluster.repair_state import Findings
from reconcile.context import PassContext
from reconcile.diff.live import Preview, preview
from reconcile.errors import (
    Masked,
    ReconcileError,
    RetryableError,
    RevisionError,
    StateError,
    own_words,
)
from reconcile.inputs.resolver import Inputs
from reconcile.outcome import Notice, Standing, Verdict
from reconcile.plan import has_started
from reconcile.revision import NOTHING, Revision
from reconcile.rollout import (
    approval,
    cluster_identity,
    depends_on,
    holding,
    rollback,
    succession,
    twins,
    uninstall,
    verdicts,
)
from reconcile.rollout.attachment import Attachment
from reconcile.rollout.batches import ClusterView, Position, Stop
from reconcile.rollout.delivery import carry_out
from reconcile.rollout.pinned_inputs import PinnedInputs
from reconcile.rollout.work import Work, WorkFinder
from reconcile.state.checkpoint import OWN, Checkpoint
from reconcile.state.progress import head, is_applied
from reconcile.status import is_requested
from reconcile.steps.executor import Executor
from reconcile.text.messages import on_cluster


@dataclass(frozen=True, slots=True)
class Reached:
    """What a cluster has once it is connected to."""

    at: Attachment
    finder: WorkFinder
    executor: Executor


@dataclass(eq=False, slots=True)
class ClusterRollout:
    bundle: Bundle
    context: PassContext
    checkpoint: Checkpoint
    pinned: PinnedInputs
    view: ClusterView
    kube_config: KubeConfig | None = None
    reached: Reached | None = None
    inputs: Inputs | None = None
    work: Work | None = None
    findings: Findings = field(default_factory=Findings)
    _preview: Preview | None = None
    _has_reapplied: bool = False
    _approved: Clearance | None = None

    @property
    def name(self) -> str:
        return self.view.name

    def mask(self, text: str) -> Masked:
        """Until the cluster is reached, no secret value has been read."""
        return self.reached.at.cluster.mask(text) if self.reached else own_words(text)

    def stop(self, verdict: Verdict, why: Stop | None) -> None:
        """Give up the work. With no `why`, the cluster halts those after it at once."""
        self.work = None
        self.view = replace(self.view, position=Position.ENDED, verdict=verdict, stop=why)

    def clear(self) -> None:
        """The approval gate lets the work through."""
        self.view = replace(self.view, position=Position.CLEARED)

    def approve(self, preview: Preview) -> None:
        assert self.work and self.reached
        at, plan = self.reached.at, self.work.plan
        terms = approval.terms(self.bundle, at.identity, removal=False)
        self._approved = Clearance(
            id=plan.revision.id, terms=terms, approved=True, destroys=preview.tokens
        )
        # A group's plan changes its id once any of its clusters starts, so the others need their
        # approval on record. For the own cluster, the annotation does until the plan starts.
        if self.name != OWN or has_started(at.state, plan):
            at.progress.record_clearance(self._approved)
        else:
            at.progress.approve(plan.revision.id)

    def start(self) -> None:
        self.view = replace(self.view, position=Position.WORKING)

    async def prepare(self, bad_spec: Verdict | None) -> None:
        """Connect and find the work. With a bad spec there is none, but drift is still repaired."""
        with self._failing(Stop.UNABLE):
            reached = self.reached = await self._reach()
            if bad_spec:
                self.stop(bad_spec, Stop.UNABLE)
                return
            inputs = await self.pinned.inputs(reached.at.cluster, self.view.group)
            self.inputs = inputs if isinstance(inputs, Inputs) else None
            shared = self.inputs.shared_fingerprint if self.inputs else None
            self.view = replace(self.view, shared_inputs=shared)
            reached.at.cluster.keep_secret(self.inputs.secrets if self.inputs else ())
            work = await reached.finder.find(inputs)
            rendered = work.plan.revision.refs() if work else []
            if await cluster_identity.take_over_unmatched(reached.at, rendered):
                await self.prepare(bad_spec)
                return
            self._take(work)
            # A plan that writes the applied revision again is found when the cluster is judged.
            applied = reached.at.state.last_applied_id
            self._drop_approval_unless(reached, work.plan.revision.id if work else applied)
        if self.bundle.spec.depends_on and not bad_spec:
            await self._await_dependencies()

    async def guard(self) -> None:
        """Start drift repair ahead of the cluster's turn, if this process has not done so yet."""
        context, checkpoint = self.context, self.checkpoint
        if self.view.has_worked or not checkpoint.state(self.name).history:
            return
        # The cluster's turn will meet the same failure, and report it.
        with suppress(ReconcileError):
            if self.reached:
                cluster = self.reached.at.cluster
            else:
                cluster = await cluster_identity.connect(
                    self.bundle, context, checkpoint, self.name, self.kube_config
                )
            if cluster.observed.repair.baseline is None:
                await cluster_identity.confirm(context, checkpoint, self.name)
                progress = await checkpoint.progress(self.name)
                await Attachment(context, checkpoint, cluster, progress).inspect()

    async def preview(self) -> Preview | None:
        """None if the cluster did not answer, which is then its verdict."""
        if self._preview is None and self.work and self.reached:
            at, cluster = self.reached.at, self.reached.at.cluster
            with self._failing(Stop.HELD):
                plan = await succession.with_handovers(at, self.work.plan)
                applied = None
                if at.bundle.spec.drift.ignore:
                    applied = await at.stored(at.state.last_applied_id)
                async with cluster.permit():
                    self._preview = await preview(
                        cluster.client,
                        at.bundle,
                        plan,
                        at.state,
                        cluster.home,
                        applied or NOTHING,
                        with_drift=False,
                    )
        return self._preview

    async def deliver(self, others: Sequence["ClusterRollout"]) -> None:
        assert self.work and self.reached
        work, reached = self.work, self.reached
        try:
            await cluster_identity.confirm(self.context, self.checkpoint, self.name)
            await self._require_apart_from_twins(work, others)
            self.view = replace(self.view, has_worked=True)
            await self._carry_out_or_roll_back(reached, work)
        except ReconcileError as exc:
            # Checking a cluster that has failed can take long, so the others hear of it first.
            self.view = replace(self.view, verdict=self._verdict_of(exc))
        finally:
            reached.at.progress.fall_silent()

    async def judge(self, for_group: str) -> None:
        """Check the applied objects, and put the verdict in the cluster's status."""
        verdict = None if self.view.is_healthy else self.view.verdict
        if reached := self.reached:
            try:
                # Time has passed since it was attached. If it has gone silent since, each of its
                # objects would cost a timeout.
                if self.view.is_new or self.view.has_worked or self.view.is_healthy:
                    await cluster_identity.confirm(self.context, self.checkpoint, self.name)
                if verdict is None:
                    reached.at.take_up_ignore_rules()
                self.findings = await reached.at.inspect()
                if verdict is None and (work := await self._to_reapply(reached)):
                    self._take(work)
                    return
            except ReconcileError as exc:
                self.findings = Findings()
                if verdict is None or verdict.standing < Standing.STALLED:
                    verdict = self._verdict_of(exc)
            verdict = self._judged(reached, verdict)
        assert verdict is not None
        self._report(verdict, for_group)

    @contextmanager
    def _failing(self, why: Stop) -> Iterator[None]:
        """Make an error this cluster's verdict, so that the other clusters go on."""
        try:
            yield
        except ReconcileError as exc:
            self.stop(self._verdict_of(exc), why)

    def _verdict_of(self, exc: ReconcileError) -> Verdict:
        return Verdict.of(exc, self.mask)

    async def _reach(self) -> Reached:
        try:
            return await self._attach()
        except ReconcileError as exc:
            # With a StateError the cluster has answered, and somebody must look at it.
            if self.name != OWN and not isinstance(exc, StateError):
                failed = verdicts.failed_inputs(self.checkpoint.state(self.name))
                self.view = replace(self.view, unreachable=True, failed_inputs=failed)
            raise

    async def _attach(self) -> Reached:
        bundle, context, checkpoint = self.bundle, self.context, self.checkpoint
        at = await cluster_identity.attach(bundle, context, checkpoint, self.name, self.kube_config)
        await cluster_identity.take_over_former_names(at, uninstall.orphans(bundle.spec))
        at.progress.cancel_removal()
        at.progress.record_clearance(approval.in_force(bundle, at.state, self.name, at.identity))
        if is_requested(bundle):
            await at.cluster.observed.forget()
            for stored in at.state.history or ():
                at.store.uncache(stored.digest)
        return Reached(at, WorkFinder(at), Executor(at.cluster, at.progress))

    def _take(self, work: Work | None) -> None:
        self.work, self._preview, self._approved = work, None, None
        state = self.checkpoint.state(self.name)
        newest, forward = head(state), work and not work.plan.rollback
        content = bool(work and forward and not has_started(state, work.plan))
        inputs = bool(work and forward and (newest is None or newest.inputs != work.entry.inputs))
        self.view = replace(
            self.view,
            position=Position.PLANNED if work else Position.ENDED,
            verdict=None,
            starts_content=content,
            is_new=content or inputs,
        )

    def _drop_approval_unless(self, reached: Reached, wanted: str | None) -> None:
        """A plan that was approved and then taken back has another id when it returns."""
        clearance = reached.at.state.clearance
        if self.inputs and clearance and not clearance.started and clearance.id != wanted:
            reached.at.progress.revoke_approval()

    async def _await_dependencies(self) -> None:
        failure, state = self.view.verdict, self.checkpoint.state(self.name)
        revisions = self.inputs.source_revisions if self.inputs else {}
        if failure:
            # What is missing may be the dependency's to create: values, an account, a kubeconfig.
            unresolved = self.reached is not None and self.inputs is None
            applies = failure.standing is not Standing.STALLED and (unresolved or not state.history)
        elif self.work:
            applies = self.view.is_new
        else:
            # A source's new revision brings no work, but dependents would take it for applied.
            applied = self.bundle.status.source_revisions or {}
            moved = {str(source): revision for source, revision in revisions.items()} != applied
            applies = moved and self.inputs is not None and not state.hold
        if applies:
            with suppress(ReconcileError) if failure else self._failing(Stop.UNABLE):
                joining = None if state.history else self.kube_config
                if waiting := await depends_on.unmet(self.bundle, self.context, revisions, joining):
                    self.stop(replace(waiting, message=self.mask(waiting.message)), Stop.UNABLE)

    async def _require_apart_from_twins(
        self, work: Work, others: Sequence["ClusterRollout"]
    ) -> None:
        assert self.reached

        def working() -> dict[str, Revision]:
            return {
                other.name: other.work.plan.revision
                for other in others
                if other.view.position is Position.WORKING and other.view.has_worked and other.work
            }

        await twins.keep_apart(self.reached.at, work.plan.revision, working)

    async def _carry_out_or_roll_back(self, reached: Reached, work: Work) -> None:
        at = reached.at
        try:
            if at.cluster.observed.repair.baseline is None and has_started(at.state, work.plan):
                # A rollout that resumes may wait for long. Guard what it has applied meanwhile.
                await at.inspect()
            queries = self.inputs.analysis if self.inputs else None
            waiting = await carry_out(
                at, reached.executor, work, self._confirm, self._approved, queries
            )
            self.view = replace(self.view, verdict=waiting)
        except RevisionError as exc:
            message = self.mask(exc.message)
            hold = rollback.after_failure(at.state, message)
            exempt = work.plan.rollback or is_applied(at.state, work.entry.id)
            if exempt or not (hold and self.bundle.spec.rollback.on_failure):
                raise
            self.view = replace(self.view, is_rolling_back=True)
            if not await holding.way_back_keeps_holds(at, hold):
                raise
            text, origin = (
                on_cluster(self.name, message),
                self.inputs and self.inputs.origin_revision,
            )
            self.context.notify(
                Notice(exc.reason, own_words(text), True, work.entry.revision, origin or "")
            )
            fingerprint = self.inputs.fingerprint if self.inputs else None
            await holding.hold_after_failure(at, hold, reached.executor.failed, fingerprint)
            if way_back := await reached.finder.restore(hold.id):
                await carry_out(at, reached.executor, way_back, self._confirm)

    async def _confirm(self) -> None:
        await self.pinned.confirm([self.name])
        await cluster_identity.confirm(self.context, self.checkpoint, self.name)

    async def _to_reapply(self, reached: Reached) -> Work | None:
        """Objects of the applied revision may have changed hands, and a plan takes them back."""
        bundle = self.bundle
        if self._has_reapplied:
            return None
        # Two Bundles that both adopt would take an object back and forth for ever. So another
        # owner's object is adopted only after an edit or a request, or while that plan waits.
        edited = bundle.metadata.generation != bundle.status.observed_generation
        asked = edited or is_requested(bundle) or bundle.status.plan is not None
        taken = self.findings.taken if bundle.spec.adopt and asked else frozenset()
        work = await reached.finder.reapply(self.findings.unowned | taken)
        self._has_reapplied = work is not None
        # An object that could not be read may still be one to take over.
        if work is None and not self.findings.error:
            self._drop_approval_unless(reached, None)
        return work

    def _judged(self, reached: Reached, stopped: Verdict | None) -> Verdict:
        problem, retry_at = reached.finder.unusable_inputs, None
        if isinstance(problem, RetryableError):
            retry_at = datetime.now(UTC) + timedelta(seconds=self.bundle.spec.retry_seconds)
        elif reached.finder.leaves_more:
            retry_at = datetime.now(UTC)
        until_released = self.bundle.spec.rollback.hold == "UntilReleased"
        unusable = self.mask(problem.message) if problem else ""
        return verdicts.judge(
            reached.at.state,
            stopped,
            self.findings,
            unusable,
            retry_at,
            until_released,
            self.inputs.revision if self.inputs else "",
        )

    def _is_held_like_the_rest(self) -> bool:
        """Whether no other cluster would get an instance that is held back here."""

        def held(name: str) -> set[str]:
            hold = self.checkpoint.state(name).hold
            return {instance.name for instance in hold.instances or ()} if hold else set()

        hold, listed = self.checkpoint.state(self.name).hold, self.bundle.spec.clusters or ()
        return bool(hold and hold.following) and all(
            held(self.name) <= held(c.name) for c in listed
        )

    def _report(self, verdict: Verdict, for_group: str) -> None:
        checkpoint = self.checkpoint
        if verdict.standing is Standing.READY:
            checkpoint.report_ready(self.name, verdict.reason, verdict.message, datetime.now(UTC))
        else:
            checkpoint.report_unready(self.name, verdict.reason, verdict.message)
        since = None if self.name == OWN else checkpoint.clusters[self.name].ready_since
        self.view = replace(
            self.view,
            position=Position.JUDGED,
            verdict=verdict,
            judged_for=for_group,
            held_like_the_rest=verdict.standing is Standing.READY and self._is_held_like_the_rest(),
            ready_since=datetime.fromisoformat(since) if since else None,
        )
