"""One cluster's part in a rollout: its work, and the first thing that stopped it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from api.v1alpha1 import Bundle, KubeConfig
from reconcile import binding
from reconcile.delivery import Delivery, Work
from reconcile.errors import ReconcileError
from reconcile.host import Host
from reconcile.inputs.resolver import Inputs
from reconcile.journal import OWN, Journal
from reconcile.ledger import head
from reconcile.memory import Findings
from reconcile.outcome import Standing, Verdict
from reconcile.pinning import Pinning
from reconcile.plan import has_started
from reconcile.preview import Preview, preview
from reconcile.status import is_requested
from reconcile.wording import clip, timestamp


@dataclass(slots=True)
class Member:
    name: str = OWN
    group: str = ""
    kube_config: KubeConfig | None = None
    delivery: Delivery | None = None
    inputs: Inputs | None = None
    work: Work | None = None
    verdict: Verdict | None = None
    findings: Findings = field(default_factory=Findings)
    _preview: Preview | None = None

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Make an error this cluster's verdict, so that the others go on."""
        try:
            yield
        except ReconcileError as exc:
            self.stop(Verdict.of(type(exc)(exc.reason, self.mask(exc.message))))

    def stop(self, verdict: Verdict) -> None:
        self.verdict, self.work = verdict, None

    def mask(self, text: str) -> str:
        return self.delivery.site.mask(text) if self.delivery else text

    @property
    def starts_content(self) -> bool:
        """Whether the work would put content on the cluster that no earlier pass has begun."""
        work, delivery = self.work, self.delivery
        return bool(
            work
            and delivery
            and not (work.rollback or has_started(delivery.ledger.state, work.plan))
        )

    @property
    def starts_inputs(self) -> bool:
        """As `starts_content`, but true also for new inputs that render the same."""
        if self.work is None or self.delivery is None or self.work.rollback:
            return False
        newest = head(self.delivery.ledger.state)
        return newest is None or newest.inputs != self.work.entry.inputs

    @property
    def is_reviewable(self) -> bool:
        """Whether the work changes objects, and has not been approved."""
        if self.work is None or self.delivery is None or self.work.rollback:
            return False
        plan = self.work.plan
        approved = self.delivery.ledger.state.approved == plan.revision.id
        return not approved and bool(plan.new_content or plan.stale)

    async def prepare(self, bundle: Bundle, host: Host, journal: Journal, pinning: Pinning) -> None:
        with self.failing():
            journal.describe(self.name, group=self.group or None)
            site, ledger = await binding.attach(bundle, host, journal, self.name, self.kube_config)
            await binding.succeed(bundle, host, journal, self.name, ledger)
            if is_requested(bundle):
                async with site.memory.lock:
                    site.memory.forget()
                for entry in ledger.state.history or ():
                    journal.store.uncache(entry.digest)
            self.delivery = Delivery(host, journal, site, ledger)
            inputs = await pinning.inputs(site, self.group)
            self.inputs = None if isinstance(inputs, ReconcileError) else inputs
            self.work = await self.delivery.choose(inputs)

    async def preview(self) -> Preview | None:
        """None if the cluster did not answer, which is then its verdict."""
        if self._preview is None and self.work and self.delivery:
            site, state = self.delivery.site, self.delivery.ledger.state
            with self.failing():
                async with site.work():
                    self._preview = await preview(site.client, site.bundle, self.work.plan, state)
        return self._preview

    async def conclude(self, journal: Journal) -> Verdict:
        if self.delivery is not None:
            self.findings = await self.delivery.inspect()
            self.verdict = self.delivery.judge(self.verdict, self.findings)
        assert self.verdict is not None
        if self.name != OWN:
            ready = self.verdict.standing is Standing.READY
            since = journal.clusters[self.name].ready_since or timestamp(datetime.now(UTC))
            journal.describe(
                self.name,
                ready=ready,
                ready_since=since if ready else None,
                reason=self.verdict.reason.value,
                message=clip(self.verdict.message, 512),
            )
        return self.verdict
