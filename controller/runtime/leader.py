"""Leader election on a Lease.

Clocks are never compared between machines. A standby takes over once it has seen the Lease stay
the same for `lease_duration`. The leader stops `renew_deadline` after it *sent* its last
successful renewal, which is sooner; the difference is the time left for writes in flight.

A deleted Lease counts as held for one more `lease_duration`, except by a process that has only just
started: that one cannot tell it from a first installation.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import UTC, datetime

import structlog

from ssa.client import Client
from ssa.errors import ApiError
from ssa.objects import Object, Ref

_log = structlog.get_logger()

# True inside the tasks that write the Lease. A client whose writes are gated by `leading` must
# still let those through, or nobody could ever become the leader.
_writing_lease: ContextVar[bool] = ContextVar("writing_lease", default=False)


class Elector:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        lease_duration: float = 35,
        renew_deadline: float = 30,
        retry_period: float = 5,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`identity` must be unique to this process."""
        if not 0 < retry_period < renew_deadline < lease_duration:
            raise ValueError(
                f"leader election needs retry period ({retry_period:g}s) < renew deadline "
                f"({renew_deadline:g}s) < lease duration ({lease_duration:g}s), all above zero"
            )
        self._client = client
        self._ref = Ref.to("coordination.k8s.io/v1", "Lease", namespace, name)
        self._identity = identity
        self._lease_duration = lease_duration
        self._renew_deadline = renew_deadline
        self._retry_period = retry_period
        self._clock = clock
        self._leading_until = -math.inf
        self._seen: Object = {}
        self._seen_at = -math.inf
        # A new process that finds no Lease at its first look takes it at once.
        self._missing_since = -math.inf
        self._attempts: set[asyncio.Task[bool]] = set()

    def leading(self) -> bool:
        """Whether this process may write. It turns False on time even if renewal is stuck."""
        return _writing_lease.get() or self._clock() < self._leading_until

    async def acquire(self) -> None:
        """Return once this process is the leader."""
        _log.info("waiting for the leader lease", lease=str(self._ref))
        while True:
            sent = self._clock()
            if await self._attempt(self._claim, self._renew_deadline / 2):
                self._leading_until = sent + self._renew_deadline
                _log.info("became the leader", lease=str(self._ref), identity=self._identity)
                return
            await asyncio.sleep(self._retry_period * random.uniform(1, 1.2))

    async def keep(self) -> None:
        """Renew the Lease; returns when leadership is lost."""
        while self.leading():
            await asyncio.sleep(min(self._retry_period, self._leading_until - self._clock()))
            sent = self._clock()
            patience = min(self._renew_deadline / 2, self._leading_until - sent)
            if patience > 0 and await self._attempt(self._claim, patience) and self.leading():
                self._leading_until = sent + self._renew_deadline
        _log.error("lost the leader lease", lease=str(self._ref))

    async def release(self) -> None:
        """Stop leading and let a standby take over at once. Call it after the last write."""
        self._leading_until = -math.inf
        if self._attempts:
            # A renewal that is still on its way would make the release conflict.
            await asyncio.wait(self._attempts, timeout=self._retry_period)
        await self._attempt(self._vacate, self._retry_period)

    async def _attempt(self, step: Callable[[], Awaitable[bool]], patience: float) -> bool:
        """Run a step in its own task: a write ignores cancellation, and our deadline cannot."""
        task = asyncio.create_task(self._guarded(step))
        self._attempts.add(task)
        task.add_done_callback(self._attempts.discard)
        try:
            done, _ = await asyncio.wait([task], timeout=patience)
        finally:
            task.cancel()
        if not done:
            _log.error("no answer about the leader lease", lease=str(self._ref))
        return bool(done) and task.result()

    async def _guarded(self, step: Callable[[], Awaitable[bool]]) -> bool:
        _writing_lease.set(True)
        try:
            return await step()
        except ApiError as exc:
            if exc.status != 409:
                _log.error("cannot update the leader lease", lease=str(self._ref), error=str(exc))
            return False

    async def _claim(self) -> bool:
        # A read that fails breaks the count: the Lease may have come and gone again unseen.
        missing_since, self._missing_since = self._missing_since, math.inf
        lease = await self._client.get(self._ref)
        if lease is None and self._clock() >= self._leading_until:
            # Whoever held the deleted Lease may have renewed it a moment ago, and not know yet.
            self._missing_since = min(missing_since, self._clock())
            if self._clock() < self._missing_since + self._lease_duration:
                return False
        if lease is not None and (lease.get("spec") or {}) != self._seen:
            self._seen, self._seen_at = lease.get("spec") or {}, self._clock()
        holder = self._seen.get("holderIdentity")
        if holder and holder != self._identity:
            self._leading_until = -math.inf
            duration = self._seen.get("leaseDurationSeconds") or self._lease_duration
            if self._clock() < self._seen_at + duration:
                return False
        spec = self._own_spec()
        if lease is None:
            metadata = {"namespace": self._ref.namespace, "name": self._ref.name}
            lease = {"apiVersion": self._ref.api_version, "kind": "Lease", "metadata": metadata}
            await self._client.create({**lease, "spec": spec})
        else:
            await self._client.update({**lease, "spec": spec})
        self._seen, self._seen_at = spec, self._clock()
        return True

    def _own_spec(self) -> Object:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {**self._seen, "leaseDurationSeconds": math.ceil(self._lease_duration)}
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec.update(
                holderIdentity=self._identity, acquireTime=now, leaseTransitions=transitions
            )
        return {**spec, "renewTime": now}

    async def _vacate(self) -> bool:
        lease = await self._client.get(self._ref)
        if lease is None or (lease.get("spec") or {}).get("holderIdentity") != self._identity:
            return False
        spec = {**lease["spec"], "holderIdentity": "", "leaseDurationSeconds": 1}
        await self._client.update({**lease, "spec": spec})
        return True
