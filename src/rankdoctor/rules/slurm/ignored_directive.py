"""`sbatch` treats an `#SBATCH` line as a comment.

There is no message. The job runs with the cluster's defaults: on one node, with no GPU, or with another time limit.
`sbatch` stops reading at the first line that is neither blank nor a comment, and reads only lines that start with
`#SBATCH` exactly.

    set -e                   # before
    #SBATCH --nodes=2

    #SBATCH --nodes=2        # after
    set -e

`##SBATCH` and `# SBATCH` are how people switch a line off, and are not reported. Nor is a line in a here-document.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import directives_of, is_template
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.batch import Directives
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Finding, Fix, Location
from rankdoctor.text.source import Span
from rankdoctor.text.wording import brief

STAGE = Stage.REACH
READS = "both"

_MISSPELT = re.compile(r"^#((?!SBATCH\b)(?i:SBATCH|SBTACH|SBACTH|SBATH|SBACH|SBATC|SABTCH|BATCH))[ \t]+-", re.M)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model is None:
        yield from _in_submitted_scripts(context)
        return
    if not (directives := directives_of(context)):
        return
    source, header = directives.source, directives.header
    end = source.offset(header.end) if header.end else len(source.text)
    ignored = [directives.span(each) for each in header.ignored if each.text != "#SBATCH"]
    read = {line.strip() for line in source.text[:end].split("\n") if line.startswith("#SBATCH")}
    ignored = [each for each in ignored if each.text not in read]
    for span in (each for each in ignored if each.start < end):
        fix = Fix("remove the indentation", edits=(Span(source, span.lines.start, span.start).edit(""),))
        yield build_finding(
            "job-file", "warning", f"`{brief(span.text)}` is indented, so `sbatch` ignores it", fixes=[fix], at=span
        )
    for found in _MISSPELT.finditer(source.text, 0, end):
        span = Span(source, *found.span(1))
        fix = Fix("write `#SBATCH`", edits=(span.edit("SBATCH"),))
        yield build_finding(
            "job-file", "warning", f"`sbatch` ignores a line that starts with `#{span.text}`", fixes=[fix], at=span
        )
    late = [each for each in ignored if each.start >= end]
    if late and not is_template(context, Span(source, end, end)):
        yield _after_first_command(directives, late, Span(source, end, end))


def _in_submitted_scripts(context: JobContext) -> Iterator[Finding]:
    for launcher in {launcher: None for group in context.job.groups for launcher, _ in group.each(Sbatch)}:
        if launcher.source and launcher.ignored:
            first, path = launcher.ignored[0], launcher.source.path
            yield build_finding(
                "job-file",
                "warning",
                f"`sbatch` ignores `{brief(first.text)}`",
                (Evidence("is indented, or follows a command", None, path, e.line) for e in launcher.ignored[:5]),
                [Fix("put each at the start of a line, above the first command")],
                confidence="confirmed",
                subject="#SBATCH",
                at=Location(path, first.line, first.column),
            )


def _after_first_command(directives: Directives, late: list[Span], command: Span) -> Finding:
    moved = "".join(each.text + directives.source.newline for each in late)
    edits = (command.edit(moved), *(each.lines.edit("") for each in late))
    which = f"`{brief(late[0].text)}` comes" if len(late) == 1 else f"{len(late)} `#SBATCH` lines come"
    return build_finding(
        "job-file",
        "warning",
        f"{which} after the first command, where `sbatch` has stopped reading",
        [command.evidence(f"has the first command, `{brief(command.lines.text)}`")],
        [Fix(f"move {'it' if len(late) == 1 else 'them'} above that command", edits=edits)],
        subject="#SBATCH",
        at=late[0],
    )
