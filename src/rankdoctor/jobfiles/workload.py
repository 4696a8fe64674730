"""What the readers make of job files. Strings in it are `Traced` wherever a file holds them.

A part of a value that cannot be known from the files is `UNKNOWN`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rankdoctor.model.report import Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.text.source import Source, Span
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


@dataclass(eq=False, kw_only=True)
class Workload:
    """One job in a file."""

    source: Source
    span: Span
    """Where a finding about the whole job points."""
    unchecked: list[Unchecked] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class Script(Workload):
    """A batch script or a plain shell script."""

    text: str


class Mount(NamedTuple):
    target: str
    in_memory: bool = False
    texts: Mapping[str, str] = {}
    """The files in it that the job files hold, as a ConfigMap's, by their whole paths."""


@dataclass(eq=False, kw_only=True)
class Role:
    """One container of one kind of pod."""

    name: str
    """As a sentence names it, such as "the launcher"."""
    span: Span
    replicas: int | None = 1
    image: str | None = None
    command: Argv | None = None
    args: Argv | None = None
    """Both after `$(VAR)` expansion and the operator's defaults. None leaves it to the image."""
    waits: bool = False
    """Its command is the operator's default, such as sshd."""
    settings: list[Setting] = field(default_factory=list)
    """Its own `env`, in order, after expansion. A value from `valueFrom` is UNKNOWN."""
    injected: dict[str, str] = field(default_factory=dict)
    """What the operator and the kubelet add, which wins over `settings`. Those of the first replica."""
    open: bool = False
    """It has an `envFrom` that the files do not resolve."""
    convention: str | None = None
    """The entry in `conventions.toml` by which the operator numbers the pods."""
    workdir: str | None = None
    mounts: list[Mount] = field(default_factory=list)
    """The operator's own included, such as an MPIJob's hostfile."""
    gpus: int | None = 0
    architecture: str | None = None
    """The one that its node selector or affinity holds it to, as Go names it."""


@dataclass(eq=False, kw_only=True)
class Manifest(Workload):
    """A Kubernetes object that runs pods."""

    kind: str
    roles: list[Role]
    workers: Role | None = None
    """The role in whose pods an MPI launcher starts its ranks."""
    reached_by: Literal["sshd", "exec"] = "sshd"


@dataclass(eq=False, kw_only=True)
class Recipe(Workload):
    """What a Dockerfile says of the image that its last stage builds."""

    base: str
    """The image that the last stage comes from, through any earlier stages."""
    env: dict[str, str]
    """What the base image may have set is UNKNOWN in these."""
    entrypoint: Argv | None = None
    cmd: Argv | None = None
    """None where they are the base image's."""
    workdir: str | None = None
    mentions: list[str] = field(default_factory=list)
    """The absolute paths in the last stage and those that it is built on, with ARG and ENV values put in."""
    runs: list[str] = field(default_factory=list)
    """The text of those stages' RUN instructions, with the values put in."""
    copies: dict[str, str] = field(default_factory=dict)
    """For each target of a COPY or ADD from the build context, its source, relative to the context."""
    loader_directories: list[str] = field(default_factory=list)
    """Those that it writes into `/etc/ld.so.conf` or `ld.so.conf.d`."""
