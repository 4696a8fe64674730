"""Score every command against support tickets and healthy scripts: `python -m benchmarks.matrix.tickets [PATTERN...]`.

It needs root and `make envs ENVS="managers torch-cpu"`. The first run downloads 160 MB of Debian's applications.
"""

import argparse
import sys
from fnmatch import fnmatch
from pathlib import Path

import msgspec.json

from benchmarks.matrix.tickets import software
from benchmarks.matrix.tickets.cases import CASES, SETS
from benchmarks.matrix.tickets.centre import running_centre
from benchmarks.matrix.tickets.totals import line, totals
from benchmarks.matrix.tickets.trial import attempt
from tests.support import envs


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix.tickets", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="cases to run, as in 'healthy-*'")
    parser.add_argument("--set", choices=SETS, help="run only the cases of this set")
    parser.add_argument("--list", action="store_true", help="describe the cases, and run nothing")
    parser.add_argument("--truth-only", action="store_true", help="run the real jobs, and not rankdoctor")
    parser.add_argument("--record", type=Path, metavar="DIRECTORY", help="keep each log and report in DIRECTORY")
    chosen = parser.parse_args()
    for pattern in chosen.patterns:
        if not any(fnmatch(case.name, pattern) for case in CASES):
            parser.error(f"no case matches {pattern}: see --list")
    return chosen


def main():
    chosen = arguments()
    offered = SETS[chosen.set] if chosen.set else CASES
    cases = [case for case in offered if any(fnmatch(case.name, pattern) for pattern in chosen.patterns or ["*"])]
    if chosen.list:
        for case in cases:
            print(case.name, case.cause or "healthy", case.source, sep="\t")
        return 0
    if not envs.build(software.NAME, software.RECIPES):
        return 1
    outcomes = []
    with running_centre() as cluster:
        for case in cases:
            outcomes.append(attempt(cluster, case, scored=not chosen.truth_only))
            print(line(outcomes[-1]), flush=True)
            if chosen.record:
                chosen.record.mkdir(parents=True, exist_ok=True)
                (chosen.record / f"{case.name}.json").write_bytes(msgspec.json.encode(outcomes[-1]))
    if not chosen.truth_only:
        print("", *totals(outcomes), sep="\n")
    return int(any(outcome.invalid for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
