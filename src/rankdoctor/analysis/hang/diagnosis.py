"""The result of the wait-for analysis."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.live import Frame, Stack
from rankdoctor.model.report import Confidence, Severity

JobState = Literal["progressing", "hung", "undecided"]
RankState = Literal["working", "waiting", "blocked", "stopped", "exited", "unknown"]
"""A `waiting` rank waits for other ranks. A `blocked` one waits for something else, such as a file or a timer."""
CauseKind = Literal[
    "collective-mismatch",  # Ranks are in different calls that cannot complete each other.
    "stuck-rank",  # The others wait for a rank that is blocked, or loops, outside any communication.
    "stuck-worker",  # The same, where the rank waits for a DataLoader worker or another child.
    "held-lock",  # The same, where it waits for a file lock. The holder is at fault if it is a rank.
    "stopped-rank",  # A signal or a debugger has stopped it.
    "missing-rank",  # It has exited, never started, or left no dump.
    "deadlock",  # The job is hung, and no rank stands out.
    "busy-rank",  # The others wait for a rank that works, as on a checkpoint. Never an error.
    "straggler",  # The job advances at the pace of a slow rank. Never an error.
]


class StackGroup(Struct, frozen=True):
    """Ranks that are at the same place."""

    ranks: tuple[int, ...]
    """Empty for a program that no launcher has numbered."""
    hosts: tuple[str, ...]
    state: RankState
    frames: Stack
    """Innermost first. Empty where stacks could not be read."""
    location: Frame | None = None
    """The innermost frame in the user's own code."""
    doing: str = ""
    """A few words for a table: `all_reduce #17`, `MPI_Recv`, `sleeping`."""
    at_fault: bool = False
    world: str = ""
    """Tells apart the steps of a job that runs several, each with a rank 0."""


class Cause(Struct, frozen=True):
    """One reason for which the job is hung or slow, worded as a finding."""

    kind: CauseKind
    severity: Severity
    """`error` only if the job is hung. Where the same evidence could also be a long pause, it is a warning."""
    confidence: Confidence
    title: str
    ranks: tuple[int, ...] = ()
    """Those at fault, never those that wait. Empty if the evidence singles out none."""
    hosts: tuple[str, ...] = ()
    location: Frame | None = None
    evidence: tuple[str, ...] = ()
    advice: str = ""
    seconds_needed: float | None = None
    """For a warning: a new sample with a window of this length makes it an error, if nothing moves meanwhile."""


class Diagnosis(Struct, frozen=True):
    state: JobState
    """`hung` if and only if a cause is an error."""
    summary: str
    """Why the state is what it is, in a sentence."""
    groups: tuple[StackGroup, ...] = ()
    """Those at fault come first, and then the largest."""
    causes: tuple[Cause, ...] = ()
    """The gravest comes first."""
    unexamined: tuple[str, ...] = ()
    """A sentence for each host or rank that could not be examined. Refused sources are in the sample itself."""
