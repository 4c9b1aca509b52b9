"""Run each contender in turn on the same work, and print the figures as Markdown.

The flags under "parts" each name one part. With none of them, every part is run.
"""

import argparse
import asyncio
import itertools
import shutil
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from pathlib import Path

from hack.bench import deletion, fleet, large, many, neighbour, probes, startup, workload
from hack.bench.commands import BareApply, Command, Script, TimoniCli
from hack.bench.controllers import Controller, KustomizeController, TimoniController
from hack.bench.meter import Cost, measure, tell
from hack.bench.report import LIMIT, OURS, PHASES, Run, large_report, report
from hack.bench.rig import new_rig
from hack.bench.workload import PROFILES, TYPICAL

_CONTENDERS: dict[str, type[Controller | Command]] = {
    OURS: TimoniController,
    "kustomize-controller": KustomizeController,
    "timoni": TimoniCli,
    "script": Script,
    LIMIT: BareApply,
}
_PEERS = ("kustomize-controller", "timoni")
_EVERY_PART = {
    "apps": [100, 1000],
    "profiles": list(PROFILES),
    "objects": [500, 5000],
    "deletion": [300, 3000],
    "bundles": [10_000],
    "clusters": [50, 500],
    "commands": True,
}


async def _within(seconds: float, probe: Awaitable[probes.Figures]) -> probes.Figures:
    async with asyncio.timeout(seconds):
        return await probe


async def _run(run: Run, limit: float, probing: bool) -> None:
    probing = probing and run.profile == TYPICAL.name
    async with new_rig(PROFILES[run.profile]) as rig:
        contender = _CONTENDERS[run.contender](rig, workload.apps(run.apps))
        async with contender.running():
            async with AsyncExitStack() as stack:
                if isinstance(contender, TimoniController):
                    await stack.enter_async_context(probes.punctuality(contender, run.figures))
                for phase, version in zip(PHASES, workload.VERSIONS, strict=True):
                    cost = await measure(rig, contender.pid, contender.deliver(version), limit)
                    run.costs[phase] = cost
                    tell(f"{run.contender}, {run.apps:,} apps, {run.profile}, {phase}: {cost}")
                    if not cost.finished:
                        return
                if rig.profile.latency and isinstance(contender, TimoniController):
                    run.figures |= await _within(limit, probes.in_series())
                if probing and isinstance(contender, Controller):
                    run.figures |= await _within(limit, probes.idle(contender))
                if probing and isinstance(contender, TimoniController):
                    run.figures |= await _within(limit, probes.drift(contender))
            if probing and isinstance(contender, TimoniController):
                run.figures |= await _within(limit, probes.restart(contender))
                run.figures |= await _within(limit, probes.stages(contender))
                run.figures |= await _within(limit, neighbour.beside_a_greedy_tenant(contender))


async def _run_large(objects: int, limit: float) -> dict[str, Cost]:
    async with new_rig() as rig:
        costs = await large.costs(rig, objects, limit)
    for phase, cost in costs.items():
        tell(f"one Bundle of {objects:,} objects, {phase}: {cost}")
    return costs


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m hack.bench", description=__doc__)
    parts = parser.add_argument_group("parts")
    parts.add_argument("--apps", type=int, nargs="*", help="installed and upgraded by everyone")
    parts.add_argument("--objects", type=int, nargs="*", help="in one Bundle")
    parts.add_argument("--deletion", type=int, nargs="*", help="Bundles beside the deleted ones")
    parts.add_argument("--bundles", type=int, nargs="*", help="from install to deletion")
    parts.add_argument("--clusters", type=int, nargs="*", help="of one Bundle")
    parts.add_argument("--commands", action="store_true", default=None, help="`get` and `build`")
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, help="for --apps")
    parser.add_argument("--small", action="store_true", help="--bundles of one object, not four")
    parser.add_argument("--module", type=Path, help="that --commands builds, such as podinfo")
    parser.add_argument("--contenders", nargs="+", choices=_CONTENDERS, default=list(_CONTENDERS))
    parser.add_argument("--runs", type=int, default=3, help="of each contender and size")
    parser.add_argument("--probes", type=int, default=1, help="runs that also measure the rest")
    parser.add_argument("--limit", type=float, default=1800, help="seconds that a phase may take")
    options = parser.parse_args()
    if all(getattr(options, part) is None for part in _EVERY_PART if part != "profiles"):
        return parser.parse_args(namespace=argparse.Namespace(**_EVERY_PART))
    return options


def _compare(options: argparse.Namespace) -> None:
    missing = [name for name in options.contenders if name in _PEERS and not shutil.which(name)]
    runs: list[Run] = []
    try:
        for profile, apps in itertools.product(options.profiles or [TYPICAL.name], options.apps):
            for index in range(options.runs):
                for name in (name for name in options.contenders if name not in missing):
                    runs.append(Run(name, apps, profile=profile))
                    asyncio.run(_run(runs[-1], options.limit, probing=index < options.probes))
    finally:
        if runs:
            print(report(runs))
        for name in missing:
            print(f"\n{name} is not on PATH, so it was not measured.")


def main() -> None:
    options = _options()
    if options.apps:
        _compare(options)
    if options.objects:
        sizes = [size for size in options.objects for _ in range(options.runs)]
        print(
            large_report([(size, asyncio.run(_run_large(size, options.limit))) for size in sizes])
        )
    if options.deletion:
        print(f"\n{asyncio.run(deletion.deletions(sorted(set(options.deletion)), options.limit))}")
    for count in options.bundles or ():
        print(f"\n{asyncio.run(many.life_cycle(count, options.small, options.limit))}")
    if options.clusters:
        print(f"\n{asyncio.run(fleet.fleets(sorted(set(options.clusters)), options.limit))}")
    if options.commands:
        print(f"\n{asyncio.run(startup.commands(options.module))}")


if __name__ == "__main__":
    main()
