"""The `rankdoctor` command, which imports a subcommand only when it is used."""

import importlib
import io
import sys
from typing import Any

import click

from rankdoctor import __version__
from rankdoctor.cli.reporting import OWN_FAILURE, BadInput

_COMMANDS = ("check", "exec", "explain", "inspect", "libs", "lint", "report", "rules", "run")


class _StandardOutput(io.FileIO):
    """Standard output that turns a failed write into an error message, for every command."""

    _has_failed = False

    def write(self, data: Any, /) -> int:
        if self._has_failed:
            return len(data)  # Python flushes once more as it exits.
        try:
            return super().write(data)
        except OSError as error:
            self._has_failed = True
            raise BadInput(f"cannot write to standard output: {error.strerror}") from None


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{cmd_name}")
        return next(
            value for value in vars(module).values() if isinstance(value, click.Command) and value.name == cmd_name
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rankdoctor")
def rankdoctor() -> None:
    """See what every rank sees: find out why a distributed job will not start, hangs or has failed.

    \b
      rankdoctor check -- sbatch job.sh    before a launch
      rankdoctor inspect 4711              while it waits or hangs
      rankdoctor explain slurm-4711.out    after it has failed
    """


def run() -> None:
    """Run the command line and exit."""
    if sys.stdout is not None:
        buffer = io.BufferedWriter(_StandardOutput(1, "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors, line_buffering=True)
    try:
        rankdoctor(prog_name="rankdoctor")
    except Exception:
        import traceback

        traceback.print_exc()
        click.echo("rankdoctor: this is a fault in rankdoctor itself, and says nothing about the job", err=True)
        sys.exit(OWN_FAILURE)
