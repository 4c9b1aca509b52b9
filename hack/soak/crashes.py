"""Tells a story while the controller is killed with SIGKILL at chosen API writes."""

import itertools
import random
import re
import threading
from collections.abc import Callable, Iterator

import httpx

from hack.proxy import FaultProxy, Intercept, Request
from hack.sandbox import ControllerProcess, wait_for
from hack.soak.story import Chapter, Story

# For one chapter: how many new writes each life of the controller makes. The last is not killed.
Lives = Callable[[], Iterator[int]]

# A restart must not need a retry.
FLAGS = ("--min-retry-delay=10m",)
_VOLATILE = re.compile(rb'resourceVersion","value":"\d+"|\d\d:\d\d:\d\dZ')


def at_write(number: int) -> Lives:
    return lambda: iter([number])


def at_every_write() -> Iterator[int]:
    return itertools.repeat(1)


def at_random(seed: int, longest: int) -> Lives:
    rng = random.Random(seed)
    return lambda: iter(lambda: rng.randint(1, longest), None)


class _Killer:
    """A proxy rule. The write lands, and the controller dies before it has the answer."""

    def __init__(self, controller: ControllerProcess, lives: Iterator[int]) -> None:
        self.kills = 0
        self._controller, self._lives = controller, lives
        self._left = next(lives, 0)
        self._seen: set[tuple[str, str, bytes]] = set()
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Intercept | None:
        # A write that a new life repeats does not count, or none would get any further.
        write = request.method, request.path, _VOLATILE.sub(b"", request.body)
        if not request.is_write or "/events" in request.path or write in self._seen:
            return None
        self._seen.add(write)
        self._left -= 1
        return None if self._left else Intercept(after=self._kill)

    def revive(self) -> bool:
        """Start the controller if it is dead, and say whether it was."""
        with self._lock:
            if self._controller.returncode is None:
                return False
            self._left = next(self._lives, 0)
            self._controller.start(wait=False)
            return True

    def _kill(self) -> None:
        with self._lock:
            self._controller.kill()
            self.kills += 1


def tell(story: Story, proxy: FaultProxy, controller: ControllerProcess, lives: Lives) -> int:
    """Return the number of kills. The controller must use the proxy, and have FLAGS."""
    kills = 0
    with proxy.rule(story.watch):
        chapters = story.chapters()
        while True:
            killer = _Killer(controller, lives())
            with proxy.rule(killer):
                if (chapter := next(chapters, None)) is None:
                    return kills
                _see_through(story, chapter, controller, killer)
            kills += killer.kills
            story.judge(chapter)


def _see_through(
    story: Story, chapter: Chapter, controller: ControllerProcess, killer: _Killer
) -> None:
    def is_at_rest() -> bool:
        return not killer.revive() and story.is_over(chapter) and _is_idle(controller, chapter)

    try:
        wait_for(is_at_rest, f"the {chapter.name} in {story.namespace}", 180)
    except TimeoutError as exc:
        raise TimeoutError(f"{exc}; the status is {(story.bundle() or {}).get('status')}") from None


def _is_idle(controller: ControllerProcess, chapter: Chapter) -> bool:
    """Whether this life has had its pass, which tidies up after it has written status."""
    try:
        passed = controller.metric("controller_runtime_reconcile_total") or not chapter.version
        return bool(passed) and not controller.metric("controller_runtime_active_workers")
    except httpx.TransportError:
        return False
