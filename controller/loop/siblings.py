"""What the other Bundles of a namespace want, for a pass that is about to delete objects.

Only a Bundle that is behind can want something that it has not got: one that is not Ready on its
current spec, or that waits for a pass. `other_shards.py` tells the same of other shards.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property, partial

from cachetools import TTLCache

from api.v1alpha1 import Bundle, ClusterStatus, KubeConfig
from controller.loop.environment import Environment
from controller.loop.other_shards import OtherShards
from controller.loop.parsing import usable
from controller.runtime.groups import Groups
from controller.runtime.informer import Key
from reconcile.cluster.connect import acting_as, is_same_cluster
from reconcile.cluster.selection import select_one
from reconcile.concurrency import each
from reconcile.heirs import Heir
from reconcile.rollout.rendering import wanted_by
from reconcile.shared_work import SharedWork
from reconcile.state.checkpoint import OWN
from reconcile.state.secrets import StateStore
from reconcile.state.summaries import read_fleet
from ssa.client import Client
from ssa.objects import Object

_REMEMBERED_REFS = 200_000
_REMEMBERED_SECONDS = 30


class Siblings:
    def __init__(self, env: Environment) -> None:
        self._env = env
        # The Bundles that wait for a pass or are having one.
        self._behind: Groups[str, Key] = Groups()
        self._changes: Counter[Key] = Counter()
        self.wake: Callable[[Key], None] = lambda _key: None
        # One commit can have every Bundle of a namespace prune, and each ask about all the others.
        self._known: TTLCache[Hashable, Heir] = TTLCache(
            _REMEMBERED_REFS, _REMEMBERED_SECONDS, getsizeof=lambda heir: 1 + len(heir.refs or ())
        )
        self._asking: SharedWork[Heir] = SharedWork()

    @cached_property
    def _other_shards(self) -> OtherShards | None:
        env = self._env
        if env.other_shards or not env.settings.label_selector:
            return env.other_shards
        return OtherShards(env.services, env.bundles, env.namespace, env.settings.watch_timeout)

    def changed(self, key: Key) -> None:
        """The Bundle, or something that it reads, has changed."""
        cached = self._env.bundles.get(key)
        self._behind.put(key[0], key, bool(cached and not cached.intent.deleted))
        self._changes[key] += 1
        if self._other_shards:
            self._other_shards.recheck(key)

    def caught_up(self, key: Key) -> None:
        self._behind.put(key[0], key, False)
        if self._env.bundles.get(key) is None:
            del self._changes[key]
        if self._other_shards:
            self._other_shards.watch_while_needed()

    async def dependents(self, key: Key) -> list[Key]:
        """The Bundles of any shard whose dependsOn names this one."""
        if self._other_shards:
            return sorted(await self._other_shards.dependents(key))
        return sorted(self._env.bundles.dependents(key))

    async def heirs(
        self, key: Key, client: Client, remote: tuple[KubeConfig, str | None] | None
    ) -> list[Heir]:
        """`client` reaches the cluster. A remote one is given by its kubeconfig and identity."""

        async def ask(raw: Callable[[], Object], version: Hashable) -> Heir | None:
            memo = version, client.server
            if known := self._known.get(memo):
                return known
            if (sibling := usable(raw())) is None:
                return None
            if remote:
                sibling = await self._with_clusters(sibling, remote[0])
            if (place := _place(sibling, remote)) is None:
                return None
            account = self._env.settings.tenancy.default_service_account
            acting = acting_as(client, sibling, account)
            heir = await self._asking.join(
                memo, partial(wanted_by, self._env.services, sibling, acting, *place)
            )
            if heir.refs is not None and len(heir.refs) < _REMEMBERED_REFS:
                self._known[memo] = heir
            return heir

        found = await each(await self._candidates(key), lambda candidate: ask(*candidate))
        return [heir for heir in found if heir]

    async def _with_clusters(self, sibling: Bundle, kube_config: KubeConfig) -> Bundle:
        """Its selectors may match this kubeconfig before its status says so."""
        services = self._env.services
        store = StateStore(services.client, sibling, services.stored)
        sibling, _ = await read_fleet(store, sibling)
        if not sibling.spec.cluster_selectors:
            return sibling
        found = await select_one(sibling, services.client, kube_config)
        is_new = found and all(found.name != known.name for known in sibling.spec.clusters or ())
        return sibling.with_selected([found] if found and is_new else [])

    async def _candidates(self, key: Key) -> list[tuple[Callable[[], Object], Hashable]]:
        """Each with a value that changes whenever what it wants may have."""
        bundles, found = self._env.bundles, list[tuple[Callable[[], Object], Hashable]]()
        if self._other_shards:
            behind = await self._other_shards.behind(key)
            found += [(cached.raw, version) for cached, version in behind]
        if not bundles.informer.synced:
            return found + [
                (cached.raw, (cached.intent, self._changes[other]))
                async for other, cached in bundles.listed(key[0])
                if other != key and not cached.intent.deleted
                if not cached.ready or self._behind.has(key[0], other)
            ]
        for other in sorted((self._behind.of(key[0]) | bundles.unready(key[0])) - {key}):
            if (cached := bundles.get(other)) and not cached.intent.deleted:
                found.append((cached.raw, (cached.intent, self._changes[other])))
        return found


def _place(sibling: Bundle, remote: tuple[KubeConfig, str | None] | None) -> tuple[str, str] | None:
    """The sibling's name and group for the cluster, if it delivers there."""
    if remote is None:
        return None if sibling.spec.is_fleet else (OWN, "")
    bound: dict[str, ClusterStatus] = {c.name: c for c in sibling.status.clusters or ()}
    for listed in sibling.spec.clusters or ():
        identity = bound[listed.name].identity if listed.name in bound else None
        if listed.kube_config == remote[0] or is_same_cluster(identity, remote[1]):
            return listed.name, listed.group or ""
    return None
