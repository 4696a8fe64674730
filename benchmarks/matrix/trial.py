"""Try one cell: arrange it, check it, run it, explain its log, and run each proven fix."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from benchmarks.matrix import scoring, truth
from benchmarks.matrix.cells import Cell
from benchmarks.matrix.site import SLURM, Site
from tests.cluster.boot import running_cluster
from tests.cluster.hosts import ClusterError

RANKDOCTOR = Path(sys.prefix, "bin/rankdoctor")


@dataclass
class Outcome:
    """`misses` says, for each step that was scored, what was wrong with it or None. `files` is the record."""

    cell: Cell
    invalid: str | None = None
    misses: dict = field(default_factory=dict)
    report: dict | None = None
    fixes: list = field(default_factory=list)
    files: dict = field(default_factory=dict)


def attempt(cell, scored=True):
    outcome = Outcome(cell)
    try:
        with running_cluster() as cluster:
            if cell.launcher in SLURM:
                cluster.start_slurm()
            site = Site(cluster, cell.launcher)
            cell.arrange(site)
            examine(site, outcome, scored)
    except ClusterError as error:
        outcome.invalid = f"the cluster failed: {error}"
    except (pytest.skip.Exception, pytest.fail.Exception) as lack:
        outcome.invalid = str(lack)
    return outcome


def examine(site, outcome, scored):
    cause = outcome.cell.cause
    report = check(site) if scored else None
    real = truth.run(site, site.command, truth.SHORT_PATIENCE if site.hangs else truth.PATIENCE)
    outcome.files["log"] = real.log
    outcome.invalid = truth.why_invalid(site, cause, real)
    if outcome.invalid or not scored:
        return
    outcome.report = outcome.files["check.json"] = report
    if cause is None:
        outcome.misses["healthy"] = scoring.false_error(report)
    else:
        outcome.misses["check"] = scoring.miss_of_check(cause, report)
        if outcome.misses["check"]:
            deeper = outcome.files["deep.json"] = check(site, "--deep")
            outcome.misses["deep"] = scoring.miss_of_check(cause, deeper)
        if cause.symptom:
            explained = outcome.files["explain.json"] = explain(real.log)
            outcome.misses["explain"] = scoring.miss_of_explain(cause, explained)
    for number, fix in enumerate(scoring.proven_fixes(report)):
        fixed = truth.run_fixed(site, fix)
        outcome.fixes.append(fixed.worked)
        outcome.files[f"fix{number}.log"] = f"{fix}\n{fixed.log}"


def check(site, *options):
    submit = ["--submit"] if site.launcher in SLURM else []
    argv, where = site.shell([str(RANKDOCTOR), "check", "--format=json", *submit, *options, "--", *site.command])
    result = site.cluster.run(argv, timeout=300, **where)
    return report_of(result.status, result.stdout, result.stderr)


def explain(log):
    result = subprocess.run([RANKDOCTOR, "explain", "--format=json", "-"], input=log, capture_output=True, text=True)
    return report_of(result.returncode, result.stdout, result.stderr)


def report_of(status, stdout, stderr):
    """The report. Where rankdoctor gave none, one with an error that matches no cause."""
    try:
        return json.loads(stdout)
    except ValueError:
        title = f"rankdoctor ended with {status}: {stderr.strip()[-300:]}"
        finding = {"rule": "no-report", "category": "", "severity": "error", "title": title, "fixes": []}
        return {"verdict": "none", "findings": [finding], "command": None}
