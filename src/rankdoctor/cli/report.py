"""`rankdoctor report`."""

import click

from rankdoctor.cli.reporting import BadInput, Reporting, reporting_options


@click.command()
@reporting_options
@click.argument("file")
def report(reporting: Reporting, file: str) -> None:
    """Run the rules on a saved snapshot, on any machine.

    FILE comes from `rankdoctor check --save FILE`. Nothing is launched, and nothing else on this machine is read.

    \b
      rankdoctor report --format markdown good.json

    Exit status: 0 pass, 1 an error was found, 2 FILE cannot be read, 3 incomplete, 70 a fault in rankdoctor.
    """
    from rankdoctor.commands import report as workflow
    from rankdoctor.engine.discovery import rule_ids
    from rankdoctor.snapshot.file import SnapshotError

    reporting.require_known(rule_ids())
    reporting.require_apart([file])
    try:
        judged = workflow.report(file, reporting.ignored, reporting.strict)
    except SnapshotError as error:
        raise BadInput(str(error)) from None
    reporting.finish(judged)
