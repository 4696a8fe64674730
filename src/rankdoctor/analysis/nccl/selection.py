"""The interfaces and adapters that NCCL and gloo select, as pure functions of a version, settings and devices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rankdoctor.data.nccl import nccl
from rankdoctor.model.interfaces import Address, Interface, Port, RdmaDevice
from rankdoctor.model.nccl import Version

_MAX_INTERFACES, _MAX_HCAS = 16, 32
_FAMILIES = {"AF_INET": 4, "AF_INET6": 6}


class NameList(NamedTuple):
    """The value of NCCL_SOCKET_IFNAME or NCCL_IB_HCA."""

    excludes: bool
    exact: bool
    entries: tuple[tuple[str, int], ...]
    """Each entry is a name or a prefix, with its port number or -1."""

    def matches(self, name: str, port: int = -1) -> bool:
        listed = not self.entries or any(
            (name == entry if self.exact else name.startswith(entry)) and (wanted == port or -1 in (wanted, port))
            for entry, wanted in self.entries
        )
        return listed != self.excludes


def name_list(value: str, limit: int = _MAX_HCAS) -> NameList:
    """Parse a value such as `^=mlx5_0:1,mlx5_1`, keeping at most `limit` entries."""
    rest = value.removeprefix("^")
    parts = [entry.split(":") for entry in rest.removeprefix("=").split(",")]
    entries = [(name, _port(more[0]) if more and more[0] else -1) for name, *more in parts if name]
    return NameList(value.startswith("^"), rest.startswith("="), tuple(entries[:limit]))


def _port(text: str) -> int:
    digits = re.match(r"\s*[-+]?[0-9]{1,9}", text)
    return int(digits[0]) if digits else 0


class BoundInterface(NamedTuple):
    """An interface, with the one address on it that a library uses."""

    interface: Interface
    address: Address


def names_interfaces(value: str | None) -> bool:
    """Return whether the value names any interface. NCCL and torch both ignore a one-character value."""
    return len(value or "") > 1


def nccl_interfaces(
    version: Version, value: str | None, family: str | None, interfaces: Sequence[Interface]
) -> list[BoundInterface]:
    """Return the interfaces that NCCL selects.

    It finds its peers through the first, and sends socket data over all of them. `value` is NCCL_SOCKET_IFNAME and
    `family` is NCCL_SOCKET_FAMILY. NCCL_COMM_ID is assumed to be unset.
    """
    recent = version >= nccl().since.running_only
    usable = [
        BoundInterface(interface, address)
        for number in ([_FAMILIES[family]] if family in _FAMILIES else (4, 6))
        for interface in interfaces
        if "running" in interface.flags or not recent
        for address in interface.addresses
        if address.version == number and address.text != "::1"
    ]
    defaults = ["ib", "^docker,lo,virbr" if recent else "^docker,lo", "docker", "lo", "virbr"]
    for wanted in (name_list(each, _MAX_INTERFACES) for each in ([value] if value and value[1:] else defaults)):
        selected: dict[str, BoundInterface] = {}
        for each in usable:
            if wanted.matches(each.interface.name):
                selected.setdefault(each.interface.name, each)
        if selected:
            return list(selected.values())[:_MAX_INTERFACES]
    return []


def gloo_interfaces(value: str, interfaces: Sequence[Interface]) -> dict[str, BoundInterface | None]:
    """Map each entry of GLOO_SOCKET_IFNAME to its interface. Names are exact, and each needs an address."""
    usable = {each.name: BoundInterface(each, each.addresses[0]) for each in interfaces if each.addresses}
    return {name: usable.get(name) for name in value.split(",") if name}


def nccl_ports(value: str | None, devices: Sequence[RdmaDevice]) -> list[tuple[RdmaDevice, Port]]:
    """Return the ports that NCCL's built-in InfiniBand transport uses with this NCCL_IB_HCA."""
    wanted = name_list(value or "")
    return [
        (device, port)
        for device in devices
        if device.kind in ("InfiniBand", "RoCE")
        for port in device.ports
        if port.state in ("ACTIVE", "") and wanted.matches(device.name, port.number)
    ]
