"""The interpreter's input and results. This module must not import the parser, which is slow to load."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rankdoctor.model.report import Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.text.source import Span
from rankdoctor.text.traced import spans
from rankdoctor.text.words import Argv

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


class Setting(NamedTuple):
    """A variable, as one entry or line of a file sets it."""

    name: str
    value: str
    entry: Span | None = None
    """The text to delete to remove the setting and leave the file valid."""


class Environment(NamedTuple):
    values: Mapping[str, str]
    open: bool = True
    """Variables that are not in `values` may also be set, with unknown values."""
    absent: frozenset[str] = frozenset()
    """The variables that are known to be unset, even if the environment is open."""


class Line(NamedTuple):
    """A line of shell text that may be a launch, with its words as the shell would make them."""

    words: Argv
    span: Span | None
    env: Environment
    """The variables that are exported to it."""
    cwd: str
    optional: bool = False
    """The script may not reach it, or continues if it fails."""
    before: tuple[Skipped, ...] = ()
    """The earlier lines whose effects are not modelled, and which may create files, packages or variables."""
    unexported: Mapping[str, str] = {}
    """The shell's other variables."""


class Command(NamedTuple):
    """A simple command, with the words that it had when it first ran."""

    words: Argv
    span: Span


class Fault(NamedTuple):
    span: Span
    what: str


class Expansion(NamedTuple):
    """One `$NAME` or `${NAME...}`."""

    name: str
    operator: str
    """The operator, such as `:-`, or "bad" for a substitution that bash rejects."""
    value: str | None
    """The variable's value, if it is a string."""
    given: bool
    """The text or its known environment has set the variable."""


@dataclass
class Reading:
    """What shell text does, as far as can be told without running it."""

    lines: list[Line] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    """Every assignment, in order."""
    unchecked: list[Unchecked] = field(default_factory=list)
    fault: Fault | None = None
    """The syntax error at which bash stops."""
    commands: dict[Span, Command] = field(default_factory=dict)
    expansions: dict[Span, Expansion] = field(default_factory=dict)
    substitutions: dict[Span, None] = field(default_factory=dict)
    """Each `$(...)`."""
    ranges: dict[Span, tuple[int, int]] = field(default_factory=dict)
    """The range of each UNKNOWN that is a number with known bounds, by the span that it comes from."""
    random: set[Span] = field(default_factory=set)
    """Those of these numbers that are random."""
    padded: set[Span] = field(default_factory=set)
    """The unknown numbers that may start with 0, such as the last digits of a job id."""
    octal_operands: dict[Span, None] = field(default_factory=dict)
    """The padded numbers that arithmetic reads, and would take for octal."""
    overruns: dict[Span, tuple[int, int]] = field(default_factory=dict)
    """The elements whose index can be beyond their array's end, each with the highest index and the array's size."""
    input_files: dict[Span, str] = field(default_factory=dict)
    """The file after each command's `<`, unless the text may have created it or has changed directory."""
    fractions: dict[Span, str] = field(default_factory=dict)
    """The arithmetic that has a number which is not whole, with that number."""
    assumed: set[Span] = field(default_factory=set)
    """The defaults that apply only if the caller sets nothing (`${NAME:-default}`), and arithmetic on them."""

    def assumes(self, value: str) -> Span | None:
        """Return the span of the assumed default that the value depends on, or None."""
        for span in spans(value) if self.assumed else ():
            for each in self.assumed:
                if each.start < span.end and span.start < each.end and each.source is span.source:
                    return each
        return None
