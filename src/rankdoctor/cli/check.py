"""`rankdoctor check`."""

import os
import re
from typing import TYPE_CHECKING

import click

from rankdoctor.cli.destination import Destination, files_named_in
from rankdoctor.cli.reporting import BadInput, Reporting, creatable, reporting_options

if TYPE_CHECKING:
    from rankdoctor.model.report import Report
    from rankdoctor.snapshot.model import Snapshot


def _validate_modules(_ctx: click.Context, _param: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"\w+(\.\w+)*", name):
            raise click.BadParameter(f"{name!r} is not a module name")
    return names


def _validate_snapshot_path(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
    if path is not None and (path in ("", "-") or (os.path.exists(path) and not os.path.isfile(path))):
        raise click.BadParameter(f"{path!r} is not a regular file")
    return creatable(ctx, param, path)


_SECONDS = click.FloatRange(0, 86400, min_open=True)


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option(
    "--import",
    "imports",
    metavar="MODULE",
    multiple=True,
    callback=_validate_modules,
    help="Also check MODULE, which the job imports dynamically.",
)
@click.option("--deep", is_flag=True, help="Also try the imports, connections and an all-reduce for real.")
@click.option("--hosts", metavar="NODESET", help="Compare these hosts, as in 'gpu[01-64]', and check COMMAND on each.")
@click.option("--submit", is_flag=True, help="Allow srun to request one short allocation.")
@click.option("--timeout", type=_SECONDS, default=120, metavar="S", help="Time limit for the whole check [120].")
@click.option("--queue-timeout", type=_SECONDS, default=600, metavar="S", help="Time limit for queueing [600].")
@click.option(
    "--save", metavar="FILE", callback=_validate_snapshot_path, help="Save a snapshot, for --against and `report`."
)
@click.option("--against", metavar="FILE", help="Show what has changed since the snapshot in FILE.")
@reporting_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def check(
    imports: tuple[str, ...],
    deep: bool,
    hosts: str | None,
    submit: bool,
    timeout: float,
    queue_timeout: float,
    save: str | None,
    against: str | None,
    reporting: Reporting,
    command: tuple[str, ...],
) -> None:
    """Say whether COMMAND will start on every rank and, if not, why.

    Your launchers run for real, with a probe in place of your program. Neither your program nor the other commands
    in your scripts are run. With no COMMAND, this shell and its Python are checked.

    \b
      rankdoctor check -- sbatch job.sh
      rankdoctor check --deep -- mpirun -H a:2,b:2 python train.py
      rankdoctor check --hosts 'gpu[01-64]'

    Exit status: 0 pass, 1 an error was found, 2 bad usage, 3 incomplete, 70 a fault in rankdoctor.
    """
    from rankdoctor.commands import check as workflow
    from rankdoctor.engine.discovery import rule_ids
    from rankdoctor.launch.grammar import UsageError
    from rankdoctor.render.progress import Progress

    reporting.require_known(rule_ids())
    reporting.require_apart([save, against, *files_named_in(command)])
    if save and reporting.output and os.path.realpath(save) == os.path.realpath(reporting.output.path):
        raise click.BadParameter(f"{save!r} is also the file for --save", param_hint="--output")
    if os.readlink("/proc/self/cwd").endswith(" (deleted)"):
        raise click.UsageError("the current directory has been removed")
    options = workflow.Options(
        imports, deep, hosts, submit, timeout, queue_timeout, reporting.ignored, reporting.strict
    )
    kept: list[Snapshot] = []
    options = options._replace(
        describe=reporting.describes,
        against=None if against is None else _load_earlier(against),
        keep=kept.append if save else None,
    )
    # The earlier snapshot has been read by now, so the new one may overwrite it.
    saved = Destination(save, "--save") if save else None
    if saved:
        click.get_current_context().call_on_close(saved.close)
        saved.require_apart(files_named_in(command))
    try:
        with Progress() as progress:
            report = workflow.check(command, options, progress.show)
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    if saved:
        report = _save(kept[0], saved, report, reporting)
    reporting.finish(report)


def _load_earlier(path: str) -> "Snapshot":
    from rankdoctor.snapshot import file

    try:
        snapshot, _ = file.load(path)
    except file.SnapshotError as error:
        raise BadInput(str(error)) from None
    if snapshot.report.anonymized:
        raise BadInput(f"`{path}` is anonymized, so its paths and hosts cannot be compared with real ones")
    return snapshot


def _save(snapshot: "Snapshot", destination: Destination, report: "Report", reporting: Reporting) -> "Report":
    """Save the snapshot, and return the report with the same anonymised names if it has any.

    If the snapshot cannot be saved, write the report before raising the error.
    """
    from msgspec.structs import replace

    from rankdoctor.redact.reports import anonymized, masked
    from rankdoctor.snapshot import file

    if reporting.anonymize:
        report, snapshot = anonymized(masked(report, shared=True), snapshot)
        snapshot = replace(snapshot, report=replace(snapshot.report, anonymized=True))
    try:
        destination.require_apart(())
        file.save(snapshot, destination.path)
    except (file.SnapshotError, click.BadParameter) as error:
        reporting.write(report)
        raise BadInput(str(error)) from None
    return report
