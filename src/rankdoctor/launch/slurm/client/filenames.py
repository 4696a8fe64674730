"""Expands Slurm's filename patterns (sbatch(1), "filename pattern"), and finds the files that they name."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rankdoctor.model.slurm_job import Attempt, SlurmJob

_SYMBOL = re.compile(r"%(?:%|([0-9]*)([AabJjNnrSstux]))")
_WIDEST_PADDING = 10
_NO_ARRAY_TASK = 0xFFFFFFFE
"""What `%a` gives in a job that is no array."""
_WILDCARDS = {"t": r"\d+", "n": r"\d+", "s": r"\d+", "N": "[^/]+"}
"""The symbols that vary within one job. Any other is never matched loosely, which could find another job's file."""

Values = Mapping[str, int | str]


class Match(NamedTuple):
    path: str
    exists: bool
    task: int | None = None
    node: str | None = None


def symbol_values(job: SlurmJob, attempt: Attempt, step: str | None) -> dict[str, int | str]:
    """Return the values that are known, by symbol, for the batch script, a numbered step, or any step (None)."""
    values: dict[str, int | str] = {"u": job.user, "x": job.name, "r": attempt.number, "A": job.raw_id}
    is_array = "_" in job.id
    task = job.array_task if is_array else _NO_ARRAY_TASK
    if is_array:
        values["A"] = job.base_id
    if task is not None:
        values |= {"a": task, "b": task % 10}
    if not is_array or attempt.start is not None or job.raw_id != job.base_id:
        values["j"] = job.raw_id
    if attempt.sluid:
        values["S"] = attempt.sluid
    if step == "batch":
        values |= {"s": "batch", "t": 0, "n": 0}
        if attempt.batch_host:
            values["N"] = attempt.batch_host.partition(".")[0]
    elif step and (number := step.partition("+")[0]).isdecimal():
        values["s"] = int(number)
    return values


def find_files(pattern: str, directory: str, values: Values, nodes: Collection[str]) -> list[Match]:
    """Return the files that a pattern names, or else one match that does not exist.

    A symbol for a task, node or step that has no value matches any, with `%N` held to `nodes`.
    """
    pieces = _expand(pattern, values)
    if not pattern.startswith("/"):
        pieces.insert(0, (directory.rstrip("/") + "/", None))
    shown = "".join(text for text, _ in pieces)
    unknown = {symbol for _, symbol in pieces if symbol}
    if not unknown:
        return [Match(shown, os.path.isfile(shown))]
    if not nodes or not unknown <= _WILDCARDS.keys():
        return [Match(shown, False)]

    wildcards = _WILDCARDS | {"N": "|".join(re.escape(node.partition(".")[0]) for node in nodes)}
    expression = ""
    for text, symbol in pieces:
        if symbol is None:
            expression += re.escape(text)
        elif f"(?P<{symbol}>" in expression:
            expression += f"(?:{wildcards[symbol]})"
        else:
            expression += f"(?P<{symbol}>{wildcards[symbol]})"
    exact = re.compile(expression)
    loose = re.sub(r"\*+", "*", "".join("*" if symbol else glob.escape(text) for text, symbol in pieces))
    matches = []
    for path in glob.iglob(loose):
        if found := exact.fullmatch(path):
            groups = found.groupdict()
            matches.append(Match(path, True, int(groups["t"]) if "t" in groups else None, groups.get("N")))
    return sorted(matches, key=lambda match: (match.task or 0, match.path)) or [Match(shown, False)]


def _expand(pattern: str, values: Values) -> list[tuple[str, str | None]]:
    """Split a pattern into pieces of text, each with its symbol if that has no value."""
    if "\\" in pattern:
        return [(re.sub(r"\\(\\?)", r"\1", pattern), None)]
    pieces: list[tuple[str, str | None]] = []
    position = 0
    for match in _SYMBOL.finditer(pattern):
        pieces.append((pattern[position : match.start()], None))
        position = match.end()
        width, symbol = match.groups()
        if symbol is None:
            pieces.append(("%", None))
        elif symbol == "J":
            pieces += _expand(f"%{width}j" if values.get("s") == "batch" else f"%{width}j.%s", values)
        elif symbol not in values:
            pieces.append((match[0], symbol))
        elif isinstance(value := values[symbol], int):
            pieces.append((str(value).zfill(min(int(width or 0), _WIDEST_PADDING)), None))
        else:
            pieces.append((value, None))
    return [*pieces, (pattern[position:], None)]
