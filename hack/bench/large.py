"""One Bundle of many objects, to see whether its cost grows in step with their number."""

import asyncio
from dataclasses import replace

from hack.bench.controllers import TimoniController
from hack.bench.meter import Cost, measure
from hack.bench.rig import Rig
from hack.bench.workload import NAMESPACE, VERSIONS, apps
from ssa.objects import Ref


async def costs(rig: Rig, objects: int, limit: float) -> dict[str, Cost]:
    [app] = apps(1)
    controller = TimoniController(rig, [replace(app, values=app.values | {"pages": objects - 4})])

    async def delete() -> None:
        bundle = Ref.to(controller.api_version, controller.kind, NAMESPACE, app.name)
        await rig.client.delete(bundle)
        while await rig.client.list(bundle.api_version, bundle.kind, metadata_only=True):
            await asyncio.sleep(0.2)

    async with controller.running():
        return {
            "install": await measure(rig, controller.pid, controller.deliver(VERSIONS[0]), limit),
            "upgrade": await measure(rig, controller.pid, controller.deliver(VERSIONS[1]), limit),
            "deletion": await measure(rig, controller.pid, delete(), limit),
        }
