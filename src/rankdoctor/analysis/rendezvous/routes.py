"""Where a meeting's address leads from each host, by that host's own resolver and everyone's interfaces."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from rankdoctor.analysis.rendezvous.find import Meeting, Party, meetings
from rankdoctor.engine.context import Ask, Scene, Sight
from rankdoctor.model.interfaces import Address, Interfaces
from rankdoctor.model.rendezvous import Lookup, Names, Resolved

_MOST_NAMES = 8
"""That each host looks up. A job has one, or else each host has its own name."""


class Route(NamedTuple):
    party: Party
    lookup: Lookup

    @property
    def loops(self) -> bool:
        return bool(self.lookup.addresses) and all(map(is_loopback, self.lookup.addresses))

    @property
    def told(self) -> str:
        """What the name means, as evidence."""
        addresses = ", ".join(dict.fromkeys(self.lookup.addresses))
        return (
            f"`{addresses}`" if parsed(self.party.host or "") else f"`{self.party.host}` resolves to {addresses}, which"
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


def names_need(sight: Sight) -> Names:
    """One Need for all that ask about a launch."""
    return sight.scene.shared(_names_needs).get(sight.group.launch, Names(()))


def resolved(sight: Sight) -> Resolved | None:
    return sight.view.answer(names_need(sight))


def asks(meeting: Meeting) -> list[Ask]:
    """What must be known before its routes are."""
    names = {party.host for party in meeting.parties if party.host}
    if not meeting.live or not names:
        return []
    plain = len(meeting.sights) == 1 and all(is_loopback(name) or name == "localhost" for name in names)
    wanted = [Interfaces()] * (not plain)
    return [
        ask
        for party in meeting.parties
        for ask in party.sight.pending(*wanted, *[names_need(party.sight)] * (not all(map(parsed, names))))
    ]


def routes(meeting: Meeting) -> list[Route]:
    """For each party whose address is known, and has been looked up if it is a name."""
    found = []
    for party in meeting.parties if meeting.live else ():
        answer = resolved(party.sight)
        if party.host and parsed(party.host):
            found.append(Route(party, Lookup((party.host,))))
        elif party.host == "":
            found.append(Route(party, Lookup(error="the name is empty")))
        elif party.host and answer:
            own = answer.own if party.host == party.sight.view.host else Lookup()
            found.append(Route(party, answer.others.get(party.host, own)))
    return found


def addresses(sight: Sight) -> list[tuple[str, Address]]:
    """The addresses by which other hosts could reach this one, each with its interface."""
    devices = sight.view.answer(Interfaces())
    return [
        (interface.name, address)
        for interface in (devices.interfaces if devices else ())
        if "up" in interface.flags and "running" in interface.flags
        for address in interface.addresses
        if not is_loopback(address.text) and not address.text.startswith("fe80:")
    ]


def has_address(sight: Sight, texts: Iterable[str]) -> bool:
    devices = sight.view.answer(Interfaces())
    own = {parsed(each.text) for interface in (devices.interfaces if devices else ()) for each in interface.addresses}
    return any(is_loopback(text) or parsed(text) in own for text in texts)


def owners(sights: Iterable[Sight]) -> dict[IPv4Address | IPv6Address | None, list[str]]:
    """The hosts that have each address. Docker's bridge gives them all the same one."""
    found: dict[IPv4Address | IPv6Address | None, list[str]] = {}
    for sight in sights:
        for _, address in addresses(sight):
            found.setdefault(parsed(address.text), []).append(sight.view.host)
    return found


def best_addresses(sight: Sight, sights: Iterable[Sight]) -> list[tuple[str, Address]]:
    """Those of its addresses that no other host has. First come those on the subnets with the most hosts."""
    everyone = owners(sights)

    def neighbours(pair: tuple[str, Address]) -> tuple[int, int]:
        subnet = pair[1].parsed.network
        return -len({hosts[0] for each, hosts in everyone.items() if each and each in subnet}), pair[1].version

    return sorted((pair for pair in addresses(sight) if len(everyone[parsed(pair[1].text)]) == 1), key=neighbours)


def hosts_c10d_store(route: Route) -> bool | None:
    """Whether this agent takes the endpoint to mean itself: `_matches_machine_hostname` in torch."""
    sight, name, answer = route.party.sight, route.party.host or "", resolved(route.party.sight)
    address = parsed(name)
    if name in ("localhost", sight.view.host) or (address and address.is_loopback):
        return True
    if answer is None or not answer.own.addresses:
        return None
    return name == answer.full_name or bool({*answer.own.addresses} & {*route.lookup.addresses})


def _names_needs(scene: Scene) -> dict[int, Names]:
    counts: dict[int, Counter[str]] = {}
    for party in (party for meeting in meetings(scene) for party in meeting.parties):
        if party.host and not parsed(party.host):
            counts.setdefault(party.sight.group.launch, Counter())[party.host] += 1
    return {launch: Names(tuple(name for name, _ in c.most_common(_MOST_NAMES))) for launch, c in counts.items()}
