"""Whom `explain` blames in real four-rank jobs with one faulty rank: `python -m benchmarks.explain_faults`.

It needs root, for the namespace cluster, and takes about ten minutes.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from rankdoctor.commands.explain import Explainer
from tests.cluster.boot import running_cluster
from tests.logs import faults


def outcome(case, log):
    explainer = Explainer()
    explainer.feed("log", log.encode())
    report = explainer.report()
    if case.fault == "none":
        return "healthy" if report.verdict == "pass" else "WRONG", ""
    named = {rank for finding in report.findings for rank in finding.ranks}
    hosts = {host for finding in report.findings for host in finding.hosts}
    wrong = report.verdict != "fail" or named - {case.rank} or (case.host and hosts - {case.host})
    detail = f"{report.findings[0].rule} {sorted(named)} {sorted(hosts)}" if report.findings else report.verdict
    return "WRONG" if wrong else "right rank" if named else "no rank", detail


def fresh(directory):
    with running_cluster(2) as cluster:
        cluster.start_slurm()
        for case in faults.matrix():
            log = faults.run(cluster, case)
            if directory:
                (directory / f"{case}.log").write_text(log)
            yield case, log


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, metavar="DIRECTORY", help="keep the logs in DIRECTORY")
    parser.add_argument("--replay", type=Path, metavar="DIRECTORY", help="run nothing, and judge the logs in DIRECTORY")
    arguments = parser.parse_args()
    if arguments.replay:
        logs = ((faults.Case.named(path.stem), path.read_text()) for path in sorted(arguments.replay.glob("*.log")))
    else:
        logs = fresh(arguments.record)
    counts = Counter()
    for case, log in logs:
        result, detail = outcome(case, log)
        counts[result] += 1
        print(f"{case!s:36}{result:12}{detail}", flush=True)
    print(", ".join(f"{result}: {count}" for result, count in counts.most_common()))
    sys.exit(bool(counts["WRONG"]))


if __name__ == "__main__":
    main()
