"""`rankdoctor libs`: which copy of each library loads, and why."""

import os
import sys

import click

from rankdoctor.cli.reporting import BadInput, Reporting, reporting_options


@click.command("libs", short_help="Show which copy of each library loads, and why.")
@click.argument("target", metavar="FILE|SONAME", required=False)
@click.option("--import", "module", metavar="MODULE", help="Start from what `python` loads when it imports MODULE.")
@reporting_options
def libs(target: str | None, module: str | None, reporting: Reporting) -> None:
    """Show which copy of each library loads, why, and which copies it shadows. Files are read, not loaded.

    \b
      rankdoctor libs ./solver                       what a program loads at start-up
      rankdoctor libs libnccl.so.2                   a dlopen by a plain program
      rankdoctor libs --import torch                 everything that an import loads
      rankdoctor libs libnccl.so.2 --import torch    a dlopen after that import

    Exit status: 0 the load would pass, 1 it would fail, 2 an input cannot be read, 3 the file is not for this
    machine's glibc loader.
    """
    if not target and not module:
        raise click.UsageError("name a FILE or SONAME, or give --import MODULE")
    from rankdoctor.commands.libs import UnreadableInput, trace
    from rankdoctor.commands.libs_report import MANUALS, apply_options, as_report
    from rankdoctor.model.report import EXIT_STATUS
    from rankdoctor.render.json import to_json
    from rankdoctor.render.tree import as_text

    if unknown := [name for name in reporting.own_ignored if name not in MANUALS]:
        raise click.BadParameter(f"`libs` has no rule {unknown[0]!r}, only {', '.join(MANUALS)}", param_hint="--ignore")
    reporting.require_apart([target])
    try:
        tree = apply_options(trace(target, module, dict(os.environ), os.getcwd()), reporting.ignored, reporting.strict)
    except UnreadableInput as error:
        raise BadInput(str(error)) from error
    report = as_report(tree, target or f"import {module}")
    if reporting.form not in ("text", "json"):
        reporting.finish(report, manuals=MANUALS)
    if reporting.anonymize:
        from rankdoctor.redact.reports import anonymized

        _, tree = anonymized(report, tree)
    reporting.emit(to_json(tree) if reporting.form == "json" else as_text(tree).rstrip("\n"))
    sys.exit(EXIT_STATUS[tree.verdict])
