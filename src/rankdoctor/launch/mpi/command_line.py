"""The command line of an MPI launcher: segments between colons, each with options and perhaps a program."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rankdoctor.launch.grammar import Given, Grammar, Options
from rankdoctor.text.words import Argv


class Segment(NamedTuple):
    """The words between two colons. A segment that has a program is a branch; one may also hold only options."""

    options: Options
    program: Argv


class MpiCommandLine:
    def __init__(self, table: Grammar, words: Argv) -> None:
        self._launcher = words[0]
        self.segments: list[Segment] = []
        rest: Argv | None = words[1:]
        while rest is not None:
            options = table.read(rest)
            end = options.rest.index(":") if ":" in options.rest else len(options.rest)
            self.segments.append(Segment(options, options.rest[:end]))
            rest = options.rest[end + 1 :] if end < len(options.rest) else None
        self.programs = [segment.program for segment in self.segments if segment.program]

    def rebuild(self, options: Sequence[Argv], programs: Sequence[Argv]) -> Argv:
        """Build the command with these options for each segment, and these programs for the segments that have one."""
        left = iter(programs)
        words = [self._launcher]
        for at, (segment, own) in enumerate(zip(self.segments, options, strict=True)):
            if at > 0:
                words.append(":")
            words += own
            if segment.program:
                words += next(left)
        return words

    def edited(self, change: Callable[[Given], Argv], front: Callable[[int], Argv]) -> Argv:
        """Return the user's command with each option replaced by `change`, and `front` added to each segment."""
        edited: list[Argv] = []
        for at, (options, _) in enumerate(self.segments):
            words, left = front(at), options.own
            for given in options.given:
                start = next(i for i in range(len(left)) if left[i : i + len(given.words)] == given.words)
                words, left = [*words, *left[:start], *change(given)], left[start + len(given.words) :]
            edited.append([*words, *left])
        return self.rebuild(edited, self.programs)
