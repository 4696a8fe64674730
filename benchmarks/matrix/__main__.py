"""Score `check` and `explain` against real jobs: `python -m benchmarks.matrix [PATTERN...]`.

It needs root, for the namespace cluster, and `make envs ENVS=all`. Each cell gets a cluster of its own.
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from benchmarks.matrix.catalogue import CELLS
from benchmarks.matrix.totals import line, totals
from benchmarks.matrix.trial import attempt


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="cells to run, as in 'sshd-*' or '*.srun'")
    parser.add_argument("--list", action="store_true", help="describe the cells, and run nothing")
    parser.add_argument("--truth-only", action="store_true", help="run the real jobs, and not rankdoctor")
    parser.add_argument("--record", type=Path, metavar="DIRECTORY", help="keep each log and report in DIRECTORY")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="cells to run at once (2)")
    chosen = parser.parse_args()
    for pattern in chosen.patterns:
        if not any(matches(cell, pattern) for cell in CELLS):
            parser.error(f"no cell matches {pattern}: see --list")
    return chosen


def matches(cell, pattern):
    return fnmatch(cell.name, pattern) or fnmatch(cell.name, f"{pattern}.*")


def record(outcome, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for suffix, content in outcome.files.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (directory / f"{outcome.cell.name}.{suffix}").write_text(text)


def main():
    chosen = arguments()
    cells = [cell for cell in CELLS if any(matches(cell, pattern) for pattern in chosen.patterns or ["*"])]
    if chosen.list:
        for cell in cells:
            print(cell.name, cell.arrange.__doc__, cell.cause.report if cell.cause else "healthy", sep="\t")
        return 0
    outcomes = []
    with ProcessPoolExecutor(chosen.jobs) as pool:
        for outcome in pool.map(partial(attempt, scored=not chosen.truth_only), cells):
            print(line(outcome), flush=True)
            outcomes.append(outcome)
            if chosen.record:
                record(outcome, chosen.record)
    print("", *totals(outcomes)[: 1 if chosen.truth_only else None], sep="\n")
    return int(any(outcome.invalid for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
