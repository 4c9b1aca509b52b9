import asyncio
import random

import pytest

from controller.runtime.permits import Permits
from tests.controller.runtime.clock import virtual_time


async def use(permits, rank, log, label=None):
    async with permits.hold(rank):
        log.append(permits.busy if label is None else label)
        await asyncio.sleep(1)


@virtual_time
async def test_lowest_rank_is_served_first_then_order_of_arrival():
    permits, order = Permits(1), []
    ranks = {"holder": (9, 9), "late": (1, 0), "b": (0, 5), "c": (0, 5), "a": (0, 1)}
    tasks = [asyncio.create_task(use(permits, r, order, label)) for label, r in ranks.items()]
    await asyncio.sleep(0.5)
    assert (permits.busy, permits.waiting) == (1, 4)
    await asyncio.gather(*tasks)
    assert order == ["holder", "a", "b", "c", "late"]


@virtual_time
async def test_permit_handed_to_a_task_just_cancelled_goes_to_the_next():
    permits, order = Permits(1), []
    async with permits.hold((0, 0)):
        first = asyncio.create_task(use(permits, (0, 1), order, "first"))
        second = asyncio.create_task(use(permits, (0, 2), order, "second"))
        await asyncio.sleep(1)
    first.cancel()
    await second
    assert (order, permits.busy) == (["second"], 0)


@pytest.mark.parametrize("seed", range(5))
@virtual_time
async def test_cancellations_neither_leak_nor_add_permits(seed):
    rng, permits, busy = random.Random(seed), Permits(3), []
    tasks = [asyncio.create_task(use(permits, (rng.randrange(3), 0), busy)) for _ in range(60)]
    for task in rng.sample(tasks, 30):
        await asyncio.sleep(rng.choice([0, 0.5, 1]))
        task.cancel()
    await asyncio.wait(tasks)
    assert (max(busy), permits.busy, permits.waiting) == (3, 0, 0)
