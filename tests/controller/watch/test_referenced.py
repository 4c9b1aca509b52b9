import asyncio

import pytest

from controller.watch.referenced import Reading, References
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
