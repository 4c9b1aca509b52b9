"""Gives one pass its clusters, readers and permits: the controller's `PassContext`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from api.v1alpha1 import Bundle, BundleStatus, KubeConfig
from api.v1alpha1.names import Reason
from controller.loop.cluster_pool import ClusterConnection, Clusters, Place
from controller.loop.environment import Environment
from controller.loop.siblings import Siblings
from controller.loop.status_writer import BundleWriter
from controller.runtime.admission import Pauses
from controller.runtime.informer import Key
from controller.watch.bundles import BundleIntent, Bundles
from controller.watch.referenced import Reading, References, Subject
from controller.watch.selected import Query
from controller.watch.shared import Kind
from reconcile.bundle_refs import bundle_ref
from reconcile.cluster.connect import acting_as, identify, is_confined, read_kubeconfig
from reconcile.cluster.context import ClusterContext
from reconcile.cluster.federated import read_federated
from reconcile.conditions import current_ready
from reconcile.errors import ReconcileError, RetryableError, Superseded, error_context
from reconcile.heirs import Heir
from reconcile.outcome import Notice
from reconcile.permits import Rank
from reconcile.reader import Reader
from reconcile.revision import Owner
from reconcile.state.checkpoint import OWN
from reconcile.status import is_requested
from ssa.client import Client
from ssa.objects import Object, Ref

# A pass whose cluster takes longer than this to answer makes room for another.
_SLOW_SECONDS = 0.5
_WATCH_SECONDS, _POLL_SECONDS = 10.0, 0.1


@dataclass(frozen=True, slots=True)
class Turn:
    """What the scheduler tells a pass, and wants to hear from it."""

    # Whether something happened, as opposed to a timer running out.
    urgent: bool
    rank: Rank
    # Called when the pass begins to wait for a cluster, so that another may start.
    waiting: Callable[[], None]
    poked: asyncio.Event = field(default_factory=asyncio.Event)
    # Seconds for which new content does not end the pass.
    patience: float = 0.0
    pauses: Pauses = field(default_factory=Pauses)


class ControllerPassContext:
    def __init__(
        self,
        env: Environment,
        clusters: Clusters,
        bundle: Bundle,
        writer: BundleWriter,
        turn: Turn,
        siblings: Siblings | None = None,
    ) -> None:
        self._env = env
        self._clusters = clusters
        self._bundle = bundle
        self._key = bundle.namespace, bundle.name
        self._writer = writer
        self._turn = turn
        self._siblings = siblings or Siblings(env)
        self._kube_configs: dict[str, KubeConfig] = {}
        self.started = time.monotonic()
        self.may_have_leftovers = False
        self._readings: list[Reading] = []
        self._queries: set[Query] = set()
        self._fresh = is_requested(bundle) or current_ready(bundle) is None
        # A source publishes in its own time, so a new Bundle cannot count on a certain artifact.
        # An upgrade could pair its new values with a module that was replaced a moment ago.
        self._fresh_sources = bool(bundle.status.conditions) or is_requested(bundle)
        self.services = env.services
        self.poked, self.patience = turn.poked, turn.patience
        self.refresh = self._fresh or not turn.urgent
        self._home = self._acting(clusters.own)
        self.reader: Reader = self._reading(clusters.own, clusters.own.client)
        self.home_reader: Reader = self._reading(clusters.own, self._home)

    async def connect(self, cluster: str, kube_config: KubeConfig | None) -> ClusterContext:
        clusters, bundle = self._clusters, self._bundle
        place = Place(self._key, cluster)
        if kube_config:  # What is known of a remote cluster is stored under no permit.
            await self._writer.finalizer_added()
        try:
            target = await self._target(kube_config)
        except ReconcileError as exc:
            # Drift repair must not go on with an identity that was taken away.
            if exc.status is None:
                clusters.leave(place)
            raise
        client = self._home if target is clusters.own else self._acting(target)
        presence = clusters.enter(place, target)
        if kube_config:
            self._kube_configs[cluster] = kube_config
        presence.observer.on_wait = self._turn.waiting
        return ClusterContext(
            bundle,
            cluster,
            client,
            self._home,
            self._reading(target, client),
            presence.observer,
            presence.observed,
            self._env.checks,
            partial(self._permit, target),
            self._confirm_settings,
            dependents=target.dependents,
        )

    async def identity(self, cluster: str) -> str:
        clusters = self._clusters
        if cluster == OWN:
            clusters.own_identity = clusters.own_identity or await identify(clusters.own.client)
            return clusters.own_identity
        if (presence := clusters.presences(self._key).get(cluster)) is None:
            raise RetryableError(Reason.RECONCILIATION_FAILED, "its kubeconfig was taken away")
        target = presence.cluster
        slow = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._turn.waiting)
        try:
            identity = await identify(target.client)
            if not target.probed and await is_confined(target.client):
                target.confine()
        except ReconcileError:
            presence.unreachable = True
            raise
        finally:
            slow.cancel()
        target.probed, presence.unreachable = True, False
        return identity

    async def matching(self, kind: str, label_selector: str) -> frozenset[str]:
        query = Query(Kind("v1", kind, self._bundle.namespace), label_selector)
        self._queries.add(query)
        return await self._clusters.selections.names(self._key, query, self._fresh)

    async def confirm_current(self) -> None:
        live = await self._env.bundles.read(self._key)
        if live is None or BundleIntent.of(live) != self._writer.intent:
            raise Superseded
        await self._writer.confirm_status(live)
        self._fresh = self._fresh_sources = True
        for reading in self._readings:
            reading.fresh = reading.fresh_sources = True

    async def pause(self, seconds: float) -> None:
        await self._turn.pauses.sleep(seconds, self._turn.waiting)

    async def heirs(self, cluster: str) -> list[Heir]:
        await self._await_watch()
        if cluster == OWN:
            return await self._siblings.heirs(self._key, self._clusters.own.client, None)
        remote = self._kube_configs[cluster], await self.identity(cluster)
        client = self._clusters.presences(self._key)[cluster].cluster.client
        return await self._siblings.heirs(self._key, client, remote)

    def wake(self, sibling: Owner) -> None:
        self._siblings.wake((sibling.namespace, sibling.name))

    def expect_leftovers(self) -> None:
        self.may_have_leftovers = True

    async def dependents(self) -> list[Ref]:
        return [bundle_ref(*key) for key in await self._siblings.dependents(self._key)]

    async def write_status(self, status: BundleStatus) -> None:
        await self._writer.status(status)

    async def write_progress(self, status: BundleStatus) -> None:
        await self._writer.status(status, unless_steered=True)

    def notify(self, notice: Notice) -> None:
        self._env.notify({"metadata": self._bundle.metadata.dump()}, notice)

    def rendered(self, seconds: float, ok: bool) -> None:
        self._env.metrics.render(seconds, ok)

    def settle(self, status: BundleStatus) -> None:
        """After a whole pass, stop watching what it had no use for."""
        clusters, key = self._clusters, self._key
        kept = {cluster.name for cluster in status.every_cluster()}
        if status.history or not self._bundle.spec.is_fleet:
            kept.add(OWN)
        for name in clusters.presences(key).keys() - kept:
            clusters.leave(Place(key, name))
        presences = clusters.presences(key).values()
        for presence in presences:
            presence.observer.on_wait = None
        used: dict[References, set[Subject]] = defaultdict(set)
        for reading in self._readings:
            used[reading.references] |= reading.subjects
        for cluster in {clusters.own, *(presence.cluster for presence in presences)}:
            cluster.references.retain(key, used[cluster.references])
        clusters.selections.retain(key, self._queries)

    async def _await_watch(self) -> None:
        """A watch that has not shown our own last write may lack other Bundles too."""
        bundles, deadline = self._env.bundles, time.monotonic() + _WATCH_SECONDS
        version = bundles.resource_version(self._key) or ""
        while bundles.informer.synced and not bundles.has_shown(self._key, version):
            if time.monotonic() > deadline:
                message = (
                    "the watch on Bundles is behind, so nothing is deleted that another Bundle "
                    "may want; if this lasts, see the controller's log"
                )
                raise RetryableError(Reason.PRUNE_FAILED, message)
            await self.pause(_POLL_SECONDS)

    async def _confirm_settings(self) -> None:
        live = await confirm_settings(self._env.bundles, self._key, self._writer.intent)
        await self._writer.confirm_status(live)

    async def _target(self, kube_config: KubeConfig | None) -> ClusterConnection:
        if kube_config is None:
            await self._require_account()
            return self._clusters.own
        if source := kube_config.config_map_ref:
            namespace, identities = self._bundle.namespace, self._clusters.identities
            found = await read_federated(self.reader, namespace, source.name, identities)
            return self._clusters.federated(namespace, found)
        data = await read_kubeconfig(self.reader, self._bundle.namespace, kube_config)
        return self._clusters.remote(self._bundle.namespace, data, kube_config)

    def _acting(self, cluster: ClusterConnection) -> Client:
        default = self._env.settings.tenancy.default_service_account
        return acting_as(cluster.client, self._bundle, default)

    def _reading(self, cluster: ClusterConnection, client: Client) -> Reading:
        reading = Reading(cluster.references, self._key, client, self._fresh)
        reading.fresh_sources = self._fresh_sources
        self._readings.append(reading)
        return reading

    @asynccontextmanager
    async def _permit(self, cluster: ClusterConnection) -> AsyncIterator[None]:
        """A pass first writes under a permit, so nothing is written before the finalizer."""
        await self._writer.finalizer_added()
        async with cluster.permits.hold(self._turn.rank):
            yield

    async def _require_account(self) -> None:
        """The API server honours the bindings of an account even after it is deleted."""
        default = self._env.settings.tenancy.default_service_account
        if not (name := self._bundle.spec.service_account_name or default):
            return
        ref = Ref.to("v1", "ServiceAccount", self._bundle.namespace, name)
        with error_context(ref):
            if await self.reader.get(ref) is None:
                message = "it does not exist, and the Bundle acts as it; create it"
                raise RetryableError(Reason.ACCESS_DENIED, message)


async def confirm_settings(bundles: Bundles, key: Key, intent: BundleIntent) -> Object:
    """The live Bundle. Raises Superseded if it was suspended, deleted or otherwise steered."""
    live = await bundles.read(key)
    if live is None or not BundleIntent.of(live).steers_like(intent):
        raise Superseded
    return live
