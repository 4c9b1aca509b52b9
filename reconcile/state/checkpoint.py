"""Makes a Bundle's progress on all its clusters durable.

Status is the one commit point. A remote cluster's inventory is too large for it, so that goes into
a Secret first, and status names its digest. So does the state of a large fleet: see `summaries`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime
from typing import Any

from api.v1alpha1 import (
    Bundle,
    BundleStatus,
    ClusterStatus,
    Inventory,
    InventoryEntry,
    KubeConfig,
    TargetStatus,
)
from api.v1alpha1.names import Reason
from reconcile.concurrency import each
from reconcile.state.format import pack_inventory
from reconcile.state.progress import MESSAGE_LENGTH, Progress, refs
from reconcile.state.secrets import StateStore, digests_in
from reconcile.state.summaries import as_published, summarized
from reconcile.status import in_progress
from reconcile.text.messages import clip, on_cluster, timestamp

# The name under which the Bundle's own cluster goes.
OWN = ""


def state_of(status: BundleStatus, cluster: str) -> TargetStatus | None:
    if cluster == OWN:
        return status
    return next((entry for entry in status.clusters or () if entry.name == cluster), None)


Write = Callable[[BundleStatus], Awaitable[None]]


class Checkpoint:
    def __init__(
        self, bundle: Bundle, store: StateStore, write: Write, write_progress: Write | None = None
    ) -> None:
        """The Bundle's status must be whole. Commits use `write_progress`, if there is one."""
        self.store = store
        self._bundle = bundle
        self._write = write
        self._write_progress = write_progress or write
        self._written = bundle.status
        self._published = as_published(bundle.status)
        self._named = digests_in(bundle.status)
        self._rollouts = bundle.status.rollouts
        self.promotion = bundle.status.promotion
        self._lock = asyncio.Lock()
        # How many commits were asked for, and how many of them a write has covered.
        self._asked = self._durable = 0
        self._progress: dict[str, Progress] = {}
        # The state of each Progress that `clusters` has taken in.
        self._taken_in: dict[str, TargetStatus] = {}
        # The listed clusters come first and in their order; those taken off the list follow.
        self.clusters = {c.name: ClusterStatus(name=c.name) for c in bundle.spec.clusters or ()}
        self.clusters |= {c.name: c for c in bundle.status.clusters or ()}
        for cluster in bundle.spec.clusters or ():
            self._describe(cluster.name, group=cluster.group)

    def note_selected(self, selected: Collection[str]) -> None:
        """Of the spec's clusters, selectors found these. Those that they found before have left."""
        listed = {cluster.name: cluster for cluster in self._bundle.spec.clusters or ()}
        for name, known in list(self.clusters.items()):
            if name in selected:
                cluster = listed[name]
                via = known.kube_config or cluster.kube_config
                self._describe(name, selected=True, labels=cluster.labels or None, kube_config=via)
            elif name in listed:
                self._describe(name, selected=None, labels=None)
            elif known.selected:
                self._describe(name, selected=False)

    def state(self, cluster: str) -> TargetStatus:
        if progress := self._progress.get(cluster):
            return progress.state
        return self._written if cluster == OWN else self.clusters[cluster]

    async def progress(self, cluster: str) -> Progress:
        """Raises StateError if a remote cluster's inventory cannot be read."""
        if cluster not in self._progress:
            if cluster == OWN:
                inventory = refs(self._written.inventory)
            else:
                digest = self.clusters[cluster].inventory_digest
                inventory = await self.store.inventory(digest) if digest else []
            self._progress.setdefault(
                cluster, Progress(self.state(cluster), inventory, self.commit)
            )
        return self._progress[cluster]

    def identity(self, cluster: str) -> str | None:
        """Of a remote cluster. The Bundle's own is told apart by the Bundle's UID."""
        return self.clusters[cluster].identity if cluster in self.clusters else None

    def identities(self) -> BundleStatus:
        """The part of status that a plan's id depends on, as it is now."""
        return BundleStatus(clusters=list(self.clusters.values()), rollouts=self._rollouts)

    def count_rollout(self) -> None:
        self._rollouts = (self._rollouts or 0) + 1

    def bind(self, cluster: str, kube_config: KubeConfig | None, identity: str) -> None:
        """Note which cluster holds the inventory, and how it is reached once it is unlisted."""
        self._describe(cluster, kube_config=kube_config, identity=identity)

    def report_ready(self, cluster: str, reason: Reason, message: str, now: datetime) -> None:
        known = self.clusters.get(cluster)
        self._report(cluster, reason, message, (known and known.ready_since) or timestamp(now))

    def report_unready(self, cluster: str, reason: Reason, message: str) -> None:
        self._report(cluster, reason, message, None)

    def reset(self, cluster: str) -> Progress:
        """Forget everything about the cluster."""
        progress = self._progress[cluster] = Progress(TargetStatus(), (), self.commit)
        progress.inventory_changed = True
        self._describe(cluster, identity=None, ready=False, ready_since=None)
        return progress

    def close(self, cluster: str) -> None:
        """The Bundle has nothing on the cluster any more."""
        self.reset(cluster)
        if cluster != OWN:
            del self._progress[cluster], self.clusters[cluster]

    async def commit(self) -> None:
        """The commits that queue up during a write share the next one."""
        self._asked = ticket = self._asked + 1
        async with self._lock:
            if ticket <= self._durable:
                return
            covered = self._asked
            status = await self.current()
            if busy := [(name, x) for name, x in self._progress.items() if x.activity]:
                (name, first), generation = busy[0], self._bundle.metadata.generation
                message, now = on_cluster(name, first.activity), datetime.now(UTC)
                status = in_progress(status, generation, message, now, first.activity_reason)
            await self.write(status, at_rest=False)
            self._durable = covered

    async def write(self, status: BundleStatus, *, at_rest: bool = True) -> None:
        status = await summarized(self.store, status, self._written, at_rest=at_rest)
        if (published := as_published(status)) != self._published:
            await (self._write if at_rest else self._write_progress)(published)
        self._written, self._published = status, published

    async def current(self) -> BundleStatus:
        """The status with each cluster's progress. The inventories that it names are stored."""
        fields: dict[str, Any] = {}
        changed = [
            (name, progress)
            for name, progress in self._progress.items()
            if name != OWN
            if progress.inventory_changed or progress.state is not self._taken_in.get(name)
        ]
        await each(changed, lambda item: self._take_in(*item))
        if own := self._progress.get(OWN):
            entries = [InventoryEntry(id=ref.id, v=ref.version) for ref in own.inventory]
            inventory = Inventory(entries=entries) if entries or own.state.history else None
            fields = _fields_of(own.state) | {"inventory": inventory}
        # A status that was restored from a backup counts the generations of the former object.
        if self._written.observed_generation > self._bundle.metadata.generation:
            fields["observed_generation"] = -1
        fields["promotion"] = self.promotion
        fields["clusters"] = list(self.clusters.values()) or None
        return self._written.model_copy(update=fields | {"rollouts": self._rollouts})

    def release(self) -> None:
        """After the pass. Each Progress holds `commit`, and that cycle would keep all its data."""
        self._progress.clear()

    async def tidy(self) -> None:
        """Delete the state that status no longer names."""
        keep = digests_in(self._written)
        await self.store.drop(sorted((self._named | self.store.saved) - keep))

    def _report(self, cluster: str, reason: Reason, message: str, ready_since: str | None) -> None:
        self._describe(
            cluster,
            ready=ready_since is not None,
            ready_since=ready_since,
            reason=reason.value,
            message=clip(message, MESSAGE_LENGTH),
        )

    def _describe(self, cluster: str, **fields: Any) -> None:
        """Set what only a remote cluster has."""
        if cluster == OWN:
            return
        # An entry that stays the same object is known to be unchanged without a comparison.
        known = self.clusters[cluster]
        if any(getattr(known, name) != value for name, value in fields.items()):
            self.clusters[cluster] = known.model_copy(update=fields)

    async def _take_in(self, cluster: str, progress: Progress) -> None:
        state = progress.state
        fields = _fields_of(state)
        if progress.inventory_changed:
            fields["inventory_digest"] = await self._store_inventory(progress)
        if self._progress.get(cluster) is progress:
            self._describe(cluster, **fields)
            self._taken_in[cluster] = state

    async def _store_inventory(self, progress: Progress) -> str | None:
        progress.inventory_changed = False
        if not progress.inventory:
            return None
        packed = pack_inventory(progress.inventory)
        try:
            await self.store.save(packed)
        except BaseException:
            progress.inventory_changed = True
            raise
        return packed.digest


def _fields_of(state: TargetStatus) -> dict[str, Any]:
    return {field: getattr(state, field) for field in TargetStatus.model_fields}
