"""The other ranks wait for a rank that is blocked outside any communication.

The rank sleeps, or waits for a file, a pipe, a socket or a lock between its threads, while the others wait for it in a
collective or a receive. The finding shows what it waits for, and its line where stacks can be read. In dump files, it
is the rank that never called the next collective.

A wait that a healthy job could also be in, such as a short sleep or a slow server, is a warning until it has lasted
too long for that. The report then says which `--seconds` settles it.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.findings import SampledJob, report_causes
from rankdoctor.engine.context import Outcome, Stage

STAGE = Stage.RUN
READS = "sample"


def judge(job: SampledJob) -> Iterator[Outcome]:
    yield from report_causes(job, "stuck-rank", "application")
