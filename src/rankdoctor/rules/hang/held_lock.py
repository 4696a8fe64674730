"""A rank waits for a file lock that is not going to be released.

Typically one rank takes the lock of a download or a build cache, and then enters a collective. Another rank needs the
lock before it can reach that collective.

    with FileLock(path):      # before
        prepare()
        dist.barrier()

    with FileLock(path):      # after
        prepare()
    dist.barrier()

If the holder is a rank, that rank is named, and not the one that waits. The holder is read from /proc/locks, so it is
known only if it runs on the same host.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "held-lock", "application")
