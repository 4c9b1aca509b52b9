"""The contenders that are commands: the Timoni CLI, and a script of cue and kubectl."""

import asyncio
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hack.bench.controllers import CONCURRENCY
from hack.bench.rig import Rig
from hack.bench.workload import NAMESPACE, REPOSITORY, App
from hack.sandbox import Object, SandboxError
from hack.sandbox.controller import cue_program
from hack.tools import program
from reconcile.concurrency import each

_OBJECTS = '{apiVersion: "v1", kind: "List", items: timoni.apply.app}'


class Command(ABC):
    pid: int | None = None

    def __init__(self, rig: Rig, apps: list[App]) -> None:
        self.rig, self.apps = rig, apps

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield

    @abstractmethod
    async def deliver(self, version: str) -> None: ...

    async def run(self, *args: str | Path, stdin: bytes = b"") -> bytes:
        pipe, folder = asyncio.subprocess.PIPE, self.rig.sandbox.dir
        env = os.environ | {"KUBECONFIG": str(self.rig.kubeconfig), "HOME": str(folder)}
        child = await asyncio.create_subprocess_exec(
            *args, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self.rig.module, env=env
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
        def is_done(deployment: Object) -> bool:
            meta = deployment["metadata"]
            seen = deployment.get("status", {}).get("observedGeneration") == meta["generation"]
            return bool(seen and meta["labels"]["app.kubernetes.io/version"] == version)

        await each(self.apps, lambda app: self._apply(app, version), CONCURRENCY)
        await self.rig.until_all("apps/v1", "Deployment", len(self.apps), is_done)

    async def _apply(self, app: App, version: str) -> None:
        tags = {"name": app.name, "namespace": NAMESPACE, "mv": version, "kv": "1.34.3"}
        flags = [f"--inject={name}={value}" for name, value in tags.items()]
        values = json.dumps({"values": app.values}).encode()
        objects = await self.run(
            cue_program(), "export", *flags, "-e", _OBJECTS, ".", "json:", "-", stdin=values
        )
        await self.run(program("kubectl"), "apply", "--server-side", "-f", "-", stdin=objects)
