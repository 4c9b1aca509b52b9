"""Sources as a user of the running controller sees them."""

import asyncio
import json
import shutil

from hack.sandbox.artifacts import read_tree
from tests.e2e.app import RAW
from tests.e2e.objects import config_map
from tests.reconcile.source import servers

in_thread = asyncio.to_thread


async def test_a_private_range_is_followed_and_outlives_faults(scene, own_app, start_controller):
    registry, files = scene.registry, read_tree(RAW, follow_links=True)
    registry.auth = "bearer"
    first = registry.push("1.4.0", [files])
    registry.push("1.5.0-rc.1", [files])
    auths = {registry.host: {"username": "user", "password": servers.PASSWORD}}
    (scene.folder / "config.json").write_text(json.dumps({"auths": auths}))
    controller = start_controller(f"--docker-config={scene.folder}")

    def apply(data):
        module = {"url": registry.repository, "version": "1.x"}
        own_app.apply(instances=[own_app.instance(config_map("a", data), module=module)])

    def chosen(bundle):
        module = bundle["status"]["instances"][0]["module"]
        return module["version"], module["digest"]

    apply({"n": "1"})
    assert chosen(await in_thread(own_app.ready)) == ("1.4.0", first)

    shutil.rmtree(controller.dir / "cache")
    apply({"n": "2"})
    await in_thread(own_app.ready)
    assert own_app.live("ConfigMap", "a")["data"] == {"n": "2"}

    second = registry.push("1.4.1", [files, {"NOTES": "new"}])
    registry.faults["/blobs/"] = servers.cut_short
    await in_thread(own_app.reconcile)
    await in_thread(own_app.fails, "ArtifactFailed", "cut the download short")
    assert own_app.live("ConfigMap", "a")
    registry.faults.clear()
    assert chosen(await in_thread(own_app.ready)) == ("1.4.1", second)
    assert "w0rd" not in controller.log.read_text()
