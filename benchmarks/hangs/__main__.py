"""Score `inspect` against real hangs, slowdowns and healthy jobs: `python -m benchmarks.hangs DIRECTORY [PATTERN...]`.

It records the cases that DIRECTORY lacks, which needs root for the namespace cluster, and then scores the analysis
on the recordings. Delete them after a change to the sampling. The status is 1 unless every target is met.
"""

import argparse
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.hangs import recording, scoring
from benchmarks.hangs.catalogue import CASES


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hangs", description=__doc__)
    parser.add_argument("directory", type=Path, help="where the recordings are kept")
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="cases, as in '*.srun-job'")
    parser.add_argument("--score-only", action="store_true", help="run no job")
    options = parser.parse_args()
    cases = [case for case in CASES if any(fnmatch(case.id, pattern) for pattern in options.patterns)]
    if not cases:
        parser.error("no case matches")
    missing = [case for case in cases if not recording.is_recorded(options.directory, case)]
    if missing and not options.score_only:
        recording.record(missing, options.directory)
    recorded = [case for case in cases if recording.is_recorded(options.directory, case)]
    print(f"{len(recorded)} of {len(cases)} cases are recorded")
    met = scoring.report(recorded, options.directory)
    return 0 if met and recorded == cases else 1


if __name__ == "__main__":
    sys.exit(main())
