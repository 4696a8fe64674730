"""The forms in which Slurm writes counts, its release, and the variables that a job is given."""

import re
from collections.abc import Iterator
from typing import NamedTuple

SHOW_CONFIG = ["scontrol", "show", "config"]
_SPECIAL_STEPS = 0xFFFFFFF0
"""Step ids from here up belong to a batch script or to the shell of `salloc`."""


class Export(NamedTuple):
    """The value of `--export`."""

    text: str

    @property
    def is_all(self) -> bool:
        return "ALL" in self.text.upper().split(",")

    @property
    def is_none(self) -> bool:
        return self.text.upper() in ("NONE", "NIL")

    @property
    def settings(self) -> dict[str, str]:
        return dict(re.findall(r"(?:^|,)(\w+)=([^,]*)", self.text))

    @property
    def flag(self) -> str:
        """Return the option for use in a message. It is cut before the first value, which may be a credential."""
        return f"`--export={self.text.partition('=')[0]}`"

    def includes(self, name: str) -> bool:
        return self.is_all or name in self.text.split(",")


def format_node_counts(count: int, nodes: int) -> str:
    """Write a count that several nodes share as Slurm does, such as `2(x3)`."""
    return f"{count}(x{nodes})" if nodes > 1 else str(count)


def expand_node_counts(text: str) -> Iterator[int]:
    """Yield each node's count from text such as `2(x3),1`."""
    runs = re.findall(r"(\d{1,9})(?:\(x(\d{1,9})\))?", text)
    return (int(count) for count, times in runs for _ in range(int(times or 1)))


def parse_release(text: str) -> tuple[int, ...]:
    """Return the major and minor release. Text without a version is treated as the newest release."""
    return tuple(map(int, re.findall(r"\d+", text)[:2])) or (99,)


def is_step(number: str) -> bool:
    """Return whether this SLURM_STEP_ID belongs to tasks that `srun` started."""
    return bool(re.fullmatch("[0-9]{1,10}", number)) and int(number) < _SPECIAL_STEPS
