"""Make random edits and faults against the real controller, and check its rules."""

import argparse
import itertools
import sys

from hack.storm.rounds import PATIENCE
from hack.storm.run import storm


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hack.storm", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first round; the next count up")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--repeat", type=int, default=1, help="play each seed this many times")
    parser.add_argument(
        "--patience", type=float, default=PATIENCE, help="seconds of standstill that fail"
    )
    parser.add_argument(
        "--kills", type=int, default=0, help="kill up to this many leaders in a row in each gust"
    )
    parser.add_argument("--keep-going", action="store_true", help="after a rule was broken")
    options = parser.parse_args()
    if options.seed < 0 or min(options.rounds, options.repeat) < 1:
        parser.error("--seed must be at least 0, and --rounds and --repeat at least 1")
    seeds = range(options.seed, options.seed + options.rounds)
    repeated = itertools.chain.from_iterable([seed] * options.repeat for seed in seeds)
    sys.exit(not storm(repeated, options.patience, options.keep_going, options.kills))


if __name__ == "__main__":
    main()
