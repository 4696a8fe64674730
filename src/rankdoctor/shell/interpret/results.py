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
    """The text whose removal takes the setting out, and leaves the file in order."""


class Environment(NamedTuple):
    values: Mapping[str, str]
    open: bool = True
    """Variables that are not among `values` may be set all the same, and those have unknown values."""
    absent: frozenset[str] = frozenset()
    """Those that are unset even so."""


class Line(NamedTuple):
    """A line of shell text that may be a launch, with its words as the shell would make them."""

    words: Argv
    span: Span | None
    env: Environment
    """What is exported to it."""
    cwd: str
    optional: bool = False
    """The text may not come to it, or goes on when it fails."""
    before: tuple[Skipped, ...] = ()
    """The earlier lines whose effects are not modelled, and which may create files, packages or variables."""
    unexported: Mapping[str, str] = {}
    """The shell's other variables."""


class Command(NamedTuple):
    """Any simple command, as it is first met."""

    words: Argv
    span: Span


class Fault(NamedTuple):
    span: Span
    what: str


class Expansion(NamedTuple):
    """One `$NAME` or `${NAME...}`."""

    name: str
    operator: str
    """Such as `:-`; "bad" for what bash refuses."""
    value: str | None
    """The variable's, if that is a string."""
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
    drawn: dict[Span, tuple[int, int]] = field(default_factory=dict)
    """The least and greatest value of each UNKNOWN that is a random number, by the place that it stands for."""
    assumed: set[Span] = field(default_factory=set)
    """Defaults that hold only while the caller sets nothing, as in `${NAME:-default}`, and sums of them."""

    def assumes(self, value: str) -> Span | None:
        """The default that the value rests on, if any."""
        for span in spans(value) if self.assumed else ():
            for each in self.assumed:
                if each.start < span.end and span.start < each.end and each.source is span.source:
                    return each
        return None
