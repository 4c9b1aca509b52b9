import asyncio
import copy
import random
from contextlib import suppress

import pytest

from controller.runtime.leader import Elector
from ssa.client import Client
from ssa.errors import ApiError
from tests.controller.runtime.clock import now, virtual_time


class Store:
    lease = None
    version = 0


class Link:
    """One candidate's connection to a Lease that is kept in memory."""

    def __init__(self, store):
        self.store, self.down, self.answer_delay = store, False, 0

    async def get(self, ref):
        self._require_up()
        lease = copy.deepcopy(self.store.lease)
        await asyncio.sleep(0.1)
        return lease

    async def update(self, lease):
        self._require_up()
        current = self.store.lease and self.store.lease["metadata"]["resourceVersion"]
        if lease["metadata"].get("resourceVersion") != current:
            raise ApiError(409, "Conflict", "changed meanwhile")
        self.store.version += 1
        self.store.lease = {**lease, "metadata": {"resourceVersion": self.store.version}}
        # Like the real client, a write sits out a cancellation.
        answered = now() + self.answer_delay
        while now() < answered:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(answered - now())

    create = update

    def _require_up(self):
        if self.down:
            raise ApiError(0, "ConnectionFailed", "connection refused")


def candidate(store, name):
    link = Link(store)
    return Elector(link, "ns", "lease", name, clock=now), link


async def leader_and_standby():
    store = Store()
    (leader, link), (standby, _) = candidate(store, "a"), candidate(store, "b")
    await leader.acquire()
    keeping, waiting = asyncio.create_task(leader.keep()), asyncio.create_task(standby.acquire())
    await asyncio.sleep(300)
    assert leader.leading() and not standby.leading()
    return leader, link, keeping, waiting


@pytest.mark.parametrize("fault", [{"down": True}, {"answer_delay": 500}])
@virtual_time
async def test_leader_that_cannot_renew_stops_before_the_standby_starts(fault):
    leader, link, keeping, waiting = await leader_and_standby()
    vars(link).update(fault)
    await keeping
    stopped = now()
    assert stopped <= 330 and not leader.leading()
    await waiting
    assert now() >= stopped + 5
    assert link.store.lease["spec"]["leaseTransitions"] == 1


@virtual_time
async def test_short_outage_costs_no_leadership():
    leader, link, keeping, waiting = await leader_and_standby()
    link.down = True
    await asyncio.sleep(15)
    link.down = False
    await asyncio.sleep(100)
    assert leader.leading() and not keeping.done() and not waiting.done()


@virtual_time
async def test_leadership_lapses_by_the_clock_when_nothing_renews_it():
    leader, _ = candidate(Store(), "a")
    await leader.acquire()
    await asyncio.sleep(30)
    assert not leader.leading()


@virtual_time
async def test_release_hands_over_within_a_retry_period():
    leader, _, keeping, waiting = await leader_and_standby()
    keeping.cancel()
    await leader.release()
    assert not leader.leading()
    await waiting
    assert now() < 307


@virtual_time
async def test_leader_yields_to_a_holder_written_by_hand_and_leaves_its_lease_alone():
    leader, link, keeping, _ = await leader_and_standby()
    link.store.lease["spec"] = {"holderIdentity": "operator"}
    link.store.lease["metadata"]["resourceVersion"] = "edited"
    await keeping
    assert now() < 311
    await leader.release()
    assert link.store.lease["spec"] == {"holderIdentity": "operator"}


@virtual_time
async def test_standby_that_was_cut_off_does_not_take_a_deleted_lease_for_free():
    store = Store()
    (leader, leaders_link), (standby, link) = candidate(store, "a"), candidate(store, "b")
    await leader.acquire()
    keeping, waiting = asyncio.create_task(leader.keep()), asyncio.create_task(standby.acquire())
    await asyncio.sleep(10)
    link.down = True
    await asyncio.sleep(100)
    link.down, leaders_link.down, store.lease = False, True, None
    await waiting
    assert keeping.done() and not leader.leading()


@pytest.mark.parametrize("seed", range(4))
@virtual_time
async def test_never_two_leaders_through_outages_slow_answers_and_deleted_leases(seed, monkeypatch):
    rng, store = random.Random(seed), Store()
    monkeypatch.setattr("controller.runtime.leader.random", random.Random(seed))
    candidates = [candidate(store, name) for name in "abc"]

    async def campaign(elector):
        while True:
            await elector.acquire()
            await elector.keep()

    tasks = [asyncio.create_task(campaign(elector)) for elector, _ in candidates]
    leaders, created = set(), 0
    for _ in range(60):
        link = rng.choice(candidates)[1]
        link.down, link.answer_delay = rng.random() < 0.3, rng.choice([0, 0, 8, 40])
        # No protocol survives a Lease that is created and deleted again between two looks.
        created = created if store.lease else now()
        if rng.random() < 0.15 and now() > created + 60:
            store.lease, created = None, now()
        for _ in range(rng.randrange(40)):
            await asyncio.sleep(1)
            leading = [elector for elector, _ in candidates if elector.leading()]
            assert len(leading) <= 1
            leaders.update(leading)
    assert len(leaders) > 1
    assert not any(task.done() for task in tasks)


def test_deadline_that_outlasts_the_lease_is_refused():
    with pytest.raises(ValueError, match=r"renew deadline \(30s\) < lease duration \(20s\)"):
        Elector(Link(Store()), "ns", "lease", "a", lease_duration=20)


async def test_real_lease_passes_between_clients_that_only_write_while_leading(
    sandbox, client, kube, namespace
):
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace}}
    note["metadata"]["name"] = "note"
    async with Client.from_kubeconfig(sandbox.kubeconfig) as other:
        first = Elector(client, namespace, "lease", "first", 60, 50, 0.1)
        second = Elector(other, namespace, "lease", "second", 60, 50, 0.1)
        client.may_write, other.may_write = first.leading, second.leading
        await first.acquire()
        waiting = asyncio.create_task(second.acquire())
        await client.apply(note, "first")
        with pytest.raises(ApiError, match="not the leader"):
            await other.apply(note, "second")
        await first.release()
        async with asyncio.timeout(30):
            await waiting
        await other.apply(note, "second")
        with pytest.raises(ApiError, match="not the leader"):
            await client.apply(note, "first")
    spec = kube.get("coordination.k8s.io/v1", "Lease", namespace, "lease")["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("second", 1)
