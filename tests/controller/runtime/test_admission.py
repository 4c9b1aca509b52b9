import asyncio

from controller.runtime.admission import Admission, Pauses
from tests.controller.runtime.clock import now, virtual_time


@virtual_time
async def test_seat_is_free_again_when_given_up_or_after_the_patience_but_only_once():
    admission = Admission(1, patience=5, is_congested=lambda: False)
    stuck = admission.admit()
    await admission.vacancy()
    assert now() == 5
    asyncio.get_running_loop().call_later(1, admission.admit())
    stuck()
    await admission.vacancy()
    assert now() == 6


@virtual_time
async def test_congestion_holds_back_even_a_free_seat():
    await Admission(1, patience=5, is_congested=lambda: now() < 3).vacancy()
    assert 3 <= now() < 4


@virtual_time
async def test_runs_that_all_pause_are_admitted_only_as_earlier_pauses_end():
    admission, pauses = Admission(2, patience=5, is_congested=lambda: False), Pauses(3)
    admitted, runs = [], []

    async def run(leave):
        await pauses.sleep(1, leave)
        leave()

    for _ in range(12):
        await admission.vacancy()
        admitted.append(now())
        runs.append(asyncio.create_task(run(admission.admit())))
    await asyncio.gather(*runs)
    assert admitted == [0] * 5 + [1] * 5 + [2] * 2
