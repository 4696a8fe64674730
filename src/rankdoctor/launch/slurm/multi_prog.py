"""The configuration file of `srun --multi-prog`, which gives ranges of tasks their own programs (man srun)."""

import re
import shlex
from typing import NamedTuple

from rankdoctor.text.words import Argv

_TASKS = re.compile(r"\*|\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*")
MOST_PROGRAMS = 16
UNREADABLE = "does not exist, or cannot be read"


class BadConfiguration(Exception):
    """srun would reject the file. The message follows the file's name in a sentence."""


class Entry(NamedTuple):
    ranges: tuple[range, ...]
    """Its tasks. With none, it is for all the tasks that no other line has."""
    command: Argv


def read_entries(text: str, tasks: int | None) -> list[Entry]:
    """Parse the file for a step of this many tasks. Lines with the same program become one entry."""
    entries: dict[tuple[str, ...], Entry] = {}
    for number, line in enumerate(text.replace("\\\n", "").split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        spec, *command = _split(line)
        if not _TASKS.fullmatch(spec) or not command:
            raise BadConfiguration(f"has no task numbers and program on line {number}")
        pairs = re.findall(r"(\d+)(?:-(\d+))?", spec)
        ranges = tuple(range(int(first), int(last or first) + 1) for first, last in pairs)
        if tasks and (highest := max((each.stop for each in ranges), default=0)) > tasks:
            raise BadConfiguration(f"names task {highest - 1} on line {number}, but the step has {tasks} tasks")
        first = str(ranges[0].start) if ranges else "0"
        command = [word.replace("%t", first).replace("%o", "0") for word in command]
        # A task farm gives each task its own arguments, which do not change what it needs.
        key = (
            "others" if spec == "*" else "",
            command[0],
            *(word for word in command[1:] if word.endswith((".py", ".sh"))),
        )
        earlier = entries.get(key, Entry((), command))
        entries[key] = Entry(earlier.ranges + ranges, earlier.command)
    if tasks and all(each.ranges for each in entries.values()):
        covered = {task for each in entries.values() for span in each.ranges for task in span}
        if (lacking := next((task for task in range(tasks) if task not in covered), None)) is not None:
            raise BadConfiguration(f"has no program for task {lacking}")
    return list(entries.values())


def only_for(entry: Entry, entries: list[Entry], inner: Argv) -> Argv:
    """Build a command that runs `inner` only in the entry's own tasks."""
    ranges = entry.ranges or tuple(span for each in entries for span in each.ranges)
    if not ranges:
        return inner
    test = " || ".join(f"(SLURM_PROCID >= {span.start} && SLURM_PROCID < {span.stop})" for span in ranges)
    return ["/bin/sh", "-c", f'[ $(({test})) = {int(bool(entry.ranges))} ] || exit 0; exec "$@"', "sh", *inner]


def _split(line: str) -> Argv:
    """Split a line as srun does: only single quotes and backslashes are special."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", "'"
    try:
        return list(lexer)
    except ValueError:
        return line.split()
