import asyncio
import threading

import pytest

from controller.watch.referenced import Reading, References
from hack.proxy import Intercept, Silence
from ssa.client import Client
from ssa.objects import Ref
from tests.e2e.objects import config_map


@pytest.mark.parametrize(("fresh", "requests"), [(False, 1), (True, 5)])
async def test_bundles_share_a_read_unless_they_must_ask_anew(
    kube, namespace, proxy, fresh, requests
):
    kube.create(config_map("values", {"v": "1"}, namespace=namespace))
    ref = Ref.to("v1", "ConfigMap", namespace, "values")
    async with Client.from_kubeconfig(proxy.kubeconfig) as client:
        references = References(client, 60, *[lambda _: None] * 3)
        references.confined = True
        readings = [Reading(references, (namespace, str(n)), client, fresh) for n in range(6)]
        await readings.pop().get(Ref.to("v1", "ConfigMap", namespace, "missing"))
        for watch in references.watches.running.values():
            await watch.informer.settled()
        found = await asyncio.gather(*(reading.get(ref) for reading in readings))
        await references.watches.aclose()
    found[0]["data"]["v"] = "edited by one reader"
    assert [each["data"] for each in found[1:]] == [{"v": "1"}] * 4
    assert sum(request.path.endswith("/values") for request in proxy.requests) == requests


async def test_slow_answer_to_another_bundle_takes_no_reader_back(kube, namespace, proxy):
    kube.create(config_map("values", {"v": "1"}, namespace=namespace))
    ref = Ref.to("v1", "ConfigMap", namespace, "values")
    is_served, may_answer = threading.Event(), threading.Event()
    slow = Intercept(after=lambda: (is_served.set(), may_answer.wait(30)))
    proxy.add_rule(lambda request: Silence() if request.is_watch else None)
    async with Client.from_kubeconfig(proxy.kubeconfig) as client:
        references = References(client, 60, *[lambda _: None] * 3)
        references.confined = True

        def read(name, fresh):
            return Reading(references, (namespace, name), client, fresh).get(ref)

        with proxy.rule(lambda request: slow if request.path.endswith("/values") else None):
            other = asyncio.create_task(read("other", fresh=True))
            await asyncio.to_thread(is_served.wait, 30)
        kube.patch("v1", "ConfigMap", namespace, "values", {"data": {"v": "2"}})
        first = await read("app", fresh=True)
        may_answer.set()
        await other
        second = await read("app", fresh=False)
        await references.watches.aclose()
    assert first["data"] == second["data"] == {"v": "2"}
