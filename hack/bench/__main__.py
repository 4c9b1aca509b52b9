"""Run each contender in turn on the same work, and print the figures as Markdown."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from pathlib import Path

from hack.bench import probes, workload
from hack.bench.commands import Command, Script, TimoniCli
from hack.bench.controllers import Controller, KustomizeController, TimoniController
from hack.bench.meter import measure
from hack.bench.report import OURS, PHASES, Run, report
from hack.bench.rig import new_rig

_CONTENDERS: dict[str, type[Controller | Command]] = {
    OURS: TimoniController,
    "kustomize-controller": KustomizeController,
    "timoni": TimoniCli,
    "script": Script,
}
_PEERS = ("kustomize-controller", "timoni")


async def _within(seconds: float, probe: Awaitable[probes.Figures]) -> probes.Figures:
    async with asyncio.timeout(seconds):
        return await probe


async def _run(run: Run, folder: Path, limit: float, probing: bool) -> None:
    async with new_rig(folder) as rig:
        contender = _CONTENDERS[run.contender](rig, workload.apps(run.apps))
        async with contender.running():
            async with AsyncExitStack() as stack:
                if isinstance(contender, TimoniController):
                    await stack.enter_async_context(probes.punctuality(contender, run.figures))
                for phase, version in zip(PHASES, workload.VERSIONS, strict=True):
                    cost = await measure(rig, contender.pid, contender.deliver(version), limit)
                    run.costs[phase] = cost
                    print(f"{run.contender}, {run.apps} apps, {phase}: {cost}", file=sys.stderr)
                    if not cost.finished:
                        return
                if probing and isinstance(contender, Controller):
                    run.figures |= await _within(limit, probes.idle(contender))
                if probing and isinstance(contender, TimoniController):
                    run.figures |= await _within(limit, probes.drift(contender))
            if probing and isinstance(contender, TimoniController):
                run.figures |= await _within(limit, probes.restart(contender))
                run.figures |= await _within(limit, probes.stages(contender))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m hack.bench", description=__doc__)
    parser.add_argument("--apps", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--contenders", nargs="+", choices=_CONTENDERS, default=list(_CONTENDERS))
    parser.add_argument("--runs", type=int, default=3, help="of each contender and size")
    parser.add_argument("--probes", type=int, default=1, help="runs that also measure the rest")
    parser.add_argument("--limit", type=float, default=900, help="seconds that a phase may take")
    return parser.parse_args()


def main() -> None:
    options = _options()
    missing = [name for name in options.contenders if name in _PEERS and not shutil.which(name)]
    runs: list[Run] = []
    try:
        for apps in options.apps:
            for index in range(options.runs):
                for name in (name for name in options.contenders if name not in missing):
                    runs.append(Run(name, apps))
                    with tempfile.TemporaryDirectory(prefix="timoni-controller-bench-") as folder:
                        probing = index < options.probes
                        asyncio.run(_run(runs[-1], Path(folder) / "run", options.limit, probing))
    finally:
        if runs:
            print(report(runs))
        for name in missing:
            print(f"\n{name} is not on PATH, so it was not measured.")


if __name__ == "__main__":
    main()
