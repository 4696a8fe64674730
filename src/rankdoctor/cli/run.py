"""`rankdoctor run`."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from rankdoctor.cli.check import check
from rankdoctor.cli.destination import files_named_in
from rankdoctor.cli.reporting import Reporting, reporting_options

if TYPE_CHECKING:
    from rankdoctor.model.report import Report

_AS_IN_CHECK = [each for each in check.params if each.name in ("imports", "deep", "timeout")]
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600}


def _parse_duration(_ctx: click.Context, _param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smh]?)", text)
    if not found or (seconds := float(found[1]) * _SECONDS_IN[found[2]]) < 1:
        raise click.BadParameter(f"{text!r} is not a duration of a second or more, such as 90s, 10m or 2h")
    return seconds


@click.command(
    context_settings={"allow_interspersed_args": False},
    options_metavar="[OPTIONS] --",
    params=_AS_IN_CHECK,
    short_help="Check COMMAND, launch it, and explain its output if it fails.",
)
@click.option("--fix", is_flag=True, help="Print and launch the corrected command, if it is proven.")
@click.option(
    "--stall",
    callback=_parse_duration,
    metavar="DURATION",
    help="Inspect the job once its output has been silent this long (90s, 10m), and before Slurm's time limit.",
)
@reporting_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    imports: tuple[str, ...],
    deep: bool,
    timeout: float,
    fix: bool,
    stall: float | None,
    reporting: Reporting,
    command: tuple[str, ...],
) -> None:
    """Check COMMAND, launch it unless an error is found, and explain its output if it fails.

    Its input, output, signals and exit status pass through unchanged. Reports go to standard error.

    \b
      rankdoctor run -- srun python train.py
      rankdoctor run --stall 10m -- torchrun --nproc_per_node 8 train.py

    Exit status: the job's own, or 125 if it was not launched.
    """
    from rankdoctor.commands import run as workflow
    from rankdoctor.commands.run.decision import RunOptions
    from rankdoctor.commands.run.subprocesses import say

    if reporting.ignored:
        from rankdoctor.engine.discovery import rule_ids
        from rankdoctor.logs.catalog import catalog

        if any(name not in rule_ids() for name in reporting.ignored):
            reporting.require_known([*rule_ids(), *catalog().by_id()])
    reporting.require_apart(files_named_in(command))

    def write(report: "Report", manuals: Mapping[str, str] | None) -> None:
        """Write the report, or fall back to standard error so that a failed `--output` does not affect the job."""
        try:
            reporting.write(report, manuals)
        except click.ClickException as error:
            say(error.format_message())
            reporting._replace(output=None).write(report, manuals)

    def write_to_log(report: "Report") -> None:
        reporting._replace(output=None, form="text").write(report)

    options = RunOptions(
        write=write,
        descriptors=reporting.output.descriptors if reporting.output else (),
        brief=reporting.form == "text" and not reporting.output and not reporting.verbose,
        discreet=reporting.is_shared,
        describe=reporting.describes,
        fix=fix,
        imports=imports,
        deep=deep,
        seconds=timeout,
        ignored=reporting.ignored,
        strict=reporting.strict,
        stall=stall,
        write_to_log=write_to_log if reporting.output else None,
        updates_outcome=reporting.form == "json" and reporting.output is not None and reporting.output.is_replaced,
    )
    workflow.run(list(command), options)
