"""The job advances at the pace of one slow rank.

The evidence is that the rank arrives last at most collectives, or that it works while the others wait. The finding
says how much time the others lose, and at which line the slow rank spends its extra time. Common causes are an uneven
share of the data, logging on one rank, and CPUs that it shares with another process.

This is a warning. Ranks that do different work by design, such as a master and its workers, are not compared. A longer
`--seconds` finds smaller differences.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "straggler", "unknown")
