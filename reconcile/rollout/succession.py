"""Finds out whether other Bundles want what a plan would delete, and has it handed over instead.

One commit can rename, split or merge Bundles. Its changes reach the controller one by one, and the
Bundle that gives up an object may have its pass before the one that takes it.
"""

import time

from api.v1alpha1 import Bundle
from reconcile.concurrency import each
from reconcile.errors import error_context
from reconcile.heirs import Heir
from reconcile.kinds import CRD, NAMESPACE
from reconcile.plan import Plan, with_heirs
from reconcile.removal_plan import RunDeleteHooks
from reconcile.revision import InstanceRevision, Owner
from reconcile.rollout.attachment import Attachment
from reconcile.rollout.rendering import HEIR_PATIENCE
from reconcile.state.progress import InstanceKey
from ssa.objects import Ref

# Seconds from the start of a pass for the rest of a commit to arrive. A Kustomization may apply
# the new Bundle some time after a source has given the old one its new files.
_SAME_COMMIT = 1.0
_SAME_COMMIT_UNDER_FLUX = 5.0
_POLL_SECONDS = 1.0


async def with_handovers(at: Attachment, plan: Plan) -> Plan:
    if not plan.removal or plan.rollback:
        return plan
    due = at.context.started + _same_commit(at.bundle)
    if (delay := due - time.monotonic()) > 0:
        await at.context.pause(delay)
    deadline = due + HEIR_PATIENCE.total_seconds()
    heirs = await at.context.heirs(at.cluster.name)
    while time.monotonic() < deadline and (unsure := _unsure(heirs, plan)):
        at.progress.announce(
            at.cluster.mask(f"waiting to see whether Bundle {unsure.owner} takes objects over")
        )
        await at.progress.commit()
        await at.context.pause(_POLL_SECONDS)
        heirs = await at.context.heirs(at.cluster.name)
    hooked = {s.instance.key: s.instance for s in plan.removal if isinstance(s, RunDeleteHooks)}
    adopted = {key for key, instance in hooked.items() if await _was_adopted(at, instance)}
    return with_heirs(plan, at.state, heirs, adopted)


def _same_commit(bundle: Bundle) -> float:
    under_flux = "kustomize.toolkit.fluxcd.io/name" in bundle.metadata.labels
    return _SAME_COMMIT_UNDER_FLUX if under_flux else _SAME_COMMIT


def _unsure(heirs: list[Heir], plan: Plan) -> Heir | None:
    """A sibling that cannot be rendered yet, unless the spec of one already settles the matter."""
    declared: set[InstanceKey] = {key for heir in heirs for key in heir.keys}
    if plan.is_uninstall and declared.issuperset(plan.removed):
        return None
    return next((heir for heir in heirs if heir.may_render_soon), None)


async def _was_adopted(at: Attachment, instance: InstanceRevision) -> bool:
    """Whether the instance lives on in another Bundle. Its delete hooks could ruin it there."""

    async def is_taken(ref: Ref) -> bool:
        with error_context(ref):
            live = await at.cluster.client.get(ref)
        return live is not None and Owner.of(live) not in (None, at.cluster.owner)

    refs = [r for r in map(Ref.of, instance.objects()) if r.group_kind not in (NAMESPACE, CRD)]
    return any(await each(refs, is_taken))
