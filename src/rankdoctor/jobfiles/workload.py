"""What the readers make of job files. Strings in it are `Traced` wherever a file holds them.

A part of a value that cannot be known from the files is `UNKNOWN`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rankdoctor.model.report import Unchecked
from rankdoctor.shell.interpret.results import Setting
from rankdoctor.text.source import Source, Span
from rankdoctor.text.words import Argv


@dataclass(eq=False, kw_only=True)
class Workload:
    """One job in a file."""

    source: Source
    span: Span
    """Where a finding about the whole job points."""
    unchecked: list[Unchecked] = field(default_factory=list)


class Invocation(NamedTuple):
    """How a script is started. The defaults are for `lint`, which does not know."""

    arguments: Argv | None = None
    """The positional parameters from `$1` on."""
    env: Mapping[str, str] = {}
    """Variables that are known to be set. Others may be set too."""
    is_submitted: bool | None = None
    """Whether `sbatch` reads it. If a shell runs it directly, its `#SBATCH` lines are comments."""
    options: Mapping[str, str | None] = {}
    """The options of `sbatch` that override the script's directives, by their long names."""
    is_heterogeneous: bool = False
    """The `sbatch` command line has several components."""


@dataclass(eq=False, kw_only=True)
class Script(Workload):
    """A batch script or a plain shell script."""

    text: str
    invocation: Invocation = field(default_factory=Invocation)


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
