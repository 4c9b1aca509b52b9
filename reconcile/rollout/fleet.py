"""Takes a Bundle to its clusters, through the gates. Its own cluster is a fleet of one.

`batches.next_batch` decides what is next. This module only does it.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import assert_never

from api.duration import parse_duration
from api.v1alpha1 import Bundle, KubeConfig, PlanStatus
from api.v1alpha1.names import Reason
from reconcile.concurrency import each, end_all
from reconcile.context import PassContext
from reconcile.diff.live import Preview
from reconcile.drift.repair import left_alone
from reconcile.errors import ReconcileError, error_context
from reconcile.health import cel
from reconcile.outcome import Outcome, Standing, Verdict
from reconcile.rollout import (
    approval,
    batches,
    cluster_identity,
    depends_on,
    gates,
    verdicts,
)
from reconcile.rollout.batches import ClusterView, Stop
from reconcile.rollout.cluster import ClusterRollout
from reconcile.rollout.groups import check_group
from reconcile.rollout.pinned_inputs import PinnedInputs
from reconcile.rollout.plan_record import with_changes
from reconcile.rollout.retirement import Retirement
from reconcile.rollout.windows import next_opening
from reconcile.state.checkpoint import OWN, Checkpoint
from reconcile.text.masking import NO_TEXT
from reconcile.text.messages import join_first, on_cluster

_CLUSTERS_AT_ONCE = 16
# A pass that ends sooner than this has reached every cluster soon enough.
_GUARD_AFTER = 1.0


class FleetRollout:
    def __init__(
        self, bundle: Bundle, context: PassContext, checkpoint: Checkpoint, pinned: PinnedInputs
    ) -> None:
        self._bundle = bundle
        self._context = context
        self._checkpoint = checkpoint
        self._pinned = pinned
        listed: list[tuple[str, str, KubeConfig | None]] = [
            (c.name, c.group or "", c.kube_config) for c in bundle.spec.clusters or ()
        ]
        self._clusters = {
            name: ClusterRollout(
                bundle.for_group(group), context, checkpoint, pinned, ClusterView(name, group), via
            )
            for name, group, via in (listed if bundle.spec.is_fleet else [(OWN, "", None)])
        }
        self._working: set[asyncio.Task[None]] = set()
        self._held_plan: PlanStatus | None = None
        # What each plan of this pass was made from, by its id.
        self._previews: dict[str, dict[str, Preview]] = {}

    async def run(self) -> Outcome:
        bad_spec = await self._check_spec()
        guarding = asyncio.create_task(self._guard())
        try:
            while batch := self._next_batch():
                await self._run_batch(batch, bad_spec)
            await self._reap()
        finally:
            await end_all([guarding, *self._working])
        await self._guard_unmatched()
        if bad_spec:
            return await self._with_commit(self._outcome(bad_spec))
        await self._pinned.finish()
        if plan := self._held_plan:
            previews = self._previews[plan.id]
            self._held_plan = await with_changes(plan, previews, self._bundle, self._checkpoint)
        judged = {name: c.view.verdict for name, c in self._clusters.items() if c.view.verdict}
        verdict = verdicts.overall(judged, self._stragglers())
        if verdict.standing is Standing.READY:
            retirement = Retirement(self._bundle, self._context, self._checkpoint)
            verdict = await retirement.run(self._pinned) or verdict
            self._held_plan = retirement.held_plan
        return await self._with_commit(self._outcome(verdict))

    async def stand_still(self, error: ReconcileError) -> Outcome:
        """It is not known which clusters match. Drift is repaired on those that last did."""
        await each(list(self._clusters.values()), ClusterRollout.guard, _CLUSTERS_AT_ONCE)
        await self._guard_unmatched()
        return Outcome(Verdict.of(error))

    async def _with_commit(self, outcome: Outcome) -> Outcome:
        """Without a revision, a failure would reach no commit status."""
        if outcome.revision or outcome.verdict.standing <= Standing.DEGRADED:
            return outcome
        return replace(outcome, revision=await self._pinned.commit())

    def so_far(self) -> Outcome:
        """What a rollout has done that did not run to its end."""
        return self._outcome(Verdict(Standing.WAITING, Reason.PROGRESSING, NO_TEXT))

    async def _check_spec(self) -> Verdict | None:
        spec = self._bundle.spec
        try:
            with error_context(""):
                cel.check_health_exprs(spec.health_check_exprs)
                next_opening(spec.windows, _now())
                for group in sorted(spec.rollout.groups):
                    check_group(spec, group, self._checkpoint.clusters.values(), _now())
                await depends_on.check_references(self._bundle, self._context)
        except ReconcileError as exc:
            return Verdict.of(exc)
        return None

    def _next_batch(self) -> batches.Batch | None:
        pace = self._bundle.spec.rollout
        soak = timedelta(seconds=parse_duration(pace.soak))
        views = [cluster.view for cluster in self._clusters.values()]
        return batches.next_batch(views, pace.max_parallel, soak, _now(), pace)

    def _stragglers(self) -> set[str]:
        views = [cluster.view for cluster in self._clusters.values()]
        return batches.stragglers(views, self._bundle.spec.rollout)

    async def _run_batch(self, batch: batches.Batch, bad_spec: Verdict | None) -> None:
        match batch:
            case batches.Prepare(names):
                await each(self._named(names), lambda c: c.prepare(bad_spec), _CLUSTERS_AT_ONCE)
            case batches.Judge(names):
                await each(self._named(names), lambda c: c.judge(c.view.group), _CLUSTERS_AT_ONCE)
            case batches.JudgeAgain(names, group):
                await each(self._named(names), lambda c: c.judge(group), _CLUSTERS_AT_ONCE)
            case batches.Halt(halts):
                for name, verdict in halts.items():
                    self._clusters[name].stop(verdict, Stop.HELD)
            case batches.Review(names):
                await self._review(self._named(names))
            case batches.Deliver(names):
                for cluster in self._named(names):
                    cluster.start()
                    self._working.add(asyncio.create_task(self._deliver(cluster)))
                await self._reap()
            case _:
                assert_never(batch)

    def _named(self, names: Iterable[str]) -> list[ClusterRollout]:
        return [self._clusters[name] for name in names]

    async def _reap(self) -> None:
        """Wait until a cluster has ended its work, and pass on what that raised."""
        if self._working:
            done, _ = await asyncio.wait(self._working, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            self._working -= done

    async def _guard(self) -> None:
        """After a restart, a cluster that is slow must not leave those behind it unwatched."""
        if len(clusters := list(self._clusters.values())) > 1:
            await asyncio.sleep(_GUARD_AFTER)
            await each(clusters, ClusterRollout.guard, len(clusters))

    async def _guard_unmatched(self) -> None:
        """Their workloads stay, so drift is repaired for as long as their kubeconfig exists."""
        bundle, checkpoint = self._bundle, self._checkpoint
        clusters = [
            ClusterRollout(
                bundle,
                self._context,
                checkpoint,
                self._pinned,
                ClusterView(name),
                checkpoint.clusters[name].kube_config if name else None,
            )
            for name in cluster_identity.retired(bundle, checkpoint)
            if cluster_identity.is_unmatched(bundle, checkpoint, name)
            if not (checkpoint.state(name).removing or name in cluster_identity.abandoned(bundle))
        ]
        await each(clusters, ClusterRollout.guard, _CLUSTERS_AT_ONCE)

    async def _review(self, clusters: list[ClusterRollout]) -> None:
        """The clusters are of one group, and so have the same gates."""
        bundle, checkpoint = clusters[0].bundle, self._checkpoint
        reviewable = [
            cluster
            for cluster in clusters
            if cluster.work
            and gates.is_reviewable(bundle, checkpoint.state(cluster.name), cluster.work.plan)
        ]
        previews = await each(reviewable, ClusterRollout.preview, _CLUSTERS_AT_ONCE)
        asking = {
            cluster.name: preview
            for cluster, preview in zip(reviewable, previews, strict=True)
            if cluster.work and preview
            if gates.needs_approval(bundle, preview, cluster.work.plan.new_content)
        }
        waiting = None
        if asking:
            plan = self._plan_status(asking)
            if waiting := gates.awaiting_approval(bundle, plan):
                self._held_plan = self._held_plan or plan
        for cluster in clusters:
            if cluster.work is None:
                continue
            if waiting and (cluster.name in asking or cluster.view.starts_content):
                cluster.stop(waiting, Stop.HELD)
                continue
            if cluster.name in asking:
                cluster.approve(asking[cluster.name])
            cluster.clear()

    async def _deliver(self, cluster: ClusterRollout) -> None:
        assert cluster.work is not None
        plan, state = cluster.work.plan, self._checkpoint.state(cluster.name)
        if gates.needs_window(state, plan) and (
            closed := gates.awaiting_window(cluster.bundle, _now())
        ):
            if (preview := await cluster.preview()) is None:
                return
            if plan.new_content or preview.entries:
                self._held_plan = self._held_plan or self._plan_status({cluster.name: preview})
                cluster.stop(closed, None)
                return
        await cluster.deliver(list(self._clusters.values()))
        await cluster.judge(cluster.view.group)

    def _plan_status(self, previews: dict[str, Preview]) -> PlanStatus:
        def mask(text: str) -> str:
            for cluster in self._named(previews):
                text = cluster.mask(text)
            return text

        inputs = next((c.inputs for c in self._clusters.values() if c.inputs), None)
        revision, status = inputs.revision if inputs else "", self._checkpoint.identities()
        plan = approval.plan_to_approve(self._bundle, status, previews, revision, mask)
        self._previews.setdefault(plan.id, previews)
        return plan

    def _outcome(self, verdict: Verdict) -> Outcome:
        clusters = self._clusters.values()
        reached = {cluster.name: cluster.reached for cluster in clusters if cluster.reached}
        findings = {cluster.name: cluster.findings for cluster in clusters}
        inputs = next((cluster.inputs for cluster in clusters if cluster.inputs), None)
        sources = inputs.source_revisions if inputs else {}
        health = [found.healthy for found in findings.values() if found.healthy is not None]
        unhealthy = [on_cluster(name, f.unhealthy) for name, f in findings.items() if f.unhealthy]
        drift = [
            (f.drift[0], on_cluster(name, f.drift[1])) for name, f in findings.items() if f.drift
        ]
        drift += [
            (Reason.RECONCILE_DISABLED, on_cluster(name, left_alone(ref)))
            for name, part in reached.items()
            for ref in sorted(part.at.cluster.observed.left_alone)
        ]
        warnings = [
            text
            for part in reached.values()
            for text in (*part.at.cluster.observed.warnings, *part.executor.warnings)
        ]
        return Outcome(
            verdict,
            revision=inputs.revision if inputs else "",
            origin_revision=inputs.origin_revision if inputs else "",
            source_revisions={str(source): revision for source, revision in sources.items()},
            healthy=all(health) if health else None,
            unhealthy=join_first(unhealthy),
            drift=(drift[0][0], join_first([text for _, text in drift])) if drift else None,
            plan=self._held_plan,
            changes=tuple(
                on_cluster(name, f"{ref} {action}")
                for name, part in reached.items()
                for ref, action in part.executor.changes
            ),
            warnings=tuple(dict.fromkeys(warnings)),
            has_stragglers=bool(self._stragglers()),
            has_unreachable=any(cluster.view.unreachable for cluster in clusters),
        )


def _now() -> datetime:
    return datetime.now(UTC)
