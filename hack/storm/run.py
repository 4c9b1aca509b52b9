"""Plays rounds on one rig, and reports them."""

import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from hack.storm.rig import started
from hack.storm.rounds import PATIENCE, play


def storm(
    seeds: Iterable[int], patience: float = PATIENCE, go_on: bool = False, kills: int = 0
) -> bool:
    """Play a round for each seed, and say whether all passed. A failure's files are kept."""
    folder = Path(tempfile.mkdtemp(prefix="timoni-controller-storm-"))
    began, passed, moves = time.monotonic(), True, 0
    with started(folder) as running:
        for seed in seeds:
            result = play(running, seed, patience, go_on, kills)
            so_far = f"{time.monotonic() - began:.0f}s, {running.replicas.upsets['kills']} kills"
            print(f"{so_far}: {result}", flush=True)
            moves += result.moves
            passed &= not result.breaches
            if not (passed or go_on):
                break
        counts = {"moves": moves} | running.weather.faults | running.replicas.upsets
    print(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()))
    if passed:
        shutil.rmtree(folder)
    return passed
