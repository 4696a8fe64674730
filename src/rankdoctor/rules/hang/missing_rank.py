"""The other ranks wait for a rank that has exited, never started, or cannot be examined.

A rank that returns early, for example because its share of the data is shorter, leaves the others in their next
collective. A launcher that starts fewer ranks than the world's size leaves them in `init_process_group` or `MPI_Init`.

A rank is said to have exited only if every host that could run it has answered. If a host is silent, the finding names
that host and no rank. Among dump files, it is the rank that left no dump while all the others wait.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "missing-rank", "unknown")
