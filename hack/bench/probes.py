"""What is measured of a controller once its apps are Ready. Each probe returns figures by name."""

import asyncio
import itertools
import math
import random
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

from controller.runtime.informer import Key
from hack.bench.controllers import Controller, TimoniController
from hack.bench.rig import Request, new_rig
from hack.bench.workload import DISTANT, NAMESPACE, VERSIONS, App, apps
from ssa.objects import Object, Ref

Figures = dict[str, float]

# Seconds for a round trip. A request that waits for the render must not seem to wait for an answer.
_LONGER_THAN_A_RENDER = 0.3
IN_SERIES = "one install, requests in series"

_DRIFTS = 100
_STAGED_APPS = 40
_RENDERS = "timoni_render_duration_seconds_count"


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def short_interval(controller: Controller) -> int:
    return max(10, len(controller.apps) // 30)


async def idle(controller: Controller) -> Figures:
    """One interval in which nothing changes."""
    rig, seconds = controller.rig, short_interval(controller)
    await controller.deliver(VERSIONS[-1], f"{seconds}s")
    # The events of that change may still be on their way.
    await asyncio.sleep(2)
    mark, passes, renders = rig.mark(), await controller.passes(), await controller.metric(_RENDERS)
    await asyncio.sleep(seconds)
    requests, passes = rig.requests(mark), await controller.passes() - passes
    return {
        "idle passes": passes,
        "idle renders": await controller.metric(_RENDERS) - renders,
        "idle writes": sum(request.is_write for request in requests),
        "idle requests per pass": len(requests) / passes,
    }


async def restart(controller: TimoniController) -> Figures:
    """Restart with every Bundle Ready, and change one while the rest wait to be verified."""
    rig, ready = controller.rig, controller.apps
    await controller.deliver(VERSIONS[-1])
    figures: Figures = {}
    for change in (False, True):
        await asyncio.to_thread(controller.process.stop)
        mark, began = rig.mark(), time.monotonic()
        await asyncio.to_thread(controller.process.start)
        if change:
            figures |= await _change_one(controller, ready[-1])
        await controller.until_passes(len(ready))
        if not change:
            figures["restart seconds until all are verified"] = time.monotonic() - began
            figures["restart writes"] = sum(request.is_write for request in rig.requests(mark))
            figures["restart renders"] = await controller.metric(_RENDERS)
    return figures


async def _change_one(controller: TimoniController, app: App) -> Figures:
    while not await controller.passes():
        await asyncio.sleep(0.05)
    began = time.monotonic()
    await controller.apply(replace(app, values=app.values | {"message": "!"}), VERSIONS[-1], "1h")
    await controller.rig.until_all("v1", "ConfigMap", 1, lambda obj: _message(obj) == "!")
    return {
        "changed Bundle, seconds until applied": time.monotonic() - began,
        "changed Bundle, passes still queued then": await controller.metric("workqueue_depth"),
    }


async def drift(controller: TimoniController) -> Figures:
    """From just before an edit of a ConfigMap until a watch shows it undone."""
    rig, repaired, delays = controller.rig, asyncio.Event(), []

    def changed(_key: Key, old: str | None, new: str | None) -> None:
        if old == "drifted":
            repaired.set()

    async with rig.following("v1", "ConfigMap", _message, changed):
        for app in random.Random(0).sample(controller.apps, min(_DRIFTS, len(controller.apps))):
            repaired.clear()
            began = time.monotonic()
            ref = Ref.to("v1", "ConfigMap", NAMESPACE, app.name)
            await rig.client.patch(ref, {"data": {"message": "drifted"}}, manager="kubectl-edit")
            await repaired.wait()
            delays.append(time.monotonic() - began)
    return {"drift to repair, p95 seconds": percentile(delays, 0.95)}


async def stages(controller: TimoniController) -> Figures:
    """From a watch showing a Deployment available until one shows the next stage's object."""
    rig, seen, applied = controller.rig, dict[str, float](), asyncio.Event()

    def is_available(deployment: Object) -> bool:
        return bool(deployment.get("status", {}).get("availableReplicas"))

    def changed(key: Key, _old: bool | None, new: bool | None) -> None:
        if new:
            seen.setdefault(key[1], time.monotonic())
        if key[1].endswith("-after"):
            applied.set()

    values = {"message": "staged", "replicas": 1, "secondStage": True}
    staged = [App(f"staged-{index}", values) for index in range(_STAGED_APPS)]
    async with (
        rig.following("apps/v1", "Deployment", is_available, changed),
        rig.following("v1", "ConfigMap", lambda obj: not _message(obj), changed),
    ):
        for app in staged:
            applied.clear()
            await controller.apply(app, VERSIONS[-1], "1h")
            await applied.wait()
    gaps = [seen[f"{app.name}-after"] - seen[app.name] for app in staged]
    return {"stage ready to next applied, p95 seconds": percentile(gaps, 0.95)}


async def in_series() -> Figures:
    """One more app, alone. With a distant server, each round trip stands apart in the audit log."""
    async with new_rig(replace(DISTANT, latency=_LONGER_THAN_A_RENDER)) as rig:
        # Their install leaves enough connections open, each of which costs a round trip to make.
        controller = TimoniController(rig, apps(4))
        async with controller.running():
            await controller.deliver(VERSIONS[0])
            mark = rig.mark()
            await controller.deliver(VERSIONS[0], apps=apps(1, "lone"))
            # The Bundle is Ready before its event is written.
            made = [r for r in rig.requests(mark) if r.resource not in ("leases", "events")]
    rounds = round_trips([r for r in made if r.verb != "watch"], _LONGER_THAN_A_RENDER)
    return {IN_SERIES: rounds}


def round_trips(requests: Sequence[Request], latency: float) -> int:
    """The longest chain of requests of which each can have been sent on the last one's answer."""
    count, earliest = 0, -math.inf
    for request in sorted(requests, key=lambda request: request.answered):
        if request.received >= earliest:
            count, earliest = count + 1, request.answered + 0.9 * latency
    return count


@contextmanager
def stalls(controller: TimoniController, pause: float) -> Iterator[list[float]]:
    """How long each answer of /healthz takes. A thread asks, so our own loop does not count."""
    answers, stop = [0.0], threading.Event()

    def ask() -> None:
        with closing(HTTPConnection(urlsplit(controller.process.health_url).netloc)) as http:
            while not stop.wait(pause):
                began = time.monotonic()
                http.request("GET", "/healthz")
                http.getresponse().read()
                answers.append(time.monotonic() - began)

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(ask)
        try:
            yield answers
        finally:
            stop.set()
        asking.result()


@asynccontextmanager
async def punctuality(controller: TimoniController, figures: Figures) -> AsyncIterator[None]:
    """Ask /healthz four times a second during the block, and read the Lease's renewals after."""
    with stalls(controller, 0.25) as answers:
        yield
    requests = controller.rig.requests()
    renewals = [r.received for r in requests if r.resource == "leases" and r.verb != "get"]
    gaps = [later - earlier for earlier, later in itertools.pairwise(renewals)]
    figures["slowest /healthz, seconds"] = max(answers)
    figures["longest gap between Lease renewals, seconds"] = max(gaps, default=0.0)


def _message(config_map: Object) -> str:
    return str(config_map.get("data", {}).get("message", ""))
