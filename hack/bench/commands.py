"""The contenders that are commands: the Timoni CLI, a script, and the limit for all."""

import asyncio
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hack.bench import workload
from hack.bench.controllers import CONCURRENCY
from hack.bench.rig import Rig
from hack.bench.workload import NAMESPACE, REPOSITORY, VERSIONS, App
from hack.sandbox import Object, SandboxError
from hack.sandbox.controller import cue_program
from hack.tools import program
from reconcile.concurrency import each
from ssa.client import Client
from ssa.connection.transport import MAX_IN_FLIGHT

_OBJECTS = '{apiVersion: "v1", kind: "List", items: timoni.apply.app}'


async def run_program(rig: Rig, *args: str | Path, cwd: Path, stdin: bytes = b"") -> bytes:
    pipe = asyncio.subprocess.PIPE
    env = os.environ | {
        "KUBECONFIG": str(rig.kubeconfig),
        "HOME": str(rig.sandbox.dir),
        "PATH": f"{cue_program().parent}{os.pathsep}{os.environ['PATH']}",
    }
    child = await asyncio.create_subprocess_exec(
        *args, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=env
    )
    try:
        output, errors = await child.communicate(stdin)
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode:
        raise SandboxError(f"{args[0]} failed: {errors.decode()[-2000:]}")
    return output


class Command(ABC):
    pid: int | None = None

    def __init__(self, rig: Rig, apps: list[App]) -> None:
        self.rig, self.apps = rig, apps

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield

    @abstractmethod
    async def deliver(self, version: str) -> None: ...

    async def rolled_out(self, version: str) -> None:
        def is_done(deployment: Object) -> bool:
            meta = deployment["metadata"]
            seen = deployment.get("status", {}).get("observedGeneration") == meta["generation"]
            return bool(seen and meta["labels"]["app.kubernetes.io/version"] == version)

        await self.rig.until_all("apps/v1", "Deployment", len(self.apps), is_done)

    async def run(self, *args: str | Path, stdin: bytes = b"") -> bytes:
        return await run_program(self.rig, *args, cwd=self.rig.module, stdin=stdin)


class TimoniCli(Command):
    async def deliver(self, version: str) -> None:
        module = {"url": f"oci://{self.rig.sandbox.registry}/{REPOSITORY}", "version": version}
        instances = {
            app.name: {"module": module, "namespace": NAMESPACE, "values": app.values}
            for app in self.apps
        }
        file = self.rig.sandbox.dir / "bundle.json"
        bundle = {"apiVersion": "v1alpha1", "name": "bench", "instances": instances}
        file.write_text(json.dumps({"bundle": bundle}))
        await self.run(str(shutil.which("timoni")), "bundle", "apply", "-f", file, "--timeout=24h")


class Script(Command):
    """`cue export | kubectl apply --server-side`, four at a time. Its wait costs it nothing."""

    async def deliver(self, version: str) -> None:
        await each(self.apps, lambda app: self._apply(app, version), CONCURRENCY)
        await self.rolled_out(version)

    async def _apply(self, app: App, version: str) -> None:
        tags = {"name": app.name, "namespace": NAMESPACE, "mv": version, "kv": "1.34.3"}
        flags = [f"--inject={name}={value}" for name, value in tags.items()]
        values = json.dumps({"values": app.values}).encode()
        objects = await self.run(
            cue_program(), "export", *flags, "-e", _OBJECTS, ".", "json:", "-", stdin=values
        )
        await self.run(program("kubectl"), "apply", "--server-side", "-f", "-", stdin=objects)


class BareApply(Command):
    """The limit: the harness applies each object once, rendered beforehand and in no order."""

    pid = os.getpid()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._objects: dict[str, list[Object]] = {}
        for version in VERSIONS:
            rendered = await workload.prerender(self.rig.module, self.apps, version)
            self._objects[version] = [obj for objects in rendered.values() for obj in objects]
        async with Client.from_kubeconfig(self.rig.kubeconfig) as self._client:
            yield

    async def deliver(self, version: str) -> None:
        objects = self._objects[version]
        await each(objects, lambda obj: self._client.apply(obj, "bench"), MAX_IN_FLIGHT)
        await self.rolled_out(version)
