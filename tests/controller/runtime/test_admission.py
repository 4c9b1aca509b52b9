import asyncio

from controller.runtime.admission import Admission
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
