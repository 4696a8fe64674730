"""What the frames of a stack mean: whose code they are, and which of them wait for other ranks."""

import re
from functools import cache
from typing import Literal

from msgspec import Struct

from rankdoctor.data import load

CallKind = Literal["collective", "receive", "send", "setup", "completion", "poll", "device", "io"]


class Pattern(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    source: str
    file: str = ""
    function: str = ".*"
    name: str = ""

    def matches(self, function: str, file: str) -> bool:
        return bool(re.search(self.file, file) and re.fullmatch(self.function, function))


class CallPattern(Pattern, frozen=True, kw_only=True):
    kind: CallKind


class StackFrames(Struct, frozen=True, forbid_unknown_fields=True):
    runtime: list[Pattern]
    installed: list[Pattern]
    calls: list[CallPattern]
    unnamed_calls: list[CallPattern]
    activities: list[Pattern]
    idle_workers: list[Pattern]


@cache
def stack_frames() -> StackFrames:
    return load("stack_frames", StackFrames)
