"""A meeting, and those who come to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rankdoctor.analysis.rendezvous.process_group import GroupCall
from rankdoctor.engine.context import Sight
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Place
from rankdoctor.model.report import Evidence, Severity

ADDRESS, PORT = "MASTER_ADDR", "MASTER_PORT"


class Party(NamedTuple):
    """Equal ranks, or their agent."""

    sight: Sight
    host: str | None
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
    parties: list[Party]
    certain: bool
    whole: bool
    """Every party was seen."""
    agent: PythonLauncher | None = None
    """For agents, their launcher. For ranks, the launcher whose store they use."""

    @cached_property
    def server(self) -> Party | None:
        return next((party for party in self.parties if party.serves), None)

    @cached_property
    def sights(self) -> dict[str, Sight]:
        """One for each host."""
        return {party.sight.view.host: party.sight for party in reversed(self.parties)}

    @property
    def live(self) -> bool:
        """The ranks' own hosts have answered."""
        return not self.parties[0].sight.group.modelled

    @property
    def severity(self) -> Severity:
        return "error" if self.certain else "warning"

    def origin(self, party: Party, name: str) -> list[Evidence]:
        """Where the party has this value from, and what makes use of it."""
        sight, value = party.sight, party.host if name == ADDRESS else party.port
        what = "address" if name == ADDRESS else "port"
        if party.call is None:
            assert self.agent
            shown = f"takes `{value}` as the" if value else "is given no"
            return [sight.evidence(f"{self.agent.label} {shown} {what} for its rendezvous")]
        call = party.call.call
        if call.method != "env://":
            return [sight.evidence(f"calls `init_process_group` with `{call.method}`", call.place)]
        place = party.place(name)
        given = sight.evidence(f"sets {name} to `{value}`" if place else f"the ranks have {name}={value}", place)
        if not call.place.path:
            return [
                given,
                sight.evidence(
                    "no call that uses it was seen, but code out of sight may start a process group with it"
                ),
            ]
        return [
            given,
            sight.evidence(f"{'calls' if party.call.certain else 'may call'} `init_process_group`", call.place),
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
