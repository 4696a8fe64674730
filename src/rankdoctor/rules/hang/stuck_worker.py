"""The other ranks wait for a rank whose DataLoader worker or child process does not finish.

The rank itself only waits, so the finding points at the worker's line where stacks can be read. Common causes are a
read from a file server that does not answer, and a lock that was held when the worker was forked.

    DataLoader(data, num_workers=4)                 # before
    DataLoader(data, num_workers=4, timeout=300)    # after: it fails with an error, and no longer hangs

A worker that uses CPU time or reads data is at work, and is not reported as stuck.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "stuck-worker", "application")
