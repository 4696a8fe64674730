"""A batch script starts its launch in the background, and ends without waiting for it.

You will have seen the job complete within seconds, with an empty log or with:

    srun: error: Slurm job 7 has expired

Slurm ends the job, and all its steps, when the script ends.

    srun python train.py &    # before

    srun python train.py &    # after
    wait
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, directives_of, launch_at, readings
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.text.source import Span

STAGE = Stage.RUN
READS = "files"

_BACKGROUND = re.compile(r"(?:\s*\|[^&|\n]*)?(?:[ \t]|\\\n)*(&)(?![&>])")
_ENDS_AT_ONCE = re.compile(r"(?:\s|;|#.*|done\b|fi\b|(?:echo|date)\b[^\n;&|`(]*(?![^\n;]))*")


def judge(context: JobContext) -> Iterator[Outcome]:
    directives = directives_of(context)
    last = readings(context)[0].lines[-1].span if directives and readings(context)[0].lines else None
    if not directives or not last or not (found := _BACKGROUND.match(directives.source.text, last.end)):
        return
    source, group = directives.source, launch_at(context, last)
    rest = _ENDS_AT_ONCE.match(source.text, found.end())
    if group and rest and rest.end() == len(source.text) and not re.search(r"(?m)^[^#\n]*\bwait\b(?!-)", source.text):
        line = f"wait{source.newline}"
        if not source.text.endswith("\n"):
            line = source.newline + line
        fix = Fix("end the script with `wait`", edits=(Span(source, rest.end(), rest.end()).edit(line),))
        title = "the script ends while its launch is still in the background, and Slurm then ends the job"
        yield attach_to_line(
            context, group, build_finding("job-file", "error", title, fixes=[fix], at=Span(source, *found.span(1)))
        )
