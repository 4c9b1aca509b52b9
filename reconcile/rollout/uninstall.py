"""Removes a Bundle from a cluster. It needs no source, values or render: only what was stored."""

from api.v1alpha1 import Bundle, BundleSpec
from api.v1alpha1.names import Reason
from reconcile.concurrency import each
from reconcile.context import PassContext
from reconcile.errors import NotApprovedError, ReconcileError, StateError, own_words
from reconcile.outcome import Notice, Standing, Verdict
from reconcile.plan import Plan
from reconcile.rollout import approval, cluster_identity, delivery, depends_on
from reconcile.rollout.attachment import Attachment
from reconcile.rollout.planning import plan_uninstall
from reconcile.state.checkpoint import OWN, Checkpoint
from reconcile.steps.applier import commit_before_write
from reconcile.steps.executor import Executor
from reconcile.text.messages import join_first, on_cluster

_ORPHAN_HINT = "to leave the objects behind, set spec.deletionPolicy to Orphan"


def orphans(spec: BundleSpec) -> bool:
    policy = spec.deletion_policy
    return spec.suspend or policy == "Orphan" or (policy == "MirrorPrune" and not spec.prune)


async def finalize(bundle: Bundle, context: PassContext, checkpoint: Checkpoint) -> Verdict | None:
    """Clean up after a deleted Bundle. None once the finalizer may go."""
    if not orphans(bundle.spec):
        if waiting := await depends_on.dependents_first(bundle, context):
            return waiting
        names = [OWN, *checkpoint.clusters]
        verdicts = await each(names, lambda name: leave(bundle, context, checkpoint, name))
        if failed := [verdict for verdict in verdicts if verdict]:
            message = join_first([verdict.message for verdict in failed], 3)
            return Verdict(Standing.FAILED, failed[0].reason, own_words(message))
        # Status lets go of the stored state first, so that a crash never leaves it dangling.
        await checkpoint.commit()
    # The sweep goes by name, which a new Bundle may have by now.
    await context.confirm_current()
    await checkpoint.store.sweep()
    return None


async def leave(
    bundle: Bundle, context: PassContext, checkpoint: Checkpoint, name: str
) -> Verdict | None:
    """Clean up one cluster and forget it. The verdict says what prevents that."""
    at = None
    try:
        if not checkpoint.state(name).history:
            pass
        elif name in cluster_identity.abandoned(bundle) or orphans(bundle.spec):
            await cluster_identity.record_leftovers(bundle, context, checkpoint, name)
        elif bundle.metadata.deletion_timestamp or not await cluster_identity.hand_to_twin(
            bundle, context, checkpoint, name
        ):
            at = await attach(bundle, context, checkpoint, name)
            await _uninstall(at)
    except ReconcileError as exc:
        message = at.cluster.mask(exc.message) if at else exc.message
        hint = cluster_identity.abandon_hint(name) if name else _ORPHAN_HINT
        if not (isinstance(exc, StateError) and name):
            message += f"; {hint}"
        checkpoint.report_unready(name, exc.reason, message)
        return Verdict(Standing.FAILED, exc.reason, own_words(on_cluster(name, message)))
    finally:
        if at:
            at.progress.fall_silent()
    checkpoint.close(name)
    return None


async def attach(
    bundle: Bundle, context: PassContext, checkpoint: Checkpoint, name: str
) -> Attachment:
    """A cluster that is off the list is reached by the kubeconfig that status remembers."""
    listed = {entry.name: entry.kube_config for entry in bundle.spec.clusters or ()}
    kube_config = listed.get(name) or (checkpoint.clusters[name].kube_config if name else None)
    return await cluster_identity.attach(bundle, context, checkpoint, name, kube_config)


async def plan(at: Attachment) -> Plan:
    planned = await plan_uninstall(at.store, at.bundle, at.state, at.progress.inventory)
    at.use_history(planned.plan)
    return planned.plan


async def _uninstall(at: Attachment) -> None:
    cluster, progress, bundle = at.cluster, at.progress, at.bundle
    if at.state.removing and (clearance := at.state.clearance):
        progress.record_clearance(clearance.model_copy(update={"started": True}))
    progress.moved_on()
    if delivery.has_failed(bundle):
        progress.repeat_failure()
    await commit_before_write(cluster, progress)
    executor = Executor(cluster, progress)
    # Deleting the Bundle needs no approval. Taking a cluster off its list may.
    if not bundle.metadata.deletion_timestamp:
        executor.consent = approval.consent(bundle, at.state.clearance)
    try:
        await delivery.remove(at, executor, await plan(at), at.context.confirm_current)
    except NotApprovedError:
        progress.revoke_approval()
        raise
    deleted = join_first([ref for ref, what in executor.changes if what == "deleted"], 50, "\n")
    others = [f"{ref} {what}" for ref, what in executor.changes if what not in ("deleted", "run")]
    text = "\n".join(filter(None, ["deleted:", deleted, join_first(others, 50, "\n")]))
    at.context.notify(Notice(Reason.UNINSTALLED, cluster.mask(on_cluster(cluster.name, text))))
    for warning in executor.warnings[:5]:
        at.context.notify(
            Notice(Reason.WARNING, own_words(on_cluster(cluster.name, warning)), error=True)
        )
