"""Runs `inspect`'s judgement on recorded samples."""

from msgspec.structs import replace

from rankdoctor.commands.inspect.running import Options, Target, report_target
from tests.analysis.hang.recordings import change_processes, with_window


def inspect(sample, windows=None, logs=(), **options):
    """Return the report on a job that never moves. The length of each window is appended to `windows`."""

    def take_sample(seconds):
        if windows is not None:
            windows.append(seconds)
        return with_window(sample, max(seconds, 3))

    return report_target(Target("job 4711", take_sample, lambda: list(logs), has_every_host=True), Options(**options))


def change_ranks(sample, change):
    """Give each rank's process the fields that `change` returns for its number."""
    return change_processes(sample, lambda each: replace(each, **change(each.rank.number)) if each.rank else each)


def summarize(report):
    return report.verdict, [(finding.rule, finding.severity, finding.ranks) for finding in report.findings]
