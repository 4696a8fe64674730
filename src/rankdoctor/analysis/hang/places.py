"""Reads a stack: the user's own line in it, and the call in which it waits for other ranks."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from rankdoctor.data.stack_frames import CallKind, Pattern, stack_frames
from rankdoctor.model.live import Frame, Stack, StackCount


class Call(NamedTuple):
    name: str
    kind: CallKind


@dataclass(frozen=True, eq=False)
class Place:
    """Where a thread is. One `Places` gives the same object for the same place."""

    frames: Stack
    """Without those inside `call`, which change all the time while MPI spins."""
    own_frames: Stack
    call: Call | None
    activity: str
    """Such as `writing a checkpoint`, or empty."""
    awaits_task: bool
    """It is a worker's loop, between two tasks."""
    is_whole: bool
    """The stack was unwound far enough to show whether it waits."""

    @property
    def location(self) -> Frame | None:
        return self.own_frames[0] if self.own_frames else None


class _Meaning(NamedTuple):
    is_runtime: bool
    is_installed: bool
    call: Call | None
    activity: str
    is_worker_loop: bool


@lru_cache(maxsize=1 << 16)
def _look_up(function: str, file: str) -> _Meaning:
    def any_matches(patterns: list[Pattern]) -> bool:
        return any(pattern.matches(function, file) for pattern in patterns)

    known = stack_frames()
    call = None
    if pattern := next((each for each in known.calls if each.matches(function, file)), None):
        call = Call(pattern.name or re.sub(r"^PMPI_", "MPI_", function), pattern.kind)
    activity = next((each.name for each in known.activities if each.matches(function, file)), "")
    if function == "<module>":
        # Importing a compiler is not compiling.
        activity = ""
    is_runtime = any_matches(known.runtime) or not file or function == "_start"
    return _Meaning(is_runtime, any_matches(known.installed), call, activity, any_matches(known.idle_workers))


class Places:
    """The places of one sample's stacks."""

    def __init__(self, stacks: tuple[Stack, ...]) -> None:
        self._stacks = stacks
        self._by_index: dict[int, Place] = {}
        self._by_frames: dict[Stack, Place] = {}

    def at(self, index: int) -> Place:
        if index not in self._by_index:
            place = _read_stack(self._stacks[index])
            self._by_index[index] = self._by_frames.setdefault(place.frames, place)
        return self._by_index[index]

    def count(self, samples: tuple[StackCount, ...]) -> Counter[Place]:
        """Count a thread's samples by place. A stack that was cut short says nothing if others are whole."""
        counts: Counter[Place] = Counter()
        for sample in samples:
            counts[self.at(sample.stack)] += sample.count
        if len(counts) > 1:
            return Counter({place: count for place, count in counts.items() if place.is_whole}) or counts
        return counts


def _read_stack(stack: Stack) -> Place:
    # Beyond the interpreter's loop, a native stack belongs to Python calls that are further out.
    interpreter_at = next((at for at, frame in enumerate(stack) if "PyEval_EvalFrame" in frame.function), None)
    stack = stack[:interpreter_at]
    meanings = [_look_up(frame.function, frame.library or frame.path or "") for frame in stack]
    call_at = max((at for at, meaning in enumerate(meanings) if meaning.call), default=None)
    call = None
    if call_at is not None:
        call = meanings[call_at].call
        stack, meanings = stack[call_at:], meanings[call_at:]
    outside = [at for at, meaning in enumerate(meanings) if not meaning.is_runtime and not meaning.call]
    own = [at for at in outside if not meanings[at].is_installed] or outside
    innermost = meanings[: min(outside, default=None)]
    is_whole = call is not None or interpreter_at is not None or any(not meanings[at].is_installed for at in own)
    if not is_whole and stack:
        patterns = (each for each in stack_frames().unnamed_calls if each.matches("", stack[-1].library or ""))
        call = next((Call(pattern.name, pattern.kind) for pattern in patterns), None)
    return Place(
        frames=stack,
        own_frames=tuple(stack[at] for at in own),
        call=call,
        activity=next((meaning.activity for meaning in reversed(meanings) if meaning.activity), ""),
        awaits_task=any(meaning.is_worker_loop for meaning in innermost),
        is_whole=is_whole,
    )
