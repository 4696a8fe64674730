"""A meeting, and those who come to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rankdoctor.analysis.rendezvous.process_group import GroupCall
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Place
from rankdoctor.model.report import Evidence, Severity

ADDRESS, PORT = "MASTER_ADDR", "MASTER_PORT"


class Participant(NamedTuple):
    """Equal ranks, or their agent."""

    host: HostContext
    address: str | None
    port: str | None
    """Either is None where it is chosen as the job runs."""
    serves: bool | None
    """None when that cannot be told from its number."""
    call: GroupCall | None = None

    def place(self, name: str) -> Place | None:
        """The line of the script that gives this value."""
        if self.call is None:
            return None
        return self.call.set_at.get(name) if self.call.call.method == "env://" else self.call.call.place


@dataclass(eq=False)
class Meeting:
    kind: Literal["ranks", "static", "c10d"]
    """Of ranks, or of agents by this rendezvous backend."""
    participants: list[Participant]
    certain: bool
    whole: bool
    """Every party was seen."""
    agent: PythonLauncher | None = None
    """For agents, their launcher. For ranks, the launcher whose store they use."""

    @cached_property
    def server(self) -> Participant | None:
        return next((participant for participant in self.participants if participant.serves), None)

    @cached_property
    def hosts(self) -> dict[str, HostContext]:
        """One for each host."""
        return {participant.host.name: participant.host for participant in reversed(self.participants)}

    @property
    def live(self) -> bool:
        """The ranks' own hosts have answered."""
        return not self.participants[0].host.group.modelled

    @property
    def severity(self) -> Severity:
        return "error" if self.certain else "warning"

    def origin(self, participant: Participant, name: str) -> list[Evidence]:
        """Where the party has this value from, and what makes use of it."""
        host, value = participant.host, participant.address if name == ADDRESS else participant.port
        what = "address" if name == ADDRESS else "port"
        if participant.call is None:
            assert self.agent
            shown = f"takes `{value}` as the" if value else "is given no"
            return [host.evidence(f"{self.agent.label} {shown} {what} for its rendezvous")]
        call = participant.call.call
        if call.method != "env://":
            return [host.evidence(f"calls `init_process_group` with `{call.method}`", call.place)]
        place = participant.place(name)
        given = host.evidence(f"sets {name} to `{value}`" if place else f"the ranks have {name}={value}", place)
        if not call.place.path:
            return [
                given,
                host.evidence("no call that uses it was seen, but code out of sight may start a process group with it"),
            ]
        return [
            given,
            host.evidence(f"{'calls' if participant.call.certain else 'may call'} `init_process_group`", call.place),
        ]


def port_number(text: str | None) -> int | None:
    """None unless torch accepts it."""
    try:
        return port if 0 <= (port := int(text or "")) < 2**16 else None
    except ValueError:
        return None


def is_local(host: str | None) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")


def known(value: str | None) -> str | None:
    return None if value is None or UNKNOWN in value else value
