"""Finds out which scheduler a script is written for, and reads its directives."""

import re
from collections.abc import Iterable, Iterator

from rankdoctor.launch.grammar import Options, UsageError, grammar, joined
from rankdoctor.launch.schedulers.base import Scheduler
from rankdoctor.launch.schedulers.grid_engine import GridEngine
from rankdoctor.launch.schedulers.lsf import Lsf
from rankdoctor.launch.schedulers.pbs import Pbs
from rankdoctor.launch.slurm.foreign_directives import split_directive
from rankdoctor.text.traced import Traced

SCHEDULERS = (Pbs(), Lsf(), GridEngine())
_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\r?\n)*")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")


def scheduler_of(text: str) -> Scheduler | None:
    """Return the scheduler whose directives are above the first command, unless the script is meant for Slurm."""
    header = _header(text)
    found = [each for each in SCHEDULERS if re.search(rf"(?m)^{re.escape(each.mark)}[ \t]+-[A-Za-z]", header)]
    if len(found) != 1 or re.search(r"(?m)^#SBATCH\b", header):
        return None
    # `sbatch` reads `#PBS` and `#BSUB` lines too.
    commands = _COMMENT.sub("", text)
    return None if re.search(r"\bsrun\b", commands) and not re.search(r"\b(PBS|LSB|SGE)_", commands) else found[0]


def read_directives(scheduler: Scheduler, text: Traced) -> Options:
    """Return the options in the script's directives. Each value remembers where it is written."""
    end = len(text) if scheduler.reads_past_commands else len(_header(text))
    lines = re.compile(rf"(?m)^{re.escape(scheduler.mark)}(.*?)\r?$").finditer(text, 0, end)
    return read_lines(scheduler, (text.cut(*line.span(1)) for line in lines))


def read_lines(scheduler: Scheduler, lines: Iterable[Traced]) -> Options:
    """Return the options on these lines. A line that cannot be read costs only its own options."""

    def parts() -> Iterator[Options]:
        for line in lines:
            try:
                yield grammar(scheduler.table).read(list(split_directive(line)))
            except UsageError:
                continue

    return joined(parts())


def _header(text: str) -> str:
    found = _HEADER.match(text)
    return found[0] if found else ""
