"""Try one case at the centre: check and lint it, run it, explain and inspect the job, and run each proven fix."""

import re
import shlex
import time
from dataclasses import dataclass, field

from benchmarks.matrix import scoring, truth
from benchmarks.matrix.tickets.cases import Case
from benchmarks.matrix.trial import RANKDOCTOR, report_of
from tests.cluster.hosts import Cluster

# A job that has been pending for one of these reasons is about to start.
PASSING_REASONS = {"None", "Resources", "Priority", "Dependency"}
# How long a job must stay pending for any other reason to count as never starting.
SETTLED = 3


@dataclass(frozen=True)
class Run:
    """What the real job did. `states` is Slurm's word on it, and is empty if nothing was submitted."""

    job: str | None
    succeeded: bool
    states: str
    log: str

    def worked(self, case):
        symptom = case.symptom and re.search(case.symptom, self.log)
        return self.succeeded and bool(re.search(case.works, self.log)) and not symptom


@dataclass
class Outcome:
    """`reports` holds each command's report, and `fixes` each proven fix with the run that tried it."""

    case: Case
    real: Run | None = None
    invalid: str | None = None
    reports: dict = field(default_factory=dict)
    fixes: list = field(default_factory=list)


@dataclass(frozen=True)
class User:
    """The user's login shell, in the directory of one case."""

    cluster: Cluster
    case: Case
    # The same for every case, so that no finding holds a case's name.
    cwd = "/shared/run"

    def arrange(self):
        """Make the case's directory anew."""
        self.cluster.must(f"rm -rf {self.cwd} && cp -r inputs {self.cwd}")
        self.cluster.write(f"{self.cwd}/job.sh", self.case.script)
        if self.case.before:
            self.cluster.must(["bash", "-lec", self.case.before], cwd=self.cwd)

    def type(self, text, stdin=""):
        line = f"{self.case.shell}\n{text}"
        if stdin:
            self.cluster.write("/tmp/pasted", stdin, hosts=self.cluster.hosts[:1])
            line += " </tmp/pasted"
        return self.cluster.run(["bash", "-lc", line], cwd=self.cwd, timeout=400)

    def ask(self, subcommand, arguments, stdin=""):
        """Return the report of a rankdoctor command."""
        result = self.type(f"{RANKDOCTOR} {subcommand} --format=json {arguments}", stdin)
        return report_of(result.status, result.stdout, result.stderr)

    def run(self, command):
        """Submit the job, and wait until it ends, can never start, or has used up the case's patience."""
        result = self.type(f"{command} 2>&1")
        submitted = re.search(r"^Submitted batch job (\d+)", result.output, re.MULTILINE)
        if not submitted:
            return Run(None, result.status == 0, "", result.output)
        if self.case.after:
            self.type(self.case.after)
        self.wait(submitted[1])
        states = self.states(submitted[1], "--states=all")
        log = self.cluster.run("cat -- *.out *.err 2>/dev/null", cwd=self.cwd).stdout
        succeeded = {state for state, _ in states} == {"COMPLETED"}
        return Run(submitted[1], succeeded, "\n".join(map(" ".join, states)), log)

    def wait(self, job):
        started = time.monotonic()
        while (states := self.states(job)) and time.monotonic() < started + self.case.patience:
            stuck = all(state == "PENDING" and reason not in PASSING_REASONS for state, reason in states)
            if stuck and time.monotonic() > started + SETTLED:
                return
            time.sleep(0.5)

    def states(self, job, *options):
        """Return the state and the reason of each task of a job."""
        listing = self.cluster.run(["squeue", "--noheader", "--format=%T|%r", f"--jobs={job}", *options]).stdout
        return [line.split("|") for line in listing.splitlines()]

    def cancel_jobs(self):
        self.cluster.must('scancel --user="$USER"; while [ -n "$(squeue --noheader)" ]; do sleep 0.3; done')


def attempt(cluster, case, scored=True):
    """Return the outcome of a case. Without `scored`, only the real job runs."""
    outcome, user = Outcome(case), User(cluster, case)
    administer(cluster, case.admin)
    user.arrange()
    if scored:
        outcome.reports["check"] = user.ask("check", f"-- {case.command}")
        outcome.reports["check --submit"] = user.ask("check", f"--submit --queue-timeout=15 -- {case.command}")
        outcome.reports["lint"] = user.ask("lint", "job.sh")
    real = outcome.real = user.run(case.command)
    outcome.invalid = why_invalid(case, real)
    if scored and case.cause and real.log:
        outcome.reports["explain"] = user.ask("explain", "-", stdin=real.log)
    if scored and case.cause and real.job:
        outcome.reports["inspect"] = user.ask("inspect", real.job)
    user.cancel_jobs()
    for fix in proven_fixes(outcome.reports.values()):
        user.arrange()
        with truth.edited(user, fix["edits"]):
            outcome.fixes.append((fix, user.run(shlex.join(fix["command"]) if fix["command"] else case.command)))
        user.cancel_jobs()
    administer(cluster, case.restore)
    return outcome


def administer(cluster, texts):
    for host, text in texts.items():
        cluster.as_root(text, None if host == "all" else [host])


def proven_fixes(reports):
    fixes = [fix for report in reports for fix in scoring.proven_fixes(report)]
    return [fix for index, fix in enumerate(fixes) if fix not in fixes[:index]]


def why_invalid(case, real):
    """Return what keeps a case from being scored, or None."""
    if not case.cause:
        return None if real.worked(case) else "the healthy job fails"
    if real.worked(case):
        return "the faulty job works"
    if not re.search(case.symptom, f"{real.states}\n{real.log}"):
        return "the job fails in another way"
    return None
