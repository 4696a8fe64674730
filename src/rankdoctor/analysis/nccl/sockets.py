"""The interfaces that NCCL and gloo select on each host, and what the hosts' addresses suggest about them.

No connection is made. Two hosts are neighbours on an interface if its subnet contains an address of the other host.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

from rankdoctor.analysis.nccl.network import uses_sockets
from rankdoctor.analysis.nccl.rank import NEWEST, NcclRank, RankEnv, nccl_ranks, pending_questions, ranks
from rankdoctor.analysis.nccl.selection import BoundInterface, gloo_interfaces, names_interfaces, nccl_interfaces
from rankdoctor.analysis.nccl.settings import Setting
from rankdoctor.engine.context import Ask, HostContext, JobContext, per_group
from rankdoctor.model.interfaces import Address, Devices, Interface, Interfaces, is_local
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Fix, Severity

GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
Machine = frozenset[str]
"""A machine is its set of addresses. Containers on its network have their own host names but the same addresses."""


class InterfaceChoice(NamedTuple):
    """The interfaces that one library selects on one HostView."""

    rank: RankEnv
    variable: str
    setting: Setting | None
    """This is None if the library chooses by itself."""
    unknown: str | None
    """This says why the choice is not known."""
    devices: Devices = Devices()
    selected: tuple[BoundInterface, ...] = ()
    """Peers connect to these interfaces."""
    unmatched: tuple[str, ...] = ()

    @property
    def library(self) -> str:
        return "gloo" if self.variable == GLOO else "NCCL"

    @property
    def failure_severity(self) -> Severity:
        """Return the severity of a fault that stops the library from starting."""
        if isinstance(self.rank, NcclRank):
            return self.rank.failure_severity
        return "error" if self.rank.is_sure and self.rank.names_backend("gloo") else "warning"

    def usage_evidence(self) -> list[Evidence]:
        rank = self.rank
        if isinstance(rank, NcclRank):
            return rank.usage_evidence()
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

    def duplicate_owner(self, devices: Devices, address: Address) -> str | None:
        """Return another machine that has the same address, or None."""
        own = self.machines[_machine(devices)][0]
        return next((host for host in self._owners.get(address.text, ()) if host != own), None)

    def neighbours(self, address: Address) -> int:
        """Return how many other machines have an address in the subnet of this one, which must be a machine's own."""
        shift = (32 if address.version == 4 else 128) - address.prefix
        if (address.version, shift) not in self._counts:
            self._counts[address.version, shift] = Counter(
                subnet
                for machine in self.machines
                for subnet in {_number(text) >> shift for text in machine if (":" in text) == (address.version == 6)}
            )
        return self._counts[address.version, shift][_number(address.text) >> shift] - 1

    def common(self, devices: Devices) -> BoundInterface | None:
        """Return the first running interface whose subnet contains every other machine, or None."""
        for interface in (each for each in devices.interfaces if "running" in each.flags):
            for address in (each for each in interface.addresses[:1] if not is_local(each.text)):
                if not self.duplicate_owner(devices, address) and self.neighbours(address) == len(self.machines) - 1:
                    return BoundInterface(interface, address)
        return None


def describe_interface(interface: Interface) -> str:
    state = "" if "running" in interface.flags else "no link" if "up" in interface.flags else "down"
    address = str(interface.addresses[0]) if interface.addresses else "no address"
    return f"`{interface.name}` ({', '.join(filter(None, (address, state)))})"


def interface_choices(context: JobContext) -> Iterator[InterfaceChoice | Ask]:
    yield from pending_questions(context)
    yield from context.cached(_choices)


def subnets(choice: InterfaceChoice) -> Subnets:
    host = choice.rank.host
    return host.context.cached(_subnets)[host.group.launch]


def interface_fixes(choice: InterfaceChoice) -> list[Fix]:
    """Return fixes that name an interface that all hosts have in common."""
    value = _common_value(choice.rank.host, choice.variable)
    if value is None:
        return [Fix(f"set {choice.variable}, on each host if necessary, to the interface at which the others reach it")]
    return choice.rank.setting_fixes(choice.setting, f"have {choice.library} use `{value}`", {choice.variable: value})


@per_group
def _common_value(host: HostContext, variable: str) -> str | None:
    """Return a value of the variable that selects the shared interface on every host, or None."""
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
        selected = (nccl_interfaces(NEWEST, value, None, devices.interfaces) for devices in hosts)
        if variable == GLOO or all(got == [one] for got, one in zip(selected, best, strict=True)):
            return value
    return None


def _choices(context: JobContext) -> list[InterfaceChoice | Ask]:
    found: list[InterfaceChoice | Ask] = [_nccl_choice(rank) for rank in nccl_ranks(context)]
    launches = {rank.host.group.launch for rank in ranks(context) if names_interfaces(rank.env.get(GLOO))}
    for rank in (each for each in ranks(context) if each.host.group.launch in launches):
        if not rank.host.group.modelled and (pending := rank.host.pending(Interfaces())):
            found += pending
        elif names_interfaces(rank.env.get(GLOO)):
            found.append(_gloo_choice(rank))
    return found


def _why_unseen(rank: RankEnv) -> str:
    return "the ranks' hosts were not reached" if rank.host.group.modelled else "the host's interfaces were not read"


def _nccl_choice(rank: NcclRank) -> InterfaceChoice:
    value, family = rank.value(NCCL), rank.value("NCCL_SOCKET_FAMILY")
    setting = rank.settings[NCCL] if names_interfaces(value) else None
    why = rank.why_unknown(NCCL, "NCCL_SOCKET_FAMILY") if family else rank.why_unknown(NCCL)
    if rank.value("NCCL_COMM_ID"):
        why = "NCCL_COMM_ID decides it"
    if why or rank.devices is None:
        return InterfaceChoice(rank, NCCL, setting, why or _why_unseen(rank))
    selected = nccl_interfaces(rank.version, value, family, rank.devices.interfaces)
    if not selected and rank.version == NEWEST:
        # The job's NCCL was not seen, and may be a version that accepts an interface with no link.
        selected = nccl_interfaces((2,), value, family, rank.devices.interfaces)
    unmatched = (value,) if setting and value and not selected else ()
    return InterfaceChoice(
        rank, NCCL, setting, None, rank.devices, tuple(selected if uses_sockets(rank) else selected[:1]), unmatched
    )


def _gloo_choice(rank: RankEnv) -> InterfaceChoice:
    setting, devices = rank.env_setting(GLOO), rank.host.view.answer(Interfaces())
    if UNKNOWN in setting.value:
        return InterfaceChoice(rank, GLOO, setting, f"the value of {GLOO} comes from code that was not run")
    if devices is None or rank.host.group.modelled:
        return InterfaceChoice(rank, GLOO, setting, _why_unseen(rank))
    entries = gloo_interfaces(setting.value, devices.interfaces)
    unmatched = tuple(name for name, bound in entries.items() if bound is None)
    return InterfaceChoice(rank, GLOO, setting, None, devices, tuple(filter(None, entries.values())), unmatched)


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
