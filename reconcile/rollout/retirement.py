"""Cleans up the clusters that left the fleet. Like any pruning, it comes last and is gated."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from api.v1alpha1 import Bundle, Clearance, PlanStatus
from api.v1alpha1.names import Reason
from reconcile.cluster.deletion_rules import Fate, Ruling
from reconcile.concurrency import each
from reconcile.context import PassContext
from reconcile.diff.live import Entry, Preview, preview
from reconcile.errors import ReconcileError, StateError, own_words
from reconcile.outcome import Verdict
from reconcile.rollout import approval, cluster_identity, gates, succession, uninstall
from reconcile.rollout.pinned_inputs import PinnedInputs
from reconcile.rollout.plan_record import with_changes
from reconcile.state.checkpoint import Checkpoint
from reconcile.state.progress import Progress
from reconcile.text.messages import join_first


@dataclass(slots=True)
class Retirement:
    bundle: Bundle
    context: PassContext
    checkpoint: Checkpoint
    # The plan that waits at a gate.
    held_plan: PlanStatus | None = None

    async def run(self, pinned: PinnedInputs) -> Verdict | None:
        """None once no such cluster is left."""
        bundle, checkpoint = self.bundle, self.checkpoint
        if not (names := cluster_identity.retired(bundle, checkpoint)):
            return None
        spared = names if uninstall.orphans(bundle.spec) else cluster_identity.abandoned(bundle)
        doomed = {}
        for name in (name for name in names if name not in spared):
            try:
                progress = await checkpoint.progress(name)
            except StateError:
                continue  # Its inventory is lost, so nothing can be deleted. `leave` says so.
            if progress.state.history and not self._has_started(name, progress):
                doomed[name] = progress
        waiting = None
        for lot in self._lots(doomed):
            if waiting := waiting or await self._pass_gates(lot, pinned.revision):
                names = [name for name in names if name not in lot]
        if not names:
            return waiting
        await pinned.confirm_fleet()

        async def leave(name: str) -> Verdict | None:
            # The window may have closed while the clusters before this one were removed.
            now = datetime.now(UTC)
            closed = gates.awaiting_window(self._governing(name), now) if name in doomed else None
            return closed or await uninstall.leave(bundle, self.context, checkpoint, name)

        failures = await each(names, leave)
        return waiting or next(filter(None, failures), None)

    def _lots(self, doomed: dict[str, Progress]) -> list[dict[str, Progress]]:
        """Clusters that have the same gates leave by one plan. Those that need no approval lead."""
        lots: dict[tuple[bool, bool, str], dict[str, Progress]] = {}
        for name, progress in doomed.items():
            bundle = self._governing(name)
            gated = bundle.spec.approval != "Automatic", repr(bundle.spec.windows)
            lots.setdefault((not _is_cleared(bundle, progress), *gated), {})[name] = progress
        return [lots[key] for key in sorted(lots)]

    def _governing(self, name: str) -> Bundle:
        return cluster_identity.governing(self.bundle, self.checkpoint, name)

    def _explain(self, doomed: Iterable[str], waiting: Verdict) -> Verdict:
        """Nobody may have meant a cluster to leave that no selector matches, so say that it has."""
        bundle, checkpoint = self.bundle, self.checkpoint
        unmatched = [n for n in doomed if cluster_identity.is_unmatched(bundle, checkpoint, n)]
        if not unmatched:
            return waiting
        for name in unmatched:
            message = "no selector matches it; its workloads stay until its removal goes ahead"
            checkpoint.report_unready(name, waiting.reason, message)
        which = join_first([name or "the Bundle's own cluster" for name in unmatched], 5, ", ")
        message = f"no selector matches {which}, whose workloads stay for now: {waiting.message}"
        return replace(waiting, message=own_words(message))

    def _has_started(self, name: str, progress: Progress) -> bool:
        if not progress.state.removing:
            return False
        bundle = self._governing(name)
        clearance = approval.in_force(bundle, progress.state, name, self._identity(name))
        progress.record_clearance(clearance)
        return bool(clearance and clearance.started) and _is_cleared(bundle, progress)

    async def _pass_gates(self, doomed: dict[str, Progress], revision: str) -> Verdict | None:
        """A removal starts once its cluster answers. Until then it needs an open window still."""
        bundle, previews = self._governing(next(iter(doomed))), dict[str, Preview]()
        is_cleared = all(_is_cleared(bundle, progress) for progress in doomed.values())
        manual = bundle.spec.approval != "Automatic" and not is_cleared
        if manual or gates.awaiting_window(bundle, datetime.now(UTC)):
            found = await each(list(doomed), lambda name: self._preview(name, doomed[name]))
            previews = dict(zip(doomed, found, strict=True))
            status = self.checkpoint.identities()
            plan = approval.plan_to_approve(bundle, status, previews, revision, str, removal=True)
            waiting = gates.awaiting_approval(bundle, plan) if manual else None
            if waiting := waiting or gates.awaiting_window(bundle, datetime.now(UTC)):
                self.held_plan = await with_changes(plan, previews, bundle, self.checkpoint)
                return self._explain(doomed, waiting)
        if is_cleared:
            return None
        for name, progress in doomed.items():
            terms = approval.terms(bundle, self._identity(name), removal=True)
            tokens = previews[name].tokens if manual else None
            progress.start_removal(Clearance(terms=terms, approved=manual or None, destroys=tokens))
        self.checkpoint.count_rollout()
        return None

    async def _preview(self, name: str, progress: Progress) -> Preview:
        try:
            at = await uninstall.attach(self.bundle, self.context, self.checkpoint, name)
            plan, cluster = (
                await succession.with_handovers(at, await uninstall.plan(at)),
                at.cluster,
            )
            return await preview(cluster.client, self.bundle, plan, at.state, cluster.home)
        except ReconcileError as exc:
            if exc.reason is Reason.PRUNE_FAILED:
                raise
            # It cannot be asked, so all that is known of it is shown. Should it come back with
            # more to lose, the approval does not cover that.
            entries = [
                Entry(ref, "delete", tokens=Ruling(ref, Fate.DELETE).tokens("delete"))
                for ref in progress.inventory
            ]
            return Preview.of(progress.state.last_applied_id, None, entries)

    def _identity(self, name: str) -> str | None:
        return self.checkpoint.identity(name)


def _is_cleared(bundle: Bundle, progress: Progress) -> bool:
    """Whether the cluster's removal has had the approval that it needs."""
    return bool(progress.state.removing) and not gates.asks(bundle, progress.state.clearance)
