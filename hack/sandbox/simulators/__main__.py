"""Runs the simulators that the flags ask for until the process is killed."""

import argparse
import asyncio
import logging
from pathlib import Path

from hack.sandbox.simulators import kubelet
from hack.sandbox.simulators.loop import Api, Loop
from hack.sandbox.simulators.sources import SourceController


async def _run(options: argparse.Namespace) -> None:
    api = Api(options.kubeconfig)
    loops: list[Loop] = []
    if options.kubelet:
        loops += await kubelet.start(api)
    if options.registry:
        sources = SourceController(api, options.registry, options.storage, options.storage_port)
        loops += await sources.start()
    async with asyncio.TaskGroup() as tasks:
        for loop in loops:
            tasks.create_task(loop.run())
        for loop in loops:
            await loop.listed.wait()
        options.started.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--started", type=Path, required=True, help="created once all is running")
    parser.add_argument("--kubelet", action="store_true")
    parser.add_argument("--registry", help="host:port; turns the source-controller stand-in on")
    parser.add_argument("--storage", type=Path)
    parser.add_argument("--storage-port", type=int)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_run(parser.parse_args()))


if __name__ == "__main__":
    main()
