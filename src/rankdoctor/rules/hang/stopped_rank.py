"""A rank has been stopped by a signal, or is held by a debugger.

`ps` shows it in state `T` or `t`. A rank is also stopped when it reads from a terminal in the background. The other
ranks wait for it until their time-out.

    kill -CONT PID    # on the rank's host

`inspect` sends no signal, and leaves the rank stopped.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "stopped-rank", "unknown")
