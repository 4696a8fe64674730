"""The results of a launch of the probe."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, field

from rankdoctor.model.launcher_env import Note
from rankdoctor.model.modules import ModuleLoad
from rankdoctor.model.mpi_builds import DaemonSurvey
from rankdoctor.model.questions import Basics, Facts, Question

T = TypeVar("T")
_BASICS = Basics()


class Rank(Struct):
    number: int | None
    """The number is None if no launcher gives one."""
    own: dict[str, str]
    """These variables differ from those of the other ranks in the same HostView."""
    cpus: str = ""
    """The CPUs that it may run on, as in `0-3,8`. It is empty if they are not known."""


class HostView(Struct):
    """What the equivalent ranks of one group see on one host."""

    host: str
    key: str
    cwd: str
    env: dict[str, str]
    ranks: Annotated[list[Rank], Meta(min_length=1)]
    answers: dict[Question[Any], Any] = field(default_factory=dict)
    refusals: dict[Question[Any], str] = field(default_factory=dict)
    """This gives the reason for each Question that was asked but not answered."""

    def answer(self, question: Question[T]) -> T | None:
        return self.answers.get(question)

    @property
    def facts(self) -> Facts:
        """Return the basic facts. They are empty if they could not be read, which the check reports separately."""
        return self.answers.get(_BASICS) or Facts()

    def env_of(self, rank: Rank) -> dict[str, str]:
        return self.env | rank.own

    def distinct_settings(self, names: Collection[str]) -> list[dict[str, str]]:
        """Return the values that the ranks have for these variables. Ranks that agree in all of them count once."""
        common = {name: self.env[name] for name in names if name in self.env}
        own = (tuple([pair for pair in rank.own.items() if pair[0] in names]) for rank in self.ranks)
        return [common | dict(pairs) for pairs in dict.fromkeys(own)]


class CommandResult(Struct, frozen=True):
    """How a command ended."""

    status: int | None
    """The status is None if the command timed out."""
    said: str = ""
    """This is the command's output, without the probe's."""
    seconds: float = 0


class SshLogin(Struct, frozen=True):
    """The result of a plain ssh login to a host."""

    host: str
    ran: CommandResult


class LaunchFailure(Struct, frozen=True):
    """A launch of the probe that failed, and what was tried next."""

    launch: CommandResult
    stage: Literal["launch", "allocation"] = "launch"
    logins: tuple[SshLogin, ...] = ()
    noop: CommandResult | None = None
    """This is the same launch with a program that does nothing, padded to the size of the real command."""
    over_ssh: bool = False
    """The HostViews were gathered without the launcher."""
    daemons: DaemonSurvey | None = None


class ProbeResult(Struct):
    """Everything that is known about one group of ranks."""

    views: list[HostView] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    said: str = ""
    """The launchers and shells printed this."""
    breakdown: LaunchFailure | None = None
    modules: dict[str, tuple[ModuleLoad, ...]] = field(default_factory=dict)
    """For the name of each module that could not be loaded, the site's modules of that name or a similar one."""
