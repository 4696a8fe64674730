"""What came back from a launch of the probe."""

from typing import Annotated, Any, Literal, TypeVar, cast

from msgspec import Meta, Struct, field

from rankdoctor.model.launcher_env import Note
from rankdoctor.model.mpi_builds import Survey
from rankdoctor.model.questions import Basics, Facts, Question

T = TypeVar("T")


class Rank(Struct):
    number: int | None
    """None when no launcher numbers it."""
    own: dict[str, str]
    """Its variables that differ from those of the other ranks in its HostView."""


class HostView(Struct):
    """What the equal ranks of one group see on one host."""

    host: str
    key: str
    cwd: str
    env: dict[str, str]
    ranks: Annotated[list[Rank], Meta(min_length=1)]
    answers: dict[Question[Any], Any] = field(default_factory=dict)
    refusals: dict[Question[Any], str] = field(default_factory=dict)
    """Why a Question that was asked has no answer."""

    def answer(self, question: Question[T]) -> T | None:
        return cast(T | None, self.answers.get(question))

    @property
    def facts(self) -> Facts:
        """The basic facts; none at all if they could not be read, which the check reports on its own."""
        return self.answer(Basics()) or Facts()

    def env_of(self, rank: Rank) -> dict[str, str]:
        return self.env | rank.own


class Ran(Struct, frozen=True):
    """How a command ended."""

    status: int | None
    """None when its time ran out."""
    said: str = ""
    """Its output, less the probe's."""
    seconds: float = 0


class Reach(Struct, frozen=True):
    """A plain ssh login to a host."""

    host: str
    ran: Ran


class Breakdown(Struct, frozen=True):
    """A launch of the probe that did not go through, and what was tried next."""

    launch: Ran
    stage: Literal["launch", "allocation"] = "launch"
    logins: tuple[Reach, ...] = ()
    noop: Ran | None = None
    """The same launch of a program that does nothing, padded to the size of the real command."""
    over_ssh: bool = False
    """The HostViews were gathered without the launcher."""
    daemons: Survey | None = None


class ProbeResult(Struct):
    """All that is known of one group of ranks."""

    views: list[HostView] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    said: str = ""
    """What the launchers and shells printed."""
    breakdown: Breakdown | None = None
