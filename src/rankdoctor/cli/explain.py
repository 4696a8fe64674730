"""`rankdoctor explain`."""

import re
import sys

import click

from rankdoctor.cli.reporting import BAD_INPUT, Reporting, reporting_options


@click.command(short_help="Name the root cause, and the rank at fault, in a job's logs.")
@click.option("--here", is_flag=True, help="Test the log's cause on this machine, and try a fix.")
@click.option(
    "--job",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="Lint this job file, and trace the cause to one of its lines.",
)
@reporting_options
@click.argument("paths", metavar="PATH...|-", nargs=-1, required=True)
def explain(here: bool, job: str | None, reporting: Reporting, paths: tuple[str, ...]) -> None:
    """Name the root cause, and the rank at fault, in a job's logs.

    A PATH is a log file (plain or compressed), a directory, a tar or zip archive, or - for standard input. Dumps from
    torch's flight recorder are read too, with or without the logs.

    \b
      rankdoctor explain slurm-1234.out
      kubectl logs job/train --all-containers | rankdoctor explain -
      rankdoctor explain --here --job train.sbatch logs/

    Exit status: 0 no failure, 1 a failure, 2 an input cannot be read, 3 inconclusive, 70 a fault in rankdoctor.
    """
    from rankdoctor.commands.explain import Explainer
    from rankdoctor.data.signatures import BadSignatures
    from rankdoctor.logs.catalog import catalog
    from rankdoctor.render.safe import printable

    reporting.require_apart([*paths, job])
    try:
        explainer = Explainer(reporting.ignored, reporting.strict)
    except BadSignatures as error:
        raise click.UsageError(printable(str(error))) from None
    if not catalog().by_id().keys() >= {*reporting.ignored}:
        from rankdoctor.engine.discovery import rule_ids

        reporting.require_known({*catalog().by_id(), *rule_ids()})
    explainer.read(paths)
    reporting.require_apart([*explainer.inputs.opened, *explainer.dumps])
    for each in explainer.unreadable:
        click.echo(f"rankdoctor: cannot read {printable(each.what)}: {printable(each.why)}", err=True)
        if re.fullmatch(r"\d+([_+]\d+)?", each.what):
            click.echo(f"rankdoctor: if that is a job id, use `rankdoctor inspect {each.what}`", err=True)
    if not explainer.paths and not explainer.dumps:
        sys.exit(BAD_INPUT)
    if here or job:
        from rankdoctor.render.progress import Progress

        with Progress() as progress:
            report = explainer.investigate(here, job, progress.show)
    else:
        report = explainer.report()
    reporting.finish(report, bool(explainer.unreadable), explainer.manuals(report))
