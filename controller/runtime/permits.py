"""A semaphore whose waiters are served by rank."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

Rank = tuple[int, int]


class Permits:
    def __init__(self, n: int) -> None:
        if n < 1:
            raise ValueError(f"at least one permit is needed, not {n}")
        self._size = n
        self._waiters: list[tuple[Rank, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self.busy = 0
        self.waiting = 0

    @asynccontextmanager
    async def hold(self, rank: Rank) -> AsyncIterator[None]:
        """Hold a permit. The lowest rank is served first, and equal ranks in order of arrival."""
        await self._acquire(rank)
        try:
            yield
        finally:
            self._release()

    async def _acquire(self, rank: Rank) -> None:
        if self.busy < self._size:
            self.busy += 1
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (rank, next(self._arrivals), granted))
        self.waiting += 1
        try:
            await granted
        except asyncio.CancelledError:
            # The permit may have been handed over just before the cancellation arrived.
            if not granted.cancelled():
                self._release()
            raise
        finally:
            self.waiting -= 1

    def _release(self) -> None:
        # The permit passes straight to a waiter, so that a newcomer cannot jump the line.
        while self._waiters:
            granted = heapq.heappop(self._waiters)[2]
            if not granted.done():
                granted.set_result(None)
                return
        self.busy -= 1
