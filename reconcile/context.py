"""What a pass needs from the process that runs it."""

import asyncio
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from typing import Protocol

from api.v1alpha1 import BundleStatus, KubeConfig
from reconcile.analysis.counting import CheckResult
from reconcile.analysis.prometheus import PrometheusClient
from reconcile.cluster.context import ClusterContext
from reconcile.heirs import Heir
from reconcile.inputs.resolver import Resolver
from reconcile.outcome import Notice
from reconcile.reader import Reader
from reconcile.revision import Owner
from reconcile.state.format import Packed
from reconcile.state.listing import StateLists
from reconcile.state.secrets import Cache
from reconcile.timoni.module import ModuleRenderer
from ssa.client import Client
from ssa.objects import Ref


@dataclass(frozen=True, slots=True)
class Services:
    """Shared by all Bundles."""

    # The controller's own rights, in its own cluster.
    client: Client
    resolver: Resolver
    modules: ModuleRenderer
    stored: Cache
    # Renders by Bundle UID and fingerprint of the inputs.
    renders: MutableMapping[tuple[str, str], Packed]
    no_cross_namespace_refs: bool = False
    prometheus: PrometheusClient = field(default_factory=PrometheusClient)
    # Told of each check of an analysis, with the Bundle's namespace and name.
    on_check: Callable[[str, str, CheckResult], None] = lambda *_: None
    state_lists: StateLists = field(default_factory=StateLists)


class PassContext(Protocol):
    """One pass over one Bundle."""

    services: Services
    # The controller's own rights: for sources, and references in the Bundle's namespace.
    reader: Reader
    # The Bundle's identity in its own cluster.
    home_reader: Reader
    # Set when something that the pass has read changes.
    poked: asyncio.Event
    # Whether registry tags are due to be looked up again.
    refresh: bool
    # Seconds for which new inputs do not end the pass. Inputs that keep changing would otherwise
    # end every pass before it has applied anything.
    patience: float
    # When the pass began, by time.monotonic.
    started: float

    async def connect(self, cluster: str, kube_config: KubeConfig | None) -> ClusterContext:
        """Raises ReconcileError if the kubeconfig or the ServiceAccount is unusable."""

    async def identity(self, cluster: str) -> str:
        """Identify the cluster that `connect` reached, or the own one."""

    async def matching(self, kind: str, label_selector: str) -> frozenset[str]:
        """Names of Secrets or ConfigMaps beside the Bundle, which is woken once others match."""

    async def confirm_current(self) -> None:
        """Raises Superseded if the Bundle was edited. From now on, reads bypass the watches."""

    async def pause(self, seconds: float) -> None:
        """Sleep, and let another pass start meanwhile."""

    async def heirs(self, cluster: str) -> list[Heir]:
        """What the namespace's other Bundles want on that cluster, if they may not have it yet."""

    def wake(self, sibling: Owner) -> None:
        """Queue a pass of another Bundle."""

    def expect_leftovers(self) -> None:
        """Have state Secrets that status does not name looked for after this pass."""

    async def dependents(self) -> list[Ref]:
        """The Bundles whose dependsOn names this one."""

    async def write_status(self, status: BundleStatus) -> None: ...

    async def write_progress(self, status: BundleStatus) -> None:
        """Raises Superseded instead, if the Bundle turns out to be suspended or steered anew.

        Status would say that a plan has passed gates which it has never met.
        """

    def notify(self, notice: Notice) -> None: ...

    def rendered(self, seconds: float, ok: bool) -> None: ...
