"""The clusters that Bundles are on, and what is remembered of each Bundle on each of them."""

import asyncio
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from api.v1alpha1 import KubeConfig
from controller.runtime.informer import Key
from controller.runtime.watch_memory import WatchMemory
from controller.settings import Settings
from controller.telemetry.metrics import Metrics
from controller.watch.owned import OwnedObjects, OwnedObjectWatches
from controller.watch.referenced import References
from controller.watch.selected import Selections
from controller.watch.shared import Kind
from reconcile.cluster.connect import open_client
from reconcile.cluster.dependents import DependentLists
from reconcile.cluster.federated import FederatedCluster
from reconcile.cluster.observed import Observed
from reconcile.identity.broker import Identities
from reconcile.permits import Permits
from ssa.client import Client
from ssa.objects import Ref

_DRIFT_CHECKS_AT_ONCE = 16


class Place(NamedTuple):
    """A Bundle, and its name for a cluster."""

    key: Key
    cluster: str


class Triggers(NamedTuple):
    # Something that the Bundle read has changed.
    wake: Callable[[Key], None]
    # A watch that the Bundle relies on broke.
    blinded: Callable[[Key], None]
    # An object that the Bundle owns has changed.
    touched: Callable[[Place], None]


@dataclass(eq=False, slots=True)
class ClusterConnection:
    """Each has its own connections and permits, so one that is down holds up no other."""

    client: Client
    references: References
    observatory: OwnedObjectWatches
    permits: Permits
    drift_permits: Permits = field(default_factory=lambda: Permits(_DRIFT_CHECKS_AT_ONCE))
    presences: int = 0
    # Whether it is known what the credentials may watch.
    probed: bool = False
    dependents: DependentLists = field(default_factory=DependentLists)

    def confine(self) -> None:
        """Watch namespace by namespace, as credentials without cluster-wide rights must."""
        self.references.confined = self.observatory.confined = True

    async def stop_watching(self) -> None:
        await self.references.watches.aclose()
        await self.observatory.watches.aclose()


@dataclass(eq=False, slots=True)
class Presence:
    cluster: ClusterConnection
    observer: OwnedObjects
    observed: Observed
    # Objects that changed since drift repair last looked; None stands for any of them.
    touched: set[Ref | None] = field(default_factory=set)
    # Whether the cluster failed to answer when it was last asked who it is.
    unreachable: bool = False


class Clusters:
    def __init__(
        self,
        client: Client,
        namespace: str,
        settings: Settings,
        metrics: Metrics,
        triggers: Triggers,
    ) -> None:
        """`namespace` is the only one that is watched, if there is such a one."""
        self._settings = settings
        self._metrics = metrics
        self._triggers = triggers
        self._remote: dict[tuple[str, Hashable], ClusterConnection] = {}
        self._presences: dict[Key, dict[str, Presence]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._watch_memory = WatchMemory(settings.working_memory // 5)
        self.own = self._cluster(client, namespace)
        self.own_identity = ""
        self.selections = Selections(
            client, settings.watch_timeout, triggers.wake, triggers.blinded
        )
        self.identities = Identities(
            client,
            own=settings.tenancy.lends_identity_to_clusters,
            default_account=settings.tenancy.kubeconfig_account,
        )
        if namespace:
            self.own.confine()

    def remote(self, namespace: str, data: bytes, kube_config: KubeConfig) -> ClusterConnection:
        """Bundles of one namespace that have the same kubeconfig share a connection."""
        identity = namespace, hashlib.sha256(data).digest()
        if identity not in self._remote:
            client = open_client(
                data,
                kube_config,
                allow_exec=self._settings.tenancy.allow_exec,
                allow_insecure_tls=self._settings.tenancy.allow_insecure_tls,
                on_request=self._metrics.api_request,
            )
            self._remote[identity] = self._remote_cluster(client, namespace)
        return self._remote[identity]

    def federated(self, namespace: str, cluster: FederatedCluster) -> ClusterConnection:
        """As `remote`, for a cluster that is reached with workload identity."""
        if (namespace, cluster) not in self._remote:
            client = cluster.open(self._metrics.api_request)
            self._remote[namespace, cluster] = self._remote_cluster(client, namespace)
        return self._remote[namespace, cluster]

    def presences(self, key: Key) -> dict[str, Presence]:
        return self._presences.get(key, {})

    def bundle_count(self) -> int:
        return len(self._presences)

    def enter(self, place: Place, cluster: ClusterConnection) -> Presence:
        before = self.presences(place.key).get(place.cluster)
        if before and before.cluster is cluster:
            return before
        # After a kubeconfig was rotated, a repair may still be running with the old one, and a
        # pass must be able to interrupt it.
        observed = Observed(repair=before.observed.repair) if before else Observed()
        observed.repair.forget()
        observer = OwnedObjects(cluster.observatory, place.key, partial(self._touch, place))
        observer.on_listed = partial(self._relisted, place)
        cluster.presences += 1
        self.leave(place)
        presence = Presence(cluster, observer, observed)
        self._presences.setdefault(place.key, {})[place.cluster] = presence
        return presence

    def leave(self, place: Place) -> None:
        presences = self.presences(place.key)
        if (presence := presences.pop(place.cluster, None)) is None:
            return
        if not presences:
            del self._presences[place.key]
        cluster = presence.cluster
        presence.observer.close()
        cluster.presences -= 1
        if cluster is self.own:
            return
        if all(other.cluster is not cluster for other in presences.values()):
            cluster.references.retain(place.key, set())
        if not cluster.presences:
            self._remote = {k: other for k, other in self._remote.items() if other is not cluster}
            task = asyncio.create_task(_disconnect(cluster))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def release(self, key: Key) -> None:
        """Stop watching anything for the Bundle."""
        for name in list(self.presences(key)):
            self.leave(Place(key, name))
        self.own.references.retain(key, set())
        self.selections.retain(key, ())

    def is_blind(self, key: Key) -> bool:
        """Whether a watch that the Bundle relies on is failing."""
        if self.own.references.is_blind(key) or self.selections.is_blind(key):
            return True
        return any(
            presence.observer.is_blind or presence.cluster.references.is_blind(key)
            for presence in self.presences(key).values()
        )

    def watch_count(self) -> int:
        return self.selections.watch_count() + sum(
            len(cluster.references.watches.running) + len(cluster.observatory.watches.running)
            for cluster in (self.own, *self._remote.values())
        )

    async def aclose(self) -> None:
        remote = map(_disconnect, self._remote.values())
        await asyncio.gather(self.own.stop_watching(), *remote, *self._closing)
        await self.selections.aclose()
        await self.identities.aclose()

    def _remote_cluster(self, client: Client, namespace: str) -> ClusterConnection:
        client.may_write = self.own.client.may_write
        cluster = self._cluster(client, namespace)
        counter = partial(self._watch_memory.count, namespace)
        cluster.references.watches.counter = cluster.observatory.watches.counter = counter
        return cluster

    def _cluster(self, client: Client, owner_namespace: str) -> ClusterConnection:
        timeout, on_cache = self._settings.watch_timeout, partial(self._metrics.cache, "reference")
        wake, blinded, _ = self._triggers
        return ClusterConnection(
            client,
            References(client, timeout, wake, blinded, on_cache),
            OwnedObjectWatches(client, timeout, owner_namespace, wake, blinded),
            Permits(self._settings.pacing.concurrent),
        )

    def _relisted(self, place: Place, kind: Kind) -> None:
        presence = self._presences[place.key][place.cluster]
        kind_of = presence.cluster.observatory.kind_of
        refs = [ref for ref in presence.observed.objects if kind_of(ref) == kind]
        for ref in presence.observed.relisted(refs, presence.observer.peek):
            self._touch(place, ref)

    def _touch(self, place: Place, ref: Ref | None) -> None:
        presence = self._presences[place.key][place.cluster]
        presence.touched.add(ref)
        if presence.unreachable and ref is None:
            # A watch is back, so the retry need not wait out its backoff.
            presence.unreachable = False
            self._triggers.wake(place.key)
        self._triggers.touched(place)


async def _disconnect(cluster: ClusterConnection) -> None:
    await cluster.stop_watching()
    await cluster.client.aclose()
