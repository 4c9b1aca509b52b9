"""Bounds how many runs are busy at once, while any number may be waiting."""

import asyncio
from collections.abc import Callable

_CONGESTION_POLL = 0.05
_PAUSED_AT_ONCE = 256


class Admission:
    """A run has a seat until it gives that up, or for `patience` seconds.

    The patience keeps runs that are stuck, say on a slow server, from shutting out the rest.
    """

    def __init__(self, seats: int, patience: float, is_congested: Callable[[], bool]) -> None:
        self._free = seats
        self._patience = patience
        self._is_congested = is_congested
        self._freed = asyncio.Event()

    async def vacancy(self) -> None:
        while self._free <= 0 or self._is_congested():
            if self._free <= 0:
                self._freed.clear()
                await self._freed.wait()
            else:
                await asyncio.sleep(_CONGESTION_POLL)

    def admit(self) -> Callable[[], None]:
        """Take a seat. The function returned gives it up, and may be called again."""
        self._free -= 1

        def leave() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._free += 1
                self._freed.set()

        timer = asyncio.get_running_loop().call_later(self._patience, leave)
        return leave


class Pauses:
    """A run that pauses gives up its seat, unless many are paused already.

    Every run that deletes pauses first. With no bound, a mass deletion would start thousands,
    which then hold their memory while they queue for the cluster.
    """

    def __init__(self, limit: int = _PAUSED_AT_ONCE) -> None:
        self._room = limit

    async def sleep(self, seconds: float, leave_seat: Callable[[], None]) -> None:
        if not self._room:
            return await asyncio.sleep(seconds)
        self._room -= 1
        try:
            leave_seat()
            await asyncio.sleep(seconds)
        finally:
            self._room += 1
