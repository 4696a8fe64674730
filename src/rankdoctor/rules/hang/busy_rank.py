"""The other ranks wait for a rank that is at work.

This is never an error. It is a note if the work is of a kind that ranks commonly wait for: writing a checkpoint,
evaluating or compiling. Otherwise it is a warning and the verdict is `incomplete`, because no sample can tell long work
from an endless loop. Inspect the job again later, and compare the lines.

Where torch's flight recorder shows that a silent training loop has waited for nine minutes, it is a `stuck-rank`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "busy-rank", "application")
