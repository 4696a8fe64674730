"""Where the rendezvous address leads from each host, according to its resolver and every host's interfaces."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from rankdoctor.analysis.rendezvous.find import Participant, Rendezvous, find_rendezvous
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.model.interfaces import Address, Interfaces
from rankdoctor.model.rendezvous import Lookup, Names, Resolved

_MAX_NAMES = 8
"""Each host looks up at most this many names. A job normally has one, unless each host uses its own name."""


class Route(NamedTuple):
    """A participant, and what the rendezvous address resolves to on its host."""

    participant: Participant
    lookup: Lookup

    @property
    def is_loopback(self) -> bool:
        return bool(self.lookup.addresses) and all(map(is_loopback, self.lookup.addresses))

    @property
    def as_subject(self) -> str:
        """Describe the address so that a predicate can follow, such as "is loopback"."""
        addresses = ", ".join(dict.fromkeys(self.lookup.addresses))
        return (
            f"`{addresses}`"
            if parse_address(self.participant.address or "")
            else f"`{self.participant.address}` resolves to {addresses}, which"
        )


@lru_cache(maxsize=8192)
def parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Return the text as an IP address, or None if it is not one. An IPv4-mapped address is returned as IPv4."""
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(text: str) -> bool:
    """Return whether the address leads to the local host. On Linux, 0.0.0.0 does so too."""
    address = parse_address(text)
    return address is not None and (address.is_loopback or address.is_unspecified)


def names_question(host: HostContext) -> Names:
    """Return the one question about host names that all rules share for a launch."""
    return host.context.cached(_names_questions).get(host.group.launch, Names(()))


def resolver_answer(host: HostContext) -> Resolved | None:
    return host.view.answer(names_question(host))


def pending_lookups(rendezvous: Rendezvous) -> list[Ask]:
    """Return the questions that must be answered before `routes` can be called."""
    names = {participant.address for participant in rendezvous.participants if participant.address}
    if not rendezvous.is_live or not names:
        return []
    only_local = len(rendezvous.hosts) == 1 and all(is_loopback(name) or name == "localhost" for name in names)
    has_host_name = not all(map(parse_address, names))
    pending: list[Ask] = []
    for participant in rendezvous.participants:
        if not only_local:
            pending += participant.host.pending(Interfaces())
        if has_host_name:
            pending += participant.host.pending(names_question(participant.host))
    return pending


def routes(rendezvous: Rendezvous) -> list[Route]:
    """Return a route for each participant whose address is known and, if it is a name, has been looked up."""
    found = []
    for participant in rendezvous.participants if rendezvous.is_live else ():
        answer = resolver_answer(participant.host)
        if participant.address and parse_address(participant.address):
            found.append(Route(participant, Lookup((participant.address,))))
        elif participant.address == "":
            found.append(Route(participant, Lookup(error="the name is empty")))
        elif participant.address and answer:
            own = answer.own if participant.address == participant.host.name else Lookup()
            found.append(Route(participant, answer.others.get(participant.address, own)))
    return found


def addresses(host: HostContext) -> list[tuple[str, Address]]:
    """Return the addresses at which other hosts could reach this one, each with its interface."""
    devices = host.view.answer(Interfaces())
    return [
        (interface.name, address)
        for interface in (devices.interfaces if devices else ())
        if "up" in interface.flags and "running" in interface.flags
        for address in interface.addresses
        if not is_loopback(address.text) and not address.text.startswith("fe80:")
    ]


def has_address(host: HostContext, texts: Iterable[str]) -> bool:
    """Return whether any of these addresses is loopback or belongs to the host."""
    devices = host.view.answer(Interfaces())
    own = {
        parse_address(each.text)
        for interface in (devices.interfaces if devices else ())
        for each in interface.addresses
    }
    return any(is_loopback(text) or parse_address(text) in own for text in texts)


def address_owners(hosts: Iterable[HostContext]) -> dict[IPv4Address | IPv6Address | None, list[str]]:
    """Map each address to the hosts that have it. Docker's bridge gives every host the same address."""
    found: dict[IPv4Address | IPv6Address | None, list[str]] = {}
    for host in hosts:
        for _, address in addresses(host):
            found.setdefault(parse_address(address.text), []).append(host.name)
    return found


def best_addresses(host: HostContext, hosts: Iterable[HostContext]) -> list[tuple[str, Address]]:
    """Return the host's addresses that no other host has, starting with those on the subnets with the most hosts."""
    hosts_by_address = address_owners(hosts)

    def neighbours(pair: tuple[str, Address]) -> tuple[int, int]:
        subnet = pair[1].parsed.network
        return -len({hostnames[0] for each, hostnames in hosts_by_address.items() if each and each in subnet}), pair[
            1
        ].version

    return sorted(
        (pair for pair in addresses(host) if len(hosts_by_address[parse_address(pair[1].text)]) == 1), key=neighbours
    )


def hosts_c10d_store(route: Route) -> bool | None:
    """Return whether this agent recognises the endpoint as its own host, or None if that is not known.

    This follows `_matches_machine_hostname` in torch.
    """
    host = route.participant.host
    name = route.participant.address or ""
    answer = resolver_answer(route.participant.host)
    address = parse_address(name)
    if name in ("localhost", host.name) or (address and address.is_loopback):
        return True
    if answer is None or not answer.own.addresses:
        return None
    return name == answer.full_name or bool({*answer.own.addresses} & {*route.lookup.addresses})


def _names_questions(context: JobContext) -> dict[int, Names]:
    counts: dict[int, Counter[str]] = {}
    for participant in (
        participant for rendezvous in find_rendezvous(context) for participant in rendezvous.participants
    ):
        if participant.address and not parse_address(participant.address):
            counts.setdefault(participant.host.group.launch, Counter())[participant.address] += 1
    return {launch: Names(tuple(name for name, _ in c.most_common(_MAX_NAMES))) for launch, c in counts.items()}
