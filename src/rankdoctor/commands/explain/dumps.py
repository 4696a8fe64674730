"""Adds to `explain`'s report what a job's flight-recorder dumps show."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from rankdoctor.analysis.hang.diagnose import diagnose
from rankdoctor.analysis.hang.findings import SampledJob
from rankdoctor.commands.hang_report import report_sample
from rankdoctor.engine.judge import most_severe_first
from rankdoctor.logs.dumps import DumpSet, UnclearNames, read_dumps
from rankdoctor.model.report import Finding, Report, Unchecked, verdict_of
from rankdoctor.render.hosts import name_ranks

_MOST_REASONS = 4


def add_dumps(logged: Report, paths: Sequence[str], ignored: Collection[str], strict: bool) -> Report:
    """Return the report on the logs, which may be none, joined with that on the dumps at `paths`."""
    try:
        dumps = read_dumps(paths)
    except UnclearNames as error:
        gap = Unchecked("the flight-recorder dumps", str(error), required=True)
        return _with_verdict(replace(logged, unchecked=[*logged.unchecked, gap]), strict)
    diagnosis = diagnose(dumps.sample, has_every_host=True)
    dumped = report_sample(SampledJob(dumps.sample, diagnosis), ignored, strict)
    unchecked = [*logged.unchecked, *_list_unread(dumps)]
    if not diagnosis.causes:
        unchecked.append(Unchecked("whether the job was hung", diagnosis.summary, required=not logged.files))
    report = replace(
        logged,
        findings=_join_findings(logged.findings, dumped.findings),
        passed=logged.passed if logged.files and not dumped.findings else [],
        unchecked=unchecked,
        hosts=dumped.hosts,
        files=(*logged.files, *dumps.paths.values()),
        stacks=dumped.stacks,
    )
    return _with_verdict(report, strict)


def _with_verdict(report: Report, strict: bool) -> Report:
    return replace(report, verdict=verdict_of(report.findings, report.unchecked, strict))


def _list_unread(dumps: DumpSet) -> list[Unchecked]:
    by_reason: dict[str, list[int]] = {}
    for rank, reason in dumps.unread.items():
        by_reason.setdefault(reason, []).append(rank)
    gaps = [Unchecked(name_ranks(ranks), reason, required=True) for reason, ranks in by_reason.items()]
    if rest := [rank for ranks in list(by_reason.values())[_MOST_REASONS:] for rank in ranks]:
        gaps[_MOST_REASONS:] = [Unchecked(name_ranks(rest), "their dumps are damaged too", required=True)]
    return gaps


def _join_findings(logged: list[Finding], dumped: list[Finding]) -> list[Finding]:
    """Put a cause that a log names before the hang that followed. A log's time-out is only evidence of the hang."""
    if not any(finding.severity == "error" for finding in dumped):
        return most_severe_first([*logged, *dumped])
    unexplained = [each for each in logged if each.severity == "error" and each.category == "unknown"]
    # A rank that was killed or crashed has no category either, but the log says more of it than a missing dump does.
    unexplained = [each for each in unexplained if each.confidence == "possible"]
    quotes = [line for each in unexplained for line in each.evidence if line.path][:1]
    first = replace(dumped[0], evidence=(*dumped[0].evidence, *quotes))
    return most_severe_first([*(each for each in logged if each not in unexplained), first, *dumped[1:]])
