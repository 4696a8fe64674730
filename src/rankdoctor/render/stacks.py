"""Lays out a report's groups of ranks: as a table, and as one tree of their merged stacks."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.model.report import Finding, RankGroup, Report, StackFrame
from rankdoctor.render.hosts import ranges
from rankdoctor.render.safe import printable
from rankdoctor.text.wording import brief, counted, plural

_LONGEST_RANGES = 24
_LONGEST_CODE = 40
_LONGEST_CELL = 70
_DEEPEST_FORK = 40
_WHERE = re.compile(r"(ranks? [\d,-]+) (?:is|are|waits? in `[^`]*`) at (\S+) in `[^`]*`")


def find_owner(report: Report) -> Finding | None:
    """Return the finding for which the groups are evidence."""
    rule = report.stacks[0].rule if report.stacks else None
    return next((finding for finding in report.findings if finding.rule == rule), None)


def name_group(*groups: RankGroup) -> str:
    """Return `ranks 0-1,3`, or only the count and the first few where the list is long."""
    ranks = {rank for group in groups for rank in group.ranks}
    if not ranks:
        return "the program"
    folded = ranges(ranks)
    name = f"{plural(len(ranks), 'rank')} {folded}"
    if len(folded) > _LONGEST_RANGES:
        name = f"{len(ranks)} ranks ({folded[:_LONGEST_RANGES].rpartition(',')[0]},...)"
    return f"{name} of {groups[0].launch}" if groups[0].launch else name


def name_file(frame: StackFrame, whole_path: bool = False) -> str:
    """Return `train.py:45`, the library of a frame that has no line, or nothing.

    Even a `whole_path` leaves out the directory in which Python's packages are installed.
    """
    path = frame.path or ""
    name = path.rpartition("-packages/")[2] if whole_path else os.path.basename(path)
    return f"{name}:{frame.line}" if name and frame.line else name


def describe_frame(frame: StackFrame) -> str:
    return f"{frame.function}  {name_file(frame, whole_path=True)}".rstrip()


def summarize(groups: Sequence[RankGroup]) -> str:
    """Return a clause for the groups that a list leaves out."""
    ranks = sum(len(group.ranks) or 1 for group in groups)
    return f"and {counted(ranks, 'more rank')} at {counted(len(groups), 'other place')}"


def join_alike(groups: Sequence[RankGroup]) -> list[RankGroup]:
    """Join the groups that differ only in frames which a table does not show."""
    alike: dict[RankGroup, list[RankGroup]] = {}
    for group in groups:
        alike.setdefault(replace(group, ranks=(), hosts=(), frames=()), []).append(group)
    return [
        replace(row, ranks=tuple(sorted(rank for group in members for rank in group.ranks)))
        for row, members in alike.items()
    ]


def is_in_table(note: str, groups: Sequence[RankGroup]) -> bool:
    """Tell whether a note only says where one of these groups is, as the group's row does."""
    found = _WHERE.fullmatch(note)
    return found is not None and any(
        group.location and (name_group(group), name_file(group.location)) == found.groups() for group in groups
    )


def format_table(groups: Sequence[RankGroup]) -> list[str]:
    """Return one aligned, printable row for each group: its ranks, its line, that line's text, and what it does."""
    rows = []
    for group in groups:
        place = ""
        if group.location:
            file = name_file(group.location) if group.location.line else ""
            place = f"{file} in {group.location.function}" if file else group.location.function
        cells = (name_group(group), place, brief(group.code or "", _LONGEST_CODE), group.activity.replace("`", ""))
        rows.append([brief(printable(cell), _LONGEST_CELL) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip() for row in rows
    ]


class Branch(NamedTuple):
    """A run of calls that some groups of ranks share."""

    groups: list[RankGroup]
    frames: list[StackFrame]
    """Outermost first."""
    ends: list[RankGroup]
    """The groups whose stacks end here."""
    forks: list["Branch"]


def merge_stacks(groups: Sequence[RankGroup]) -> list[Branch]:
    """Merge the stacks of each launch into a tree. Branches keep the order of the groups."""
    launches: dict[str | None, list[RankGroup]] = {}
    for group in groups:
        launches.setdefault(group.launch, []).append(group)
    return [_build_branch(members, 0, 0) for members in launches.values()]


def _build_branch(groups: list[RankGroup], depth: int, forks_above: int) -> Branch:
    """Merge groups whose outermost `depth` frames are the same."""
    frames: list[StackFrame] = []
    while True:
        by_next: dict[StackFrame | int, list[RankGroup]] = {}
        for index, group in enumerate(groups):
            # Groups that end here differ in their state, so each gets a branch of its own.
            by_next.setdefault(group.frames[-1 - depth] if depth < len(group.frames) else index, []).append(group)
        first = next(iter(by_next))
        if len(by_next) > 1 or isinstance(first, int):
            break
        frames.append(first)
        depth += 1
    if len(groups) == 1 or forks_above == _DEEPEST_FORK:
        return Branch(groups, frames, groups, [])
    return Branch(groups, frames, [], [_build_branch(members, depth, forks_above + 1) for members in by_next.values()])
