"""`rankdoctor exec`."""

import sys

import click

_CONVENTIONS = ("pmi", "ompi", "slurm")


def _parse_conventions(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    choice = click.Choice(_CONVENTIONS)
    return [choice.convert(name, param, ctx) for value in values for name in value.split(",")]


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--as",
    "also",
    metavar=",".join(_CONVENTIONS),
    multiple=True,
    callback=_parse_conventions,
    help="Also set the rank variables of these launchers.",
)
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.IntRange(0, 86400),
    default=300,
    show_default=True,
    help="How long to wait when MASTER_ADDR has to come from other ranks. With 0 they are not asked.",
)
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def exec_command(also: list[str], wait: int, program: tuple[str, ...]) -> None:
    """Set torch's rank variables inside a launcher, then run PROGRAM.

    RANK, WORLD_SIZE, LOCAL_RANK and the related variables come from the innermost launcher. MASTER_ADDR and
    MASTER_PORT point to rank 0's host, unless they are already set.

    \b
      mpirun -H a:2,b:2 rankdoctor exec -- python train.py
    """
    from rankdoctor.commands.exec.program import exec_program

    sys.exit(exec_program(program, also, wait))
