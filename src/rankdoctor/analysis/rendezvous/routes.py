"""Where a meeting's address leads from each host, by that host's own resolver and everyone's interfaces."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from rankdoctor.analysis.rendezvous.find import Meeting, Participant, meetings
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.model.interfaces import Address, Interfaces
from rankdoctor.model.rendezvous import Lookup, Names, Resolved

_MOST_NAMES = 8
"""That each host looks up. A job has one, or else each host has its own name."""


class Route(NamedTuple):
    participant: Participant
    lookup: Lookup

    @property
    def loops(self) -> bool:
        return bool(self.lookup.addresses) and all(map(is_loopback, self.lookup.addresses))

    @property
    def told(self) -> str:
        """What the name means, as evidence."""
        addresses = ", ".join(dict.fromkeys(self.lookup.addresses))
        return (
            f"`{addresses}`"
            if parsed(self.participant.address or "")
            else f"`{self.participant.address}` resolves to {addresses}, which"
        )


@lru_cache(maxsize=8192)
def parsed(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(text: str) -> bool:
    """Linux takes a connection to 0.0.0.0 to this host too."""
    address = parsed(text)
    return address is not None and (address.is_loopback or address.is_unspecified)


def names_question(host: HostContext) -> Names:
    """One Question for all that ask about a launch."""
    return host.context.cached(_names_questions).get(host.group.launch, Names(()))


def resolved(host: HostContext) -> Resolved | None:
    return host.view.answer(names_question(host))


def asks(meeting: Meeting) -> list[Ask]:
    """What must be known before its routes are."""
    names = {participant.address for participant in meeting.participants if participant.address}
    if not meeting.live or not names:
        return []
    plain = len(meeting.hosts) == 1 and all(is_loopback(name) or name == "localhost" for name in names)
    wanted = [Interfaces()] * (not plain)
    return [
        ask
        for participant in meeting.participants
        for ask in participant.host.pending(
            *wanted, *[names_question(participant.host)] * (not all(map(parsed, names)))
        )
    ]


def routes(meeting: Meeting) -> list[Route]:
    """For each party whose address is known, and has been looked up if it is a name."""
    found = []
    for participant in meeting.participants if meeting.live else ():
        answer = resolved(participant.host)
        if participant.address and parsed(participant.address):
            found.append(Route(participant, Lookup((participant.address,))))
        elif participant.address == "":
            found.append(Route(participant, Lookup(error="the name is empty")))
        elif participant.address and answer:
            own = answer.own if participant.address == participant.host.name else Lookup()
            found.append(Route(participant, answer.others.get(participant.address, own)))
    return found


def addresses(host: HostContext) -> list[tuple[str, Address]]:
    """The addresses by which other hosts could reach this one, each with its interface."""
    devices = host.view.answer(Interfaces())
    return [
        (interface.name, address)
        for interface in (devices.interfaces if devices else ())
        if "up" in interface.flags and "running" in interface.flags
        for address in interface.addresses
        if not is_loopback(address.text) and not address.text.startswith("fe80:")
    ]


def has_address(host: HostContext, texts: Iterable[str]) -> bool:
    devices = host.view.answer(Interfaces())
    own = {parsed(each.text) for interface in (devices.interfaces if devices else ()) for each in interface.addresses}
    return any(is_loopback(text) or parsed(text) in own for text in texts)


def owners(hosts: Iterable[HostContext]) -> dict[IPv4Address | IPv6Address | None, list[str]]:
    """The hosts that have each address. Docker's bridge gives them all the same one."""
    found: dict[IPv4Address | IPv6Address | None, list[str]] = {}
    for host in hosts:
        for _, address in addresses(host):
            found.setdefault(parsed(address.text), []).append(host.name)
    return found


def best_addresses(host: HostContext, hosts: Iterable[HostContext]) -> list[tuple[str, Address]]:
    """Those of its addresses that no other host has. First come those on the subnets with the most hosts."""
    everyone = owners(hosts)

    def neighbours(pair: tuple[str, Address]) -> tuple[int, int]:
        subnet = pair[1].parsed.network
        return -len({hostnames[0] for each, hostnames in everyone.items() if each and each in subnet}), pair[1].version

    return sorted((pair for pair in addresses(host) if len(everyone[parsed(pair[1].text)]) == 1), key=neighbours)


def hosts_c10d_store(route: Route) -> bool | None:
    """Whether this agent takes the endpoint to mean itself: `_matches_machine_hostname` in torch."""
    host, name, answer = route.participant.host, route.participant.address or "", resolved(route.participant.host)
    address = parsed(name)
    if name in ("localhost", host.name) or (address and address.is_loopback):
        return True
    if answer is None or not answer.own.addresses:
        return None
    return name == answer.full_name or bool({*answer.own.addresses} & {*route.lookup.addresses})


def _names_questions(context: JobContext) -> dict[int, Names]:
    counts: dict[int, Counter[str]] = {}
    for participant in (participant for meeting in meetings(context) for participant in meeting.participants):
        if participant.address and not parsed(participant.address):
            counts.setdefault(participant.host.group.launch, Counter())[participant.address] += 1
    return {launch: Names(tuple(name for name, _ in c.most_common(_MOST_NAMES))) for launch, c in counts.items()}
