"""Checks real frameworks, healthy and then broken as their users report: `python -m benchmarks.environments`.

It needs root, for the namespace cluster, and `micromamba`. The environments are built on the first run, and never
changed: a fault goes into an overlay that ends with the cluster.
"""

import argparse
import contextlib
import json
import os
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.environments.faults import FAULTS
from benchmarks.environments.jobs import SETUPS
from benchmarks.environments.recipes import RECIPES
from tests.cluster.boot import running_cluster
from tests.cluster.hosts import ROOT_PATH, ClusterError
from tests.support import envs

OVERLAY = (
    "mkdir -p /opt/.overlay/{upper,work} && "
    'mount -t overlay overlay -o "lowerdir=$PREFIX,upperdir=/opt/.overlay/upper,workdir=/opt/.overlay/work" "$PREFIX"'
)


@contextlib.contextmanager
def cluster_for(script, command):
    with running_cluster(2) as cluster:
        if command.startswith("srun"):
            cluster.start_slurm()
        cluster.write("train.py", script)
        cluster.write("hostfile", "gpu01 slots=1\ngpu02 slots=1\n")
        yield cluster


def checked(job, *options):
    submit = ["--submit"] * job.command.startswith("srun")
    return replace(job, options=("--timeout", "900", *submit, *options)).check(timeout=1000)


def healthy(setup):
    """Yields the label, outcome and details of each check."""
    with cluster_for(setup.script, setup.launch) as cluster:
        alone, launched = setup.job(cluster, "python train.py"), setup.job(cluster, setup.launch)
        for job in (alone, launched):
            if not job.worked(result := job.run()):
                yield job.command, "JOB FAILS", result
                return
        checks = [
            ("no command", setup.job(cluster, ""), ()),
            ("one process", alone, ()),
            ("launched", launched, ()),
            ("launched, --deep", launched, ("--deep",)),
        ]
        for label, job, options in checks:
            report = checked(job, *options)
            gaps = {each["what"] for each in report["unchecked"] if each["required"]}
            # rankdoctor has no all-reduce of its own for every framework, and says so.
            quiet = "clean, with no all-reduce" if gaps == {"a trial all-reduce"} else "INCOMPLETE" if gaps else "clean"
            yield label, "FALSE ALARM" if report.problems else quiet, report


def broken(setup, fault):
    """The outcome and its details."""
    command = fault.command or setup.launch
    with cluster_for(fault.script or setup.script, command) as cluster:
        site = next(setup.prefix.glob("lib/python3.[0-9][0-9]/site-packages"))
        env = {"PREFIX": str(setup.prefix), "SITE": str(site), "PATH": f"{setup.prefix}/bin:{ROOT_PATH}"}
        for host in cluster.hosts if "gpu02" in command or not fault.command else cluster.hosts[:1]:
            cluster.must(f"set -e; {OVERLAY}; {fault.breaks}", host=host, root=True, env=env, timeout=400)
        job = setup.job(cluster, command, fault.env)
        if job.worked(result := job.run()) or not re.search(fault.fails_with, result.output):
            return "NOT BROKEN SO", result
        for found, options in (("found", ()), ("found with --deep", ("--deep",))):
            try:
                report = checked(job, *options)
            except ClusterError as error:
                return "NO REPORT", error
            if report["verdict"] == "fail":
                return judged(job, fault, report, found), report
        return "MISSED", report


def judged(job, fault, report, found):
    first = report["findings"][0]
    if not re.search(fault.names, json.dumps([first["title"], first["evidence"], first["fixes"]])):
        return "CAUSE NOT NAMED"
    proven = [fix["command"] for fix in first["fixes"] if fix["proof"] == "proven" and fix["command"]]
    if not all(job.worked(job.as_fixed(command).run()) for command in proven):
        return "FALSE PROOF"
    return f"{found}, fix works" if proven else found


def results(names, parts, matching):
    for name in names:
        if "healthy" in parts:
            for label, outcome, details in healthy(SETUPS[name]):
                yield name, label, outcome, details
        for fault in FAULTS:
            if "broken" in parts and fault.setup == name and matching in fault.name:
                yield name, fault.name, *broken(SETUPS[name], fault)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(SETUPS)}")
    parser.add_argument("--only", choices=["healthy", "broken"])
    parser.add_argument("--fault", default="", metavar="TEXT", help="only the faults with TEXT in their name")
    parser.add_argument("--record", type=Path, metavar="DIRECTORY", help="keep each report in DIRECTORY")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SETUPS):
        parser.error(f"there is no set-up {', '.join(sorted(unknown))}")
    names = arguments.names or list(SETUPS)
    parts = [arguments.only] if arguments.only else ["broken"] if arguments.fault else ["healthy", "broken"]
    needed = [SETUPS[name].environment for name in names]
    needed += ["strays", "old-libstdcxx", "nccl-wheels"] * ("broken" in parts)
    os.umask(0o022)
    envs.ROOT.mkdir(parents=True, exist_ok=True)
    if not all(envs.is_built(name, RECIPES) or envs.build(name, RECIPES) for name in needed):
        sys.exit(2)
    counts = Counter()
    for name, label, outcome, details in results(names, parts, arguments.fault):
        counts[outcome] += 1
        rules = " ".join(each["rule"] for each in details.problems) if isinstance(details, dict) else ""
        print(f"{name:13}{label:50}{outcome:30}{rules}".rstrip(), flush=True)
        if arguments.record:
            arguments.record.mkdir(parents=True, exist_ok=True)
            (arguments.record / re.sub(r"\W+", "-", f"{name} {label}")).write_text(str(details))
    print("; ".join(f"{outcome}: {count}" for outcome, count in counts.most_common()))
    sys.exit(any(map(str.isupper, counts)))


if __name__ == "__main__":
    main()
