"""Samples a running job, for longer if that settles whether it is hung, and reports on it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.analysis.hang.conditions import count_transferred_bytes
from rankdoctor.analysis.hang.diagnose import diagnose
from rankdoctor.analysis.hang.diagnosis import Diagnosis
from rankdoctor.analysis.hang.findings import SampledJob
from rankdoctor.commands.hang_report import report_sample
from rankdoctor.commands.inspect.agents import describe_waiting_agents, find_duplicate_agents
from rankdoctor.commands.inspect.environment import add_environment_findings
from rankdoctor.commands.inspect.output import JobOutput
from rankdoctor.commands.inspect.record import list_attempts
from rankdoctor.commands.inspect.refusals import list_refusals
from rankdoctor.launch.mpi.hosts import node_set
from rankdoctor.launch.slurm.client.logs import find_logs
from rankdoctor.model.live import JobSample, SilentHost
from rankdoctor.model.report import Passed, Report, Unchecked, verdict_of
from rankdoctor.model.slurm_job import JobFacts, LogFile, SlurmJob
from rankdoctor.probe.live.procfs import read_fields
from rankdoctor.text.wording import listed

DEFAULT_SECONDS = 3.0
LONGEST_DEFAULT_SECONDS = 65.0
"""Unless the user has chosen the window, one of up to this length is taken to settle whether a job is hung."""
_BUSY_SHARE = 0.05
_BUSY_BYTES = 1 << 18


class Options(NamedTuple):
    seconds: float | None = None
    """How long to sample. None allows a second, longer window."""
    ignored: Collection[str] = ()
    strict: bool = False
    measure_silence: Callable[[], float | None] = lambda: None
    """Returns for how long the job has written nothing, if the caller relays its output."""
    on_logs: Callable[[list[str]], None] = lambda _: None
    """Is given the files to which the job writes, so that the report cannot replace one of them."""


class Target(NamedTuple):
    """A running job, and how to look at it."""

    name: str
    """As the report's last line calls it: `job 4711`."""
    take_sample: Callable[[float], JobSample]
    find_logs: Callable[[], list[LogFile]] = list
    has_every_host: bool = False


def report_launcher(pid: int, options: Options, progress: Callable[[str], None]) -> Report:
    """Report on the job below a process on this host. Raises UnreadableProcess."""
    from rankdoctor.collect.attach.launcher import sample_launcher

    target = Target(f"the job of pid {pid}", lambda seconds: sample_launcher(pid, seconds))
    report = report_target(target, options, progress)
    if report.verdict != "incomplete" or _is_running(pid):
        return report
    gap = Unchecked("how the job ended", "only its output shows that; give it to `rankdoctor explain`", required=True)
    summary = f"{target.name} ended while it was sampled"
    return replace(report, findings=[], stacks=(), unchecked=[gap], summary=summary, outcome="unknown")


def _is_running(pid: int) -> bool:
    return not read_fields(f"/proc/{pid}/status").get("State", "Z").startswith("Z")


def report_running(
    facts: JobFacts, components: Sequence[SlurmJob], options: Options, progress: Callable[[str], None]
) -> Report:
    """Report on one running Slurm job. Only a heterogeneous job has several components."""
    from rankdoctor.collect.attach.slurm_job import sample_slurm_job

    def take_sample(seconds: float) -> JobSample:
        sample = sample_slurm_job({str(job.raw_id): node_set(job.last.nodes) for job in components}, seconds)
        return replace(sample, silent=tuple(_add_node_state(host, facts) for host in sample.silent))

    target = Target(
        f"job {facts.id}",
        take_sample,
        lambda: [log for job in components for log in find_logs(facts, job)],
        has_every_host=facts.leader is None or len(components) > 1,
    )
    return replace(report_target(target, options, progress), attempts=list_attempts(components[0]))


def _add_node_state(host: SilentHost, facts: JobFacts) -> SilentHost:
    node = facts.nodes.get(host.name)
    if node is None or node.is_responding:
        return host
    return replace(host, reason=f"{host.reason}; Slurm also has the node as not responding (`{node.state}`)")


def report_target(target: Target, options: Options, progress: Callable[[str], None] = lambda _: None) -> Report:
    """Sample the job and judge it. Unless it is seen to be hung or to make progress, the report is incomplete."""
    seconds = options.seconds or DEFAULT_SECONDS
    progress(f"sampling the job for {seconds:g} s")
    job = _examine(target, seconds, options)
    needed = _find_needed_seconds(job.diagnosis)
    if options.seconds is None and needed is not None and needed <= LONGEST_DEFAULT_SECONDS:
        progress(f"{job.diagnosis.summary}; sampling for {needed} s to see whether that lasts")
        longer = _examine(target, needed, options)
        # A job that Slurm has ended meanwhile leaves the first sample as the only evidence.
        if longer.diagnosis.groups or not longer.sample.silent:
            job = longer

    report = add_environment_findings(report_sample(job, options.ignored, options.strict), job, options.ignored)
    if duplicates := list(find_duplicate_agents(job.sample, options.ignored)):
        report = replace(report, findings=[*duplicates, *report.findings])
        job = job._replace(diagnosis=replace(job.diagnosis, state="hung"))
    unchecked = [*_list_open_questions(job), *report.unchecked, *list_refusals(job.sample)]
    passed = list(report.passed)
    if job.diagnosis.state == "progressing":
        passed.insert(0, Passed(job.diagnosis.summary))
    return replace(
        report,
        verdict=verdict_of(report.findings, unchecked, options.strict),
        passed=passed,
        unchecked=unchecked,
        made_by="inspect",
        summary=f"{target.name} {_describe_state(job.diagnosis)}",
        outcome="running",
    )


def _examine(target: Target, seconds: float, options: Options) -> SampledJob:
    sample = target.take_sample(seconds)
    output = JobOutput(sample, target.find_logs)
    options.on_logs(output.paths)
    # Ranks may write to files of their own, which a caller that relays the launcher's output does not see.
    silence = min(
        (each for each in (output.silent_seconds, options.measure_silence()) if each is not None), default=None
    )
    diagnosis = diagnose(sample, silence, target.has_every_host)
    if diagnosis.state == "undecided" and not diagnosis.causes:
        if not diagnosis.groups and (waiting := describe_waiting_agents(sample)):
            diagnosis = replace(diagnosis, summary=waiting)
        elif output.has_grown and _may_come_from_ranks(sample):
            diagnosis = replace(diagnosis, state="progressing", summary="the job wrote output while it was sampled")
        elif not diagnosis.groups and (name := _find_busy_process(sample)):
            diagnosis = replace(
                diagnosis, state="progressing", summary=f"the job has no ranks, and `{name}` is at work"
            )
        elif diagnosis.groups and all(group.state == "exited" for group in diagnosis.groups):
            diagnosis = replace(diagnosis, summary="its ranks exited while they were sampled; inspect it again")
    return SampledJob(sample, diagnosis, output.quote_last_lines(diagnosis.causes))


def _may_come_from_ranks(sample: JobSample) -> bool:
    """Tell whether the ranks may have written the new output. A script often runs a monitor beside them."""
    processes = [each for host in sample.hosts for each in host.processes if each.role in ("rank", "child")]
    for process in processes:
        counts = [each.written_bytes for each in process.progress]
        if not counts or counts[0] is None or counts[0] != counts[-1]:
            return True
    return not processes


def _find_busy_process(sample: JobSample) -> str | None:
    """Return the name of a process that computes or moves data, as in a serial job or in a script's set-up."""
    for host in sample.hosts:
        for process in host.processes:
            if process.role == "launcher" or len(process.progress) < 2:
                continue
            cpu_seconds = process.progress[-1].cpu_seconds - process.progress[0].cpu_seconds
            if cpu_seconds > _BUSY_SHARE * host.seconds or count_transferred_bytes(process) > _BUSY_BYTES:
                return process.name
    return None


def _find_needed_seconds(diagnosis: Diagnosis) -> int | None:
    """Return the length of the shortest window that would show the job to be hung, if nothing moved in it."""
    lengths = [cause.seconds_needed for cause in diagnosis.causes if cause.seconds_needed is not None]
    if diagnosis.state != "undecided" or not lengths:
        return None
    return math.ceil(min(lengths)) + 1


def _describe_state(diagnosis: Diagnosis) -> str:
    if diagnosis.state == "hung":
        return "is hung"
    if diagnosis.state == "progressing":
        return "is making progress"
    return "may be hung" if diagnosis.causes else "is running"


def _list_open_questions(job: SampledJob) -> Iterator[Unchecked]:
    diagnosis = job.diagnosis
    if diagnosis.state != "undecided" or not job.sample.hosts:
        return
    why = diagnosis.summary
    if needed := _find_needed_seconds(diagnosis):
        why = f"a healthy job could also wait this long; `--seconds {needed}` settles it"
    elif diagnosis.causes:
        why = "a sample cannot tell long work from a loop that does not end"
    elif not diagnosis.groups:
        names = Counter(process.name for host in job.sample.hosts for process in host.processes)
        why += f"; its processes are {listed(name for name, _ in names.most_common())}" if names else ", and no process"
    yield Unchecked("whether the job is making progress", why, required=True)
