"""The job reads a variable with no fallback, and neither your shell nor the rank has it.

You will have seen:

    KeyError: 'DATA_DIR'

Only a read that the job is certain to reach is reported. For rank variables, see `missing-rank-variable`. For a
variable that your shell has and a launcher drops, see `dropped-setting`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.variables.forwarding import explain_lost_variable, find_loss
from rankdoctor.analysis.variables.reads import failing_reads, is_rank_variable
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.questions import Startup
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.RUN


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        reads = [
            read
            for read in failing_reads(host)
            if read.certain and not is_rank_variable(read.name) and not find_loss(host, read.name)
        ]
        if not reads:
            continue
        if asks := host.pending(Startup()):
            yield from asks
            continue
        names = listed(read.name for read in reads)
        evidence = [host.evidence(f"reads {read.name} with no fallback", read.place) for read in reads[:12]]
        finding = build_finding(
            "rank-env",
            "error",
            f"the job reads {names}, which the ranks do not have",
            [*evidence, *explain_lost_variable(host, reads[0].name)],
            [Fix(f"set {names} for the ranks")],
            subject=reads[0].name,
            at=reads[0].place,
        )
        yield host.report_missing(host.report(finding), "variable", reads[0].name)
