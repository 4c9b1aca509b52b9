"""Binds each inventory to the identity of its cluster, so that it is never used against another."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from api.v1alpha1 import Bundle, KubeConfig, names
from api.v1alpha1.names import Reason
from reconcile.cluster.connect import is_same_cluster
from reconcile.cluster.context import ClusterContext
from reconcile.context import PassContext
from reconcile.errors import StateError, error_context, own_words
from reconcile.outcome import Notice
from reconcile.revision import Owner, digest_of
from reconcile.rollout.attachment import Attachment
from reconcile.state.checkpoint import OWN, Checkpoint
from reconcile.state.progress import Progress
from reconcile.text.messages import annotate_advice, join_first
from ssa.errors import ApiError
from ssa.objects import Ref


def abandoned(bundle: Bundle) -> set[str]:
    listed = bundle.metadata.annotations.get(names.ABANDON, "").split(",")
    return {name.strip() for name in listed} - {OWN}


def abandon_hint(cluster: str) -> str:
    return f"to leave its objects behind, {annotate_advice(names.ABANDON, cluster)}"


def retired(bundle: Bundle, checkpoint: Checkpoint) -> list[str]:
    """Clusters that the Bundle has been on, and that its spec no longer names or selects."""
    if not bundle.spec.is_fleet:
        return list(checkpoint.clusters)
    listed = {cluster.name for cluster in bundle.spec.clusters or ()}
    own = [OWN] if checkpoint.state(OWN).history else []
    return own + [name for name in checkpoint.clusters if name not in listed]


def governing(bundle: Bundle, checkpoint: Checkpoint, name: str) -> Bundle:
    """The Bundle with the gates that hold on that cluster."""
    known = checkpoint.clusters.get(name)
    bundle = bundle.for_group(known.group if known else None)
    return bundle.with_manual_approval() if is_unmatched(bundle, checkpoint, name) else bundle


def is_unmatched(bundle: Bundle, checkpoint: Checkpoint, name: str) -> bool:
    """Whether it may have left by a slip in a label or a selector, which must delete nothing.

    That includes a cluster that was listed before, and that a new selector was meant to match.
    """
    if (known := checkpoint.clusters.get(name)) and known.selected is not None:
        return not known.selected
    return bool(bundle.spec.cluster_selectors) and name in retired(bundle, checkpoint)


async def connect(
    bundle: Bundle,
    context: PassContext,
    checkpoint: Checkpoint,
    name: str,
    kube_config: KubeConfig | None,
) -> ClusterContext:
    cluster = await context.connect(name, kube_config)
    bundle = governing(bundle, checkpoint, name)
    return cluster if cluster.bundle is bundle else replace(cluster, bundle=bundle)


async def attach(
    bundle: Bundle,
    context: PassContext,
    checkpoint: Checkpoint,
    name: str,
    kube_config: KubeConfig | None,
) -> Attachment:
    """Connect to a cluster and read its progress, after making sure that they belong together."""
    cluster = await connect(bundle, context, checkpoint, name, kube_config)
    if name == OWN:
        cluster.had(checkpoint.store, checkpoint.state(OWN))
        return Attachment(context, checkpoint, cluster, await checkpoint.progress(OWN))
    identity = await context.identity(name)
    try:
        progress = await checkpoint.progress(name)
        if progress.state.history:
            _require_bound(checkpoint, name, identity)
    except StateError as exc:
        if name not in abandoned(bundle):
            raise exc.reworded(f"{exc.message}; or, {abandon_hint(name)}") from None
        await record_leftovers(bundle, context, checkpoint, name)
        progress = checkpoint.reset(name)
        await cluster.observed.forget()
    checkpoint.bind(name, kube_config, identity)
    cluster.had(checkpoint.store, progress.state)
    return Attachment(context, checkpoint, cluster, progress)


async def confirm(context: PassContext, checkpoint: Checkpoint, cluster: str) -> None:
    """Raises unless the cluster still answers, and is still the one that was attached."""
    if cluster != OWN:
        _require_bound(checkpoint, cluster, await context.identity(cluster))


def _require_bound(checkpoint: Checkpoint, cluster: str, identity: str) -> None:
    if not is_same_cluster(checkpoint.clusters[cluster].identity, identity):
        raise StateError(
            Reason.RECONCILIATION_FAILED,
            "the kubeconfig now leads to another cluster than the one that holds the objects; "
            "restore it, and give the new cluster a name of its own",
        )


def twins(bundle: Bundle, checkpoint: Checkpoint, cluster: str) -> list[str]:
    """The other entries of spec.clusters that lead to the same cluster."""
    if cluster == OWN:
        return []
    mine = checkpoint.clusters[cluster].identity
    others = (entry.name for entry in bundle.spec.clusters or () if entry.name != cluster)
    return [name for name in others if is_same_cluster(checkpoint.clusters[name].identity, mine)]


async def former_names(at: Attachment) -> list[str]:
    """The entries that lead to this cluster and have left the spec, but still have objects."""
    context, checkpoint, given_up = at.context, at.checkpoint, abandoned(at.bundle)
    others = [name for name in retired(at.bundle, checkpoint) if name not in given_up]
    if not others:
        return []
    mine = await identity_of(context, checkpoint, at.cluster.name)
    theirs = {name: await identity_of(context, checkpoint, name) for name in others}
    return [name for name, identity in theirs.items() if is_same_cluster(mine, identity)]


async def take_over_former_names(at: Attachment, orphans: bool) -> None:
    """The cluster may have been renamed. Cleaning up the old name would delete our objects."""
    # With a history of its own this is a second entry, which would prune the other's objects.
    if not (at.state.history and orphans):
        for name in await former_names(at):
            if not is_unmatched(at.bundle, at.checkpoint, name):
                await _take_over(at, name, lambda _: True)


async def take_over_unmatched(at: Attachment, rendered: Sequence[Ref]) -> bool:
    """A new entry is an unmatched cluster under another name only if it renders its objects.

    Otherwise it is a second entry for that API server, and would prune what must be kept.
    """
    for name in () if at.state.history else await former_names(at):
        if await _take_over(at, name, lambda former: any(map(former.tracks, rendered))):
            return True
    return False


async def _take_over(at: Attachment, name: str, is_renamed: Callable[[Progress], bool]) -> bool:
    bundle, checkpoint = at.bundle, at.checkpoint
    former = await checkpoint.progress(name)
    # Another entry for the same cluster may have taken the old name over during these reads.
    if name not in retired(bundle, checkpoint) or not is_renamed(former):
        return False
    at.progress.take_over(former)
    checkpoint.close(name)
    return True


async def hand_to_twin(
    bundle: Bundle, context: PassContext, checkpoint: Checkpoint, name: str
) -> bool:
    """False unless the Bundle stays on that cluster under another name, which then prunes.

    An uninstall would run delete hooks and remove instance records that the other entry needs.
    """
    theirs = await identity_of(context, checkpoint, name)
    staying = [c.name for c in bundle.spec.clusters or ()] if bundle.spec.is_fleet else [OWN]
    for twin in staying:
        if is_same_cluster(await identity_of(context, checkpoint, twin), theirs):
            former, heir = await checkpoint.progress(name), await checkpoint.progress(twin)
            heir.take_over(former)
            context.wake(Owner(bundle.namespace, bundle.name))
            return True
    return False


async def identity_of(context: PassContext, checkpoint: Checkpoint, cluster: str) -> str | None:
    return await context.identity(OWN) if cluster == OWN else checkpoint.identity(cluster)


async def record_leftovers(
    bundle: Bundle, context: PassContext, checkpoint: Checkpoint, cluster: str
) -> None:
    """Record what stays on a cluster, in an event and a ConfigMap that outlives the Bundle."""
    try:
        left = (await checkpoint.progress(cluster)).inventory
        what = f"{len(left)} objects ({join_first(left, 20, ', ')})"
    except StateError as exc:
        left, what = [], f"objects that cannot be listed ({exc.message})"
    identity = await identity_of(context, checkpoint, cluster) or ""
    data = {"cluster": cluster, "identity": identity, "objects": "\n".join(map(str, left))}
    ref = Ref.to("v1", "ConfigMap", bundle.namespace, f"{bundle.name}-left-{digest_of(data, 8)}")
    metadata = {
        "name": ref.name,
        "namespace": ref.namespace,
        "labels": {names.ABANDON: bundle.name},
    }
    where = f"; they are listed in {ref}"
    with error_context(ref):
        try:
            record = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
            await context.services.client.apply(record, names.FIELD_MANAGER)
        except ApiError as exc:
            # A namespace that is being deleted takes nothing new, and must not be kept waiting.
            if exc.status != 403:
                raise
            where = ""
    name = f"cluster {cluster}" if cluster else "the Bundle's own cluster"
    context.notify(Notice(Reason.ABANDONED, own_words(f"left {what} on {name}{where}"), error=True))
