"""`inspect`: say what a job that exists is doing. It may be pending, running or ended."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from rankdoctor.commands.inspect.ended import report_ended
from rankdoctor.commands.inspect.pending import report_pending
from rankdoctor.commands.inspect.running import Options, report_launcher, report_running
from rankdoctor.commands.inspect.script import add_script_findings
from rankdoctor.engine.judge import most_severe_first
from rankdoctor.launch.slurm.client.lookup import find_job
from rankdoctor.model.report import Evidence, Report, Unchecked, verdict_of
from rankdoctor.model.slurm_job import Choice, JobFacts, NoJob, SlurmJob
from rankdoctor.render.hosts import excluded

__all__ = ["NotInspectable", "Options", "inspect_job", "inspect_process"]

_MOST_TASKS = 8
"""How many running tasks of an array are sampled. Each takes a step of its own."""
_COMPLETING_PAUSES = (0.5, 1, 2, 4)
"""The seconds between questions about a job that is completing."""
_GRAVITY = ("fail", "incomplete", "pass")


class NotInspectable(Exception):
    """There is no such job or process, it is another user's, or the user has to choose among `jobs`."""

    def __init__(self, message: str, jobs: Sequence[SlurmJob] = ()) -> None:
        super().__init__(message)
        self.jobs = jobs


def inspect_process(pid: int, options: Options, progress: Callable[[str], None] = lambda _: None) -> Report:
    """Report on the job below a launcher on this host. Raises NotInspectable."""
    from rankdoctor.collect.attach.launcher import UnreadableProcess

    try:
        return report_launcher(pid, options, progress)
    except UnreadableProcess as error:
        raise NotInspectable(str(error)) from None


def inspect_job(job_id: str | None, options: Options, progress: Callable[[str], None] = lambda _: None) -> Report:
    """Report on a Slurm job: by default the current allocation, or the user's only job. Raises NotInspectable."""
    progress("asking Slurm")
    facts = _find_settled_job(job_id)
    if isinstance(facts, NoJob):
        if any(gap.cause == "not-installed" and gap.command == "squeue" for gap in facts.gaps):
            raise NotInspectable("Slurm's `squeue` is not on the PATH; without Slurm, name the launcher with --pid")
        if facts.cause == "unknown" and job_id:
            raise NotInspectable(f"{facts.message}; if you have its log, give that to `rankdoctor explain`")
        raise NotInspectable(facts.message)
    if isinstance(facts, Choice):
        if facts.jobs:
            raise NotInspectable("you have several jobs; name one, as in `rankdoctor inspect JOBID`", facts.jobs)
        raise NotInspectable("you have no job in the queue; give the id of one that has ended, or --pid")

    sampled = []
    if any(job.phase == "running" for job in facts.jobs):
        sampled = _report_running_jobs(facts, options, progress)
    if {report.verdict for report in sampled} == {"incomplete"}:
        # The job may have ended, or been requeued, while it was sampled.
        now = _find_settled_job(facts.id)
        if isinstance(now, JobFacts) and all(job.phase != "running" for job in now.jobs):
            return _add_last_sample(_report_job(now, [], options, progress), sampled[0], options.strict)
    return _report_job(facts, sampled, options, progress)


def _find_settled_job(job_id: str | None) -> JobFacts | Choice | NoJob:
    """Look a job up, and wait a little if it is completing, since Slurm shows how it ended only after that."""
    facts = find_job(job_id)
    for seconds in _COMPLETING_PAUSES:
        if not isinstance(facts, JobFacts):
            break
        phases = {job.phase for job in facts.jobs}
        if "completing" not in phases or "running" in phases:
            break
        time.sleep(seconds)
        facts = find_job(facts.id)
    return facts


def _add_last_sample(report: Report, sampled: Report, strict: bool) -> Report:
    """Add where the ranks were just before the job stopped running, unless it has succeeded."""
    if report.outcome == "succeeded":
        return report
    remark = Evidence("this was seen just before the job stopped running")
    seen = [replace(each, evidence=(remark, *each.evidence)) for each in sampled.findings]
    findings = most_severe_first([*report.findings, *seen])
    verdict = verdict_of(findings, report.unchecked, strict)
    return replace(report, verdict=verdict, findings=findings, stacks=sampled.stacks if seen else ())


def _report_job(facts: JobFacts, sampled: list[Report], options: Options, progress: Callable[[str], None]) -> Report:
    """Join the reports on the job's running parts with those on its other parts and on its script."""
    phases = {job.phase for job in facts.jobs}
    reports = list(sampled)
    if "pending" in phases:
        reports.append(report_pending(facts, options.ignored, options.strict))
    if phases & {"completing", "ended"}:
        progress("reading the job's logs")
        reports.append(report_ended(facts, options.ignored, options.strict))
    return add_script_findings(_combine(reports, options.strict), facts, options.ignored, options.strict)


def _report_running_jobs(facts: JobFacts, options: Options, progress: Callable[[str], None]) -> list[Report]:
    """Sample a job with all its components, or the first few running tasks of an array."""
    running = [job for job in facts.jobs if job.phase == "running"]
    if running[0].uid != os.getuid():
        owner = running[0].user
        raise NotInspectable(f"job {facts.id} belongs to another user, {owner}; only {owner} can enter its nodes")
    if running[0].component is not None or len(facts.jobs) == 1:
        return [report_running(facts, running, options, progress)]

    def report_task(task: SlurmJob) -> Report:
        report = report_running(replace(facts, id=task.id), [task], options, progress)
        remark = Evidence(f"this is in task {task.id}")
        return replace(report, findings=[replace(each, evidence=(remark, *each.evidence)) for each in report.findings])

    pool = ThreadPoolExecutor(_MOST_TASKS)
    try:
        reports = list(pool.map(report_task, running[:_MOST_TASKS]))
    finally:
        pool.shutdown(wait=False)
    if rest := running[_MOST_TASKS:]:
        why = f"only {_MOST_TASKS} are sampled at once; name one, as in `rankdoctor inspect {rest[0].id}`"
        gap = Unchecked(f"{len(rest)} more of the running tasks", why, required=True)
        reports[0] = replace(reports[0], unchecked=[*reports[0].unchecked, gap])
    return reports


def _combine(reports: list[Report], strict: bool) -> Report:
    """Join the reports on the tasks of an array. The gravest gives the summary, the outcome and the stacks."""
    if len(reports) == 1:
        return reports[0]
    reports = sorted(reports, key=lambda report: _GRAVITY.index(report.verdict))
    findings = most_severe_first([finding for report in reports for finding in report.findings])
    unchecked = list(dict.fromkeys(gap for report in reports for gap in report.unchecked))
    return replace(
        reports[0],
        verdict=verdict_of(findings, unchecked, strict),
        findings=findings,
        passed=[each for report in reports for each in report.passed],
        unchecked=unchecked,
        exclude=excluded(findings),
        hosts=tuple(dict.fromkeys(host for report in reports for host in report.hosts)),
        ranks=sum(report.ranks for report in reports),
        files=tuple(dict.fromkeys(path for report in reports for path in report.files)),
    )
