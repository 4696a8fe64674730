"""The interfaces and adapters that NCCL and gloo take: pure functions of a version, values and devices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rankdoctor.data.nccl import nccl
from rankdoctor.model.interfaces import Address, Interface, Port, RdmaDevice
from rankdoctor.model.nccl import Version

_MOST_INTERFACES, _MOST_HCAS = 16, 32
_FAMILIES = {"AF_INET": 4, "AF_INET6": 6}


class NameList(NamedTuple):
    """The value of NCCL_SOCKET_IFNAME or NCCL_IB_HCA."""

    excludes: bool
    exact: bool
    entries: tuple[tuple[str, int], ...]
    """Each name or prefix, with its port or -1."""

    def takes(self, name: str, port: int = -1) -> bool:
        listed = not self.entries or any(
            (name == entry if self.exact else name.startswith(entry)) and (wanted == port or -1 in (wanted, port))
            for entry, wanted in self.entries
        )
        return listed != self.excludes


def name_list(value: str, most: int = _MOST_HCAS) -> NameList:
    rest = value.removeprefix("^")
    parts = [entry.split(":") for entry in rest.removeprefix("=").split(",")]
    entries = [(name, _port(more[0]) if more and more[0] else -1) for name, *more in parts if name]
    return NameList(value.startswith("^"), rest.startswith("="), tuple(entries[:most]))


def _port(text: str) -> int:
    digits = re.match(r"\s*[-+]?[0-9]{1,9}", text)
    return int(digits[0]) if digits else 0


class Bound(NamedTuple):
    """An interface, with the one address of it that a library uses."""

    interface: Interface
    address: Address


def names_interfaces(value: str | None) -> bool:
    """NCCL and torch both take a value of one character as none."""
    return len(value or "") > 1


def nccl_interfaces(
    version: Version, value: str | None, family: str | None, interfaces: Sequence[Interface]
) -> list[Bound]:
    """The interfaces that NCCL takes: the first to find its peers, and all to carry data over sockets.

    `value` is NCCL_SOCKET_IFNAME and `family` NCCL_SOCKET_FAMILY. NCCL_COMM_ID is taken to be unset.
    """
    recent = version >= nccl().since.running_only
    usable = [
        Bound(interface, address)
        for number in ([_FAMILIES[family]] if family in _FAMILIES else (4, 6))
        for interface in interfaces
        if "running" in interface.flags or not recent
        for address in interface.addresses
        if address.version == number and address.text != "::1"
    ]
    defaults = ["ib", "^docker,lo,virbr" if recent else "^docker,lo", "docker", "lo", "virbr"]
    for wanted in (name_list(each, _MOST_INTERFACES) for each in ([value] if value and value[1:] else defaults)):
        taken: dict[str, Bound] = {}
        for each in usable:
            if wanted.takes(each.interface.name):
                taken.setdefault(each.interface.name, each)
        if taken:
            return list(taken.values())[:_MOST_INTERFACES]
    return []


def gloo_interfaces(value: str, interfaces: Sequence[Interface]) -> dict[str, Bound | None]:
    """What each entry of GLOO_SOCKET_IFNAME leads to. Names are exact, and every one must have an address."""
    usable = {each.name: Bound(each, each.addresses[0]) for each in interfaces if each.addresses}
    return {name: usable.get(name) for name in value.split(",") if name}


def nccl_ports(value: str | None, devices: Sequence[RdmaDevice]) -> list[tuple[RdmaDevice, Port]]:
    """The ports that NCCL's own InfiniBand transport takes under this NCCL_IB_HCA."""
    wanted = name_list(value or "")
    return [
        (device, port)
        for device in devices
        if device.kind in ("InfiniBand", "RoCE")
        for port in device.ports
        if port.state in ("ACTIVE", "") and wanted.takes(device.name, port.number)
    ]
