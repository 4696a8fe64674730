"""A rendezvous and its participants."""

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
    """A group of identical ranks, or their elastic agent."""

    host: HostContext
    address: str | None
    port: str | None
    """The address or the port is None if it is chosen at run time."""
    serves: bool | None
    """The participant serves the store. None means that its rank does not show this."""
    call: GroupCall | None = None

    def place(self, name: str) -> Place | None:
        """Return the line of the script that sets this variable, or None."""
        if self.call is None:
            return None
        return self.call.set_at.get(name) if self.call.call.method == "env://" else self.call.call.place


@dataclass(eq=False)
class Rendezvous:
    """The ranks or agents that must find each other at one address and port."""

    kind: Literal["ranks", "static", "c10d"]
    """This is `ranks`, or the backend of a rendezvous between agents."""
    participants: list[Participant]
    certain: bool
    """The job certainly holds this rendezvous, with these values."""
    is_complete: bool
    """Every participant was seen."""
    agent: PythonLauncher | None = None
    """For agents, this is their launcher. For ranks, it is the launcher whose store they use."""

    @cached_property
    def server(self) -> Participant | None:
        return next((participant for participant in self.participants if participant.serves), None)

    @cached_property
    def hosts(self) -> dict[str, HostContext]:
        """Map each host name to the context of its first participant."""
        return {participant.host.name: participant.host for participant in reversed(self.participants)}

    @property
    def is_live(self) -> bool:
        """Return whether the answers came from the ranks' real hosts."""
        return not self.participants[0].host.group.modelled

    @property
    def severity(self) -> Severity:
        return "error" if self.certain else "warning"

    def origin_evidence(self, participant: Participant, name: str) -> list[Evidence]:
        """Return evidence of where the participant gets this value and what uses it."""
        host = participant.host
        value = participant.address if name == ADDRESS else participant.port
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
                host.evidence(
                    "no call that uses it was seen, but code that was not analysed may start a process group with it"
                ),
            ]
        return [
            given,
            host.evidence(f"{'calls' if participant.call.certain else 'may call'} `init_process_group`", call.place),
        ]


def port_number(text: str | None) -> int | None:
    """Return the port as a number, or None if torch would reject it."""
    try:
        return port if 0 <= (port := int(text or "")) < 2**16 else None
    except ValueError:
        return None


def is_local(host: str | None) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")


def known(value: str | None) -> str | None:
    """Return the value, or None if any part of it is unknown."""
    return None if value is None or UNKNOWN in value else value
