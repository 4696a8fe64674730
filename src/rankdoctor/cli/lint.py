"""`rankdoctor lint`."""

import re
import sys

import click

from rankdoctor.cli.reporting import Reporting, reporting_options, require_standard_output


def _parse_platforms(_ctx: click.Context, _param: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    platforms = tuple(each for name in names for each in name.split(","))
    if invalid := [each for each in platforms if not re.fullmatch(r"\w+/\w+(/\w+)?", each)]:
        raise click.BadParameter(f"{invalid[0]!r} is not of the form linux/arm64")
    return platforms


@click.command(short_help="Find launch faults in job files and their images, with no cluster.")
@click.option(
    "--image",
    "images",
    metavar="REF",
    multiple=True,
    help="The jobs' image: a root directory, OCI layout, docker archive, .sqsh, .sif or registry reference.",
)
@click.option(
    "--platform",
    "platforms",
    metavar="OS/ARCH",
    multiple=True,
    callback=_parse_platforms,
    help="Check only this platform of an image [all].",
)
@click.option("--pull", is_flag=True, help="Read the images that the files name from their registries.")
@click.option("--diff", is_flag=True, help="Show the edits that --fix would make.")
@click.option("--fix", is_flag=True, help="Apply the safe edits: those to text that cannot work as written.")
@reporting_options
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
def lint(
    images: tuple[str, ...],
    platforms: tuple[str, ...],
    pull: bool,
    diff: bool,
    fix: bool,
    reporting: Reporting,
    paths: tuple[str, ...],
) -> None:
    """Find launch faults in Kubernetes manifests, Slurm batch scripts and shell scripts. Nothing in them is run.

    A PATH is a file, a directory, or - for standard input. A Dockerfile that you give, or that is next to a job
    file, is used as evidence about the job's image.

    \b
      rankdoctor lint jobs/
      rankdoctor lint mpijob.yaml --image image.tar --fix
      helm template . | rankdoctor lint -

    Exit status: 0 pass, 1 an error was found, 2 bad usage or input, 3 incomplete, 70 a fault in rankdoctor.
    """
    from rankdoctor.commands import lint as workflow
    from rankdoctor.engine.discovery import rule_ids
    from rankdoctor.launch.grammar import UsageError
    from rankdoctor.render.progress import Progress
    from rankdoctor.render.safe import printable

    reporting.require_known(rule_ids())
    reporting.require_apart([*paths, *images])

    def on_files_found(files: list[str]) -> None:
        if reporting.output:
            # The search has opened every file in the directories, which may include an earlier report.
            reporting.output.watch()
            reporting.output.require_apart(files)

    options = workflow.Options(images, platforms, pull, diff, fix, reporting.ignored, reporting.strict, on_files_found)
    try:
        with Progress() as progress:
            progress.show("reading the job files")
            linted = workflow.lint(paths, options, progress.measure)
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    if diff:
        require_standard_output()
        # Standard output must hold a single document, unless the report is plain text.
        stream = sys.stdout if reporting.form == "text" or reporting.output else sys.stderr
        text = "\n".join(map(printable, linted.diff.split("\n"))) if stream.isatty() else linted.diff
        stream.buffer.write(text.encode(errors="surrogateescape"))
        stream.flush()
    reporting.finish(linted.report, linted.unreadable)
