"""Ranks are in different communication calls that cannot complete each other.

You will have seen the job stop writing output, and later perhaps:

    Watchdog caught collective operation timeout: WorkNCCL(SeqNum=17, OpType=ALLREDUCE, ...)

Every rank of a group must call the same collectives in the same order. The usual cause is a branch that depends on a
rank's own data, such as skipping a batch whose loss is not finite.

    if not loss.isfinite():      # before
        continue

    bad = (~loss.isfinite()).int()      # after
    dist.all_reduce(bad)
    if bad:
        continue

The evidence is torch's flight recorder or, without it, the ranks' stacks. The ranks that depart from a clear majority
are named. With no majority, as when two ranks disagree, none is.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "collective-mismatch", "application")
