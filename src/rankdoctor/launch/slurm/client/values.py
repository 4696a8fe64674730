"""Parses the forms in which Slurm writes job ids, times, sizes, resources and exit statuses."""

import pwd
import re
from functools import cache
from typing import NamedTuple

from rankdoctor.model.slurm_job import ExitStatus, Resources

MEBIBYTE = 1 << 20
UNLIMITED = 1 << 40
"""The seconds that stand for `--time=0`, which asks for no limit."""
_UNITS = "KMGTP"
_OUT_OF_MEMORY_MARK = 125
"""What Slurm records in place of a signal for a step that ran out of memory."""


class JobId(NamedTuple):
    number: int
    task: int | None = None
    component: int | None = None

    def __str__(self) -> str:
        if self.task is not None:
            return f"{self.number}_{self.task}"
        if self.component is not None:
            return f"{self.number}+{self.component}"
        return str(self.number)


def parse_job_id(text: str) -> JobId | None:
    """Parse `4711`, `4711_3` or `4711+0`. A step (`4711.0`) names its job, and `4711_[4-9]` its whole array."""
    number = "[0-9]{1,10}"
    match = re.fullmatch(
        rf"({number})(?:_({number})|\+({number})|_\*|_\[[0-9,:%.-]+\]?)?(?:\.(?:[0-9+]+|batch|extern|interactive))?",
        text.strip(),
    )
    if not match or not 0 < int(match[1]) < 1 << 31:
        return None
    return JobId(int(match[1]), parse_count(match[2] or ""), parse_count(match[3] or ""))


def holds_task(job_id: str, task: int) -> bool:
    """Tell whether an id such as `4711_3` or `4711_[1,4-9:2%3]` includes an array task."""
    indices = job_id.partition("_")[2].partition("%")[0]
    for first, last, stride in re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", indices):
        if task in range(int(first), int(last or first) + 1, int(stride or 1)):
            return True
    return False


def parse_count(text: str) -> int | None:
    """Return a whole number, such as a time since the epoch, or None for a word such as `Unknown` or `UNLIMITED`."""
    return int(text) if text.isdecimal() else None


def parse_duration(text: str) -> int | None:
    """Return the seconds in `[[days-]hours:]minutes:seconds`, or None for a word such as `UNLIMITED`."""
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text)
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_amount(text: str, unit: int = 1) -> int | None:
    """Return the value of `1.50G` or `512`. A number with no suffix is in `unit`s."""
    match = re.fullmatch(rf"(\d+(?:\.\d+)?)([{_UNITS}]?)", text)
    if not match:
        return None
    if match[2]:
        unit = 1024 ** (_UNITS.index(match[2]) + 1)
    return round(float(match[1]) * unit)


def parse_resources(text: str) -> Resources:
    """Parse a list such as `cpu=8,mem=4G,gres/gpu=2`."""
    resources = {}
    for entry in text.split(","):
        name, _, value = entry.rpartition("=")
        amount = parse_amount(value, MEBIBYTE if name == "mem" else 1)
        if name and amount is not None:
            resources[name] = amount
    return resources


def parse_gres(text: str) -> Resources:
    """Parse a node's `gpu:a100:4(S:0-1)`, or a job's `gres:gpu:4` (`gres/gpu:4` from 23.02).

    A resource with a type is counted both with and without it, as Slurm counts it.
    """
    resources: Resources = {}
    for entry in re.sub(r"\([^)]*\)", "", text).split(","):
        parts = [part for part in re.split("[:=]", re.sub("^gres[:/]", "", entry)) if part not in ("", "no_consume")]
        count = parse_amount(parts[-1]) if len(parts) > 1 else None
        if count is None:
            count = 1
        else:
            parts.pop()
        for length in range(1, len(parts) + 1):
            name = "gres/" + ":".join(parts[:length])
            resources[name] = resources.get(name, 0) + count
    return resources


def parse_exit(text: str) -> ExitStatus | None:
    """Parse `code:signal`, or the raw wait status that older releases of `squeue` print."""
    if match := re.fullmatch(r"(\d+):(\d+)", text):
        code, signal = int(match[1]), int(match[2])
    elif text.isdecimal():
        signal = int(text) & 0x7F
        code = 0 if signal else (int(text) >> 8) & 0xFF
    else:
        return None
    return ExitStatus(code, None if signal in (0, _OUT_OF_MEMORY_MARK) else signal)


@cache
def user_name(uid: int) -> str:
    """Return a user's name, or the number if this host does not know it."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def format_amount(resource: str, amount: int) -> str:
    """Write an amount for a sentence: `8 CPUs`, `1.5G of memory`, `2-00:00:00`."""
    if resource == "time" and amount == UNLIMITED:
        return "unlimited time"
    if resource == "time":
        minutes, seconds = divmod(amount, 60)
        hours, minutes = divmod(minutes, 60)
        days, hours = divmod(hours, 24)
        clock = f"{hours:02}:{minutes:02}:{seconds:02}"
        return f"{days}-{clock}" if days else clock
    if resource == "mem":
        if amount and amount % (256 * MEBIBYTE) == 0 and amount >= 1 << 30:
            return f"{amount / (1 << 30):g}G of memory"
        return f"{amount // MEBIBYTE}M of memory"
    noun = {"cpu": "CPU", "node": "node", "gres/gpu": "GPU", "jobs": "job"}.get(resource)
    if noun is None:
        return f"{amount} of `{resource}`"
    return f"1 {noun}" if amount == 1 else f"{amount} {noun}s"
