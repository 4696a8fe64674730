"""The interfaces that NCCL and gloo take on each host, and what the hosts' addresses suggest about them.

Nothing is connected to. Two hosts count as neighbours on an interface when its subnet holds an address of the other.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

from rankdoctor.analysis.nccl.network import uses_sockets
from rankdoctor.analysis.nccl.rank import NEWEST, NcclRank, Rank, asks, nccl_ranks, ranks
from rankdoctor.analysis.nccl.selection import Bound, gloo_interfaces, names_interfaces, nccl_interfaces
from rankdoctor.analysis.nccl.settings import Setting
from rankdoctor.engine.context import Ask, HostContext, JobContext, per_group
from rankdoctor.model.interfaces import Address, Devices, Interface, Interfaces, is_local
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Fix, Severity

GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
Machine = frozenset[str]
"""A host's addresses. Containers on one machine's network have their own names, and the same of these."""


class Choice(NamedTuple):
    """What one library takes on one HostView."""

    rank: Rank
    variable: str
    setting: Setting | None
    """None when the library chooses."""
    unknown: str | None
    devices: Devices = Devices()
    taken: tuple[Bound, ...] = ()
    """Those that peers connect to."""
    unmatched: tuple[str, ...] = ()

    @property
    def library(self) -> str:
        return "gloo" if self.variable == GLOO else "NCCL"

    @property
    def fatal(self) -> Severity:
        """The harm of the library's failing to start."""
        if isinstance(self.rank, NcclRank):
            return self.rank.fatal
        return "error" if self.rank.is_sure and self.rank.names_backend("gloo") else "warning"

    def why_used(self) -> list[Evidence]:
        rank = self.rank
        if isinstance(rank, NcclRank):
            return rank.why_used()
        if rank.call and rank.names_backend("gloo"):
            return [rank.host.evidence("asks for the gloo backend", rank.call.call.place)]
        return [rank.host.evidence("the job was not seen to start gloo; if it does not, this does no harm")]


class Subnets:
    """The addresses of a launch's machines."""

    def __init__(self, hosts: dict[str, Devices]) -> None:
        self.machines = {_machine(devices): (host, devices) for host, devices in reversed(hosts.items())}
        self._owners: dict[str, list[str]] = {}
        for machine, (host, _) in reversed(self.machines.items()):
            for text in machine:
                self._owners.setdefault(text, []).append(host)
        self._counts: dict[tuple[int, int], Counter[int]] = {}

    def twin(self, devices: Devices, address: Address) -> str | None:
        """Another machine that has the same address."""
        own = self.machines[_machine(devices)][0]
        return next((host for host in self._owners.get(address.text, ()) if host != own), None)

    def neighbours(self, address: Address) -> int:
        """How many other machines have an address in the subnet of this one, which is a machine's own."""
        shift = (32 if address.version == 4 else 128) - address.prefix
        if (address.version, shift) not in self._counts:
            self._counts[address.version, shift] = Counter(
                subnet
                for machine in self.machines
                for subnet in {_number(text) >> shift for text in machine if (":" in text) == (address.version == 6)}
            )
        return self._counts[address.version, shift][_number(address.text) >> shift] - 1

    def common(self, devices: Devices) -> Bound | None:
        """The first interface that works, and whose subnet holds every other machine."""
        for interface in (each for each in devices.interfaces if "running" in each.flags):
            for address in (each for each in interface.addresses[:1] if not is_local(each.text)):
                if not self.twin(devices, address) and self.neighbours(address) == len(self.machines) - 1:
                    return Bound(interface, address)
        return None


def described(interface: Interface) -> str:
    state = "" if "running" in interface.flags else "no link" if "up" in interface.flags else "down"
    address = str(interface.addresses[0]) if interface.addresses else "no address"
    return f"`{interface.name}` ({', '.join(filter(None, (address, state)))})"


def choices(context: JobContext) -> Iterator[Choice | Ask]:
    yield from asks(context)
    yield from context.cached(_choices)


def subnets(choice: Choice) -> Subnets:
    host = choice.rank.host
    return host.context.cached(_subnets)[host.group.launch]


def fixes(choice: Choice) -> list[Fix]:
    """The fixes that name an interface which all hosts have in common."""
    value = _value(choice.rank.host, choice.variable)
    if value is None:
        return [Fix(f"set {choice.variable}, host by host if need be, to the interface by which the others reach it")]
    return choice.rank.setting_to(choice.setting, f"have {choice.library} take `{value}`", {choice.variable: value})


@per_group
def _value(host: HostContext, variable: str) -> str | None:
    net = host.context.cached(_subnets)[host.group.launch]
    hosts = [devices for _, devices in net.machines.values()]
    if len(hosts) == 1:
        best = [next(iter(nccl_interfaces(NEWEST, None, None, hosts[0].interfaces)), None)]
    else:
        best = [net.common(devices) for devices in hosts]
    names = sorted({each.interface.name for each in best if each})
    if None in best or (variable == GLOO and len(names) > 1):
        return None
    for value in (",".join(names), "=" + ",".join(names)):
        taken = (nccl_interfaces(NEWEST, value, None, devices.interfaces) for devices in hosts)
        if variable == GLOO or all(got == [one] for got, one in zip(taken, best, strict=True)):
            return value
    return None


def _choices(context: JobContext) -> list[Choice | Ask]:
    found: list[Choice | Ask] = [_of_nccl(rank) for rank in nccl_ranks(context)]
    launches = {rank.host.group.launch for rank in ranks(context) if names_interfaces(rank.env.get(GLOO))}
    for rank in (each for each in ranks(context) if each.host.group.launch in launches):
        if not rank.host.group.modelled and (pending := rank.host.pending(Interfaces())):
            found += pending
        elif names_interfaces(rank.env.get(GLOO)):
            found.append(_of_gloo(rank))
    return found


def _unseen(rank: Rank) -> str:
    return "the ranks' hosts were not reached" if rank.host.group.modelled else "the host's interfaces were not read"


def _of_nccl(rank: NcclRank) -> Choice:
    value, family = rank.value(NCCL), rank.value("NCCL_SOCKET_FAMILY")
    setting = rank.settings[NCCL] if names_interfaces(value) else None
    why = rank.unknown(NCCL, *["NCCL_SOCKET_FAMILY"] * bool(family))
    if rank.value("NCCL_COMM_ID"):
        why = "NCCL_COMM_ID decides it"
    if why or rank.devices is None:
        return Choice(rank, NCCL, setting, why or _unseen(rank))
    taken = nccl_interfaces(rank.version, value, family, rank.devices.interfaces)
    if not taken and rank.version == NEWEST:
        # The job's NCCL was not seen, and may be one that takes an interface with no link.
        taken = nccl_interfaces((2,), value, family, rank.devices.interfaces)
    unmatched = (value,) if setting and value and not taken else ()
    return Choice(rank, NCCL, setting, None, rank.devices, tuple(taken if uses_sockets(rank) else taken[:1]), unmatched)


def _of_gloo(rank: Rank) -> Choice:
    setting, devices = rank.own(GLOO), rank.host.view.answer(Interfaces())
    if UNKNOWN in setting.value:
        return Choice(rank, GLOO, setting, f"the value of {GLOO} comes from code that was not run")
    if devices is None or rank.host.group.modelled:
        return Choice(rank, GLOO, setting, _unseen(rank))
    entries = gloo_interfaces(setting.value, devices.interfaces)
    unmatched = tuple(name for name, bound in entries.items() if bound is None)
    return Choice(rank, GLOO, setting, None, devices, tuple(filter(None, entries.values())), unmatched)


def _subnets(context: JobContext) -> dict[int, Subnets]:
    hosts: dict[int, dict[str, Devices]] = {}
    for host in context.hosts:
        if devices := host.view.answer(Interfaces()):
            seen = hosts.setdefault(host.group.launch, {})
            # Ranks of one host may be in different network namespaces.
            seen[host.name if seen.get(host.name, devices) == devices else host.view.key] = devices
    return {launch: Subnets(each) for launch, each in hosts.items()}


def _machine(devices: Devices) -> Machine:
    return frozenset(a.text for each in devices.interfaces for a in each.addresses if not a.is_loopback)


@lru_cache(1 << 16)
def _number(text: str) -> int:
    return int(ip_address(text))
