"""`rankdoctor inspect`."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from rankdoctor.cli.reporting import BAD_INPUT, BadInput, Reporting, reporting_options

if TYPE_CHECKING:
    from rankdoctor.model.slurm_job import SlurmJob

_MOST_LISTED = 30


@click.command(short_help="Say why a job is pending, hung, slow or dead, and which rank holds it up.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="Inspect the job of a launcher on this host.")
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 86400),
    metavar="S",
    help="How long to sample a running job [3, plus up to a minute if needed to confirm a hang].",
)
@reporting_options
@click.argument("job_id", metavar="[JOBID]", required=False)
def inspect(pid: int | None, seconds: float | None, reporting: Reporting, job_id: str | None) -> None:
    """Say why a job is pending, hung, slow or dead, and which rank holds it up.

    JOBID is a Slurm job, such as 4711, 4711_3 or 4711+0. The default is the current allocation, or else your only job.
    The job needs no preparation, and is not signalled or changed.

    \b
      rankdoctor inspect 4711
      rankdoctor inspect --pid 31337        # an mpirun, mpiexec, torchrun or srun
      rankdoctor inspect --format html --output hang.html 4711

    Exit status: 0 it is making progress, has succeeded or is waiting its turn, 1 it is hung, has failed or can never
    start, 2 there is no such job or it is another user's, 3 inconclusive, 70 a fault in rankdoctor.
    """
    from rankdoctor.commands.inspect import NotInspectable, Options, inspect_job, inspect_process
    from rankdoctor.data.signatures import BadSignatures
    from rankdoctor.engine.discovery import rule_ids
    from rankdoctor.logs.catalog import catalog
    from rankdoctor.logs.manual import manual
    from rankdoctor.render.progress import Progress

    if pid is not None and job_id is not None:
        raise click.UsageError("give a JOBID or --pid, but not both")
    if seconds is not None and math.isnan(seconds):
        raise click.BadParameter("it is not a number", param_hint="--seconds")
    options = Options(seconds, reporting.ignored, reporting.strict, on_logs=reporting.require_apart)
    try:
        if reporting.ignored:
            reporting.require_known({*rule_ids(), *catalog().by_id()})
        with Progress() as progress:
            if pid is not None:
                report = inspect_process(pid, options, progress.show)
            else:
                report = inspect_job(job_id, options, progress.show)
    except BadSignatures as error:
        raise BadInput(str(error)) from None
    except NotInspectable as error:
        if not error.jobs:
            raise BadInput(str(error)) from None
        _list_jobs(error.jobs, to_stderr=reporting.form != "text")
        click.echo(f"rankdoctor: {error}", err=True)
        sys.exit(BAD_INPUT)
    reporting.require_apart(report.files)
    signatures = {finding.rule for finding in report.findings} - rule_ids()
    known = catalog().by_id() if signatures else {}
    reporting.finish(report, manuals={name: manual(known[name]) for name in signatures if name in known})


def _list_jobs(jobs: Sequence["SlurmJob"], to_stderr: bool) -> None:
    from rankdoctor.render.safe import printable
    from rankdoctor.text.wording import brief

    rows = [("JOBID", "NAME", "STATE", "NODES OR REASON")]
    for job in sorted(jobs, key=lambda job: job.phase != "running")[:_MOST_LISTED]:
        rows.append((job.id, brief(printable(job.name), 30), job.phase, printable(job.last.nodes or job.reason)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip(), err=to_stderr)
    if len(jobs) > _MOST_LISTED:
        click.echo(f"and {len(jobs) - _MOST_LISTED} more", err=to_stderr)
