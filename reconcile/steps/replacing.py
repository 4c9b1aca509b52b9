"""Deletes an object whose place another will take: by `force`, or for the next run of a hook."""

from collections.abc import Collection

from api.v1alpha1 import names
from api.v1alpha1.names import Reason
from reconcile.cluster.context import ClusterContext
from reconcile.cluster.deletion_gate import DeletionGate
from reconcile.cluster.deletion_rules import (
    DELETION_TRIES,
    Concern,
    Consent,
    Fate,
    Purpose,
    Ruling,
    grounds_for_recreation,
)
from reconcile.errors import NotApprovedError, RetryableError, RevisionError, error_context
from reconcile.kinds import CRD, NAMESPACE
from reconcile.revision import Owner
from reconcile.steps import waiting
from reconcile.steps.claims import detach_claims
from ssa.client import Client
from ssa.errors import ApiError
from ssa.objects import Object, Ref


async def judge_recreation(
    clients: tuple[Client, Client],
    owner: Owner,
    live: Object,
    desired: Object,
    staying: Collection[Ref] = (),
) -> Ruling:
    """`staying` is what is rendered. That in a Namespace or of a CRD is applied again after it."""
    ref = Ref.of(live)
    staying = () if ref.group_kind in (NAMESPACE, CRD) else staying
    gate = DeletionGate(clients, owner, Purpose.RECREATE, staying=staying, rendered={ref: desired})
    return await gate.judge(live)


def refusal(ruling: Ruling) -> str:
    remedy = f"annotate it {names.ACTION_FORCE}=enabled, or delete it yourself"
    if any(casualty.concern is Concern.KEPT for casualty in ruling.along):
        remedy = "first make what must stay independent of it"
    return f"it would have to be recreated, but {ruling.why}; to go ahead, {remedy}"


async def require_recreatable(
    cluster: ClusterContext,
    live: Object,
    desired: Object,
    consent: Consent,
    staying: Collection[Ref] = (),
) -> Ruling:
    with error_context(Ref.of(live)):
        ruling = await judge_recreation(cluster.clients, cluster.owner, live, desired, staying)
        if consent.permits(ruling, "recreate"):
            return ruling
        if consent.required and ruling.fate in (Fate.DELETE, Fate.HOLD):
            raise NotApprovedError(Reason.APPROVAL_REQUIRED, "recreating it needs approval")
        raise RevisionError(Reason.RECONCILIATION_FAILED, refusal(ruling))


async def start_replacing(cluster: ClusterContext, live: Object) -> bool:
    """Delete an object that the gate has let through. True if it is gone already."""
    ref = Ref.of(live)
    # Two runs of one Job must never overlap, so its Pods go first.
    propagation = "Foreground" if ref.kind == "Job" else "Background"
    with error_context(ref):
        # An object that is being taken over gets our labels first. The version refuses that if it
        # has changed hands since it was judged.
        if Owner.of(live) != cluster.owner:
            version = live["metadata"]["resourceVersion"]
            metadata = {"labels": cluster.owner.labels, "resourceVersion": version}
            live = await cluster.client.patch(ref, {"metadata": metadata})
        return await _delete_as_judged(cluster.client, live, propagation)


async def _delete_as_judged(client: Client, judged: Object, propagation: str) -> bool:
    """The object may have been written since, but not so that the gate would rule otherwise."""
    ref, uid, live = Ref.of(judged), judged["metadata"].get("uid", ""), judged
    for _ in range(DELETION_TRIES):
        # Somebody may be deleting it and orphaning its dependents, which our policy would undo.
        if "deletionTimestamp" in live["metadata"]:
            return False
        version = live["metadata"]["resourceVersion"]
        try:
            return await client.delete(
                ref, uid=uid, resource_version=version, propagation=propagation
            )
        except ApiError as exc:
            if exc.status != 409:
                raise
        if (current := await client.get(ref)) is None:
            return True
        if grounds_for_recreation(live := current) != grounds_for_recreation(judged):
            break
    raise RetryableError(Reason.RECONCILIATION_FAILED, "it changed just before its recreation")


async def replace(cluster: ClusterContext, live: Object, ruling: Ruling) -> None:
    """Delete an object that the gate has let through, and wait until it is gone."""
    ref = Ref.of(live)
    cluster.observed.objects.pop(ref, None)
    if ruling.detaches_claims:
        with error_context(ref):
            await detach_claims(cluster, ref)
    if await start_replacing(cluster, live):
        return
    if left := await waiting.gone(cluster, {ref: live["metadata"].get("uid", "")}):
        message = f"cannot be recreated yet: {waiting.describe(left)}"
        raise RetryableError(Reason.RECONCILIATION_FAILED, message, list(left))
