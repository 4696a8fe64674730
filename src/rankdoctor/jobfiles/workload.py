"""The types that job files are read into. A string in them is `Traced` if it comes from a file.

Any part of a value that cannot be known from the files is `UNKNOWN`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rankdoctor.launch.grammar import Options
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
    request_options: Options | None = None
    """The options of `qsub` or `bsub`, which override the script's directives."""


@dataclass(eq=False, kw_only=True)
class Script(Workload):
    """A batch script or a plain shell script."""

    text: str
    invocation: Invocation = field(default_factory=Invocation)


class Mount(NamedTuple):
    target: str
    in_memory: bool = False
    texts: Mapping[str, str] = {}
    """The text of each mounted file that the job files provide (as a ConfigMap does), by absolute path."""


@dataclass(eq=False, kw_only=True)
class Role:
    """One container of one kind of pod."""

    name: str
    """The name to use in a sentence, such as "the launcher"."""
    span: Span
    replicas: int | None = 1
    image: str | None = None
    command: Argv | None = None
    args: Argv | None = None
    """`command` and `args` are after `$(VAR)` expansion and the operator's defaults. None means the image's."""
    waits: bool = False
    """Its command is the operator's default, such as sshd."""
    settings: list[Setting] = field(default_factory=list)
    """Its own `env`, in order, after expansion. A value from `valueFrom` is UNKNOWN."""
    injected: dict[str, str] = field(default_factory=dict)
    """The variables that the operator and the kubelet give the first replica. They override `settings`."""
    open: bool = False
    """It has an `envFrom` that the files do not resolve."""
    convention: str | None = None
    """The entry in `conventions.toml` by which the operator numbers the pods."""
    workdir: str | None = None
    mounts: list[Mount] = field(default_factory=list)
    """This includes the operator's own mounts, such as an MPIJob's hostfile."""
    gpus: int | None = 0
    architecture: str | None = None
    """The architecture that its node selector or affinity requires, by Go's name for it."""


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
    """What a Dockerfile says about the image that its last stage builds."""

    base: str
    """The image that the last stage comes from, through any earlier stages."""
    env: dict[str, str]
    """Any part of a value that the base image may have set is UNKNOWN."""
    entrypoint: Argv | None = None
    cmd: Argv | None = None
    """`entrypoint` and `cmd` are None if they are inherited from the base image."""
    workdir: str | None = None
    mentions: list[str] = field(default_factory=list)
    """The absolute paths named in the last stage and its parent stages, with ARG and ENV values substituted."""
    runs: list[str] = field(default_factory=list)
    """The text of those stages' RUN instructions, with the values substituted."""
    copies: dict[str, str] = field(default_factory=dict)
    """For each target of a COPY or ADD from the build context, its source, relative to the context."""
    loader_directories: list[str] = field(default_factory=list)
    """The directories that it writes into `/etc/ld.so.conf` or `ld.so.conf.d`."""
