"""The ranks wait for one another, and no rank stands out.

For example, each rank receives from its neighbour before it sends:

    MPI_Recv(...); MPI_Send(...);    /* before */
    MPI_Sendrecv(...);               /* after */

Ranks that all stay in the same collective are reported too, once that has lasted longer than a large transfer might.
The cause is then often the network, or arguments that differ between ranks.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "deadlock", "application")
