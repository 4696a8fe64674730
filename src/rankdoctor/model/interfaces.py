"""A host's network interfaces and RDMA devices, as a rank sees them."""

from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import Question

_LOOPBACK = ("127.", "::1")


def is_local(address: str) -> bool:
    """Return whether the address is loopback or link-local, and so cannot name another host."""
    return address.startswith((*_LOOPBACK, "169.254.", "fe80:"))


class Address(Struct, frozen=True):
    text: str
    prefix: int

    @property
    def version(self) -> int:
        return 6 if ":" in self.text else 4

    @property
    def is_loopback(self) -> bool:
        return self.text.startswith(_LOOPBACK)

    @property
    def parsed(self) -> IPv4Interface | IPv6Interface:
        return ip_interface(str(self))

    def __str__(self) -> str:
        return f"{self.text}/{self.prefix}"


class Interface(Struct, frozen=True):
    name: str
    flags: tuple[Literal["up", "loopback", "pointopoint", "running"], ...] = ()
    """`up` means that the interface is enabled, and `running` that it also has a link."""
    addresses: tuple[Address, ...] = ()
    """IPv4 addresses come before IPv6, each in the kernel's order."""
    routed: bool = False
    """An IPv4 route through a gateway uses this interface."""


class Port(Struct, frozen=True):
    number: int
    state: str
    """The state is `ACTIVE`, `DOWN`, `INIT` and so on, or empty if it cannot be read."""


class RdmaDevice(Struct, frozen=True):
    name: str
    kind: Literal["InfiniBand", "RoCE", "EFA", "Slingshot", "NVLink management", "other"]
    """The management bridges of an HGX B200 look like InfiniBand, but carry nothing between hosts."""
    ports: tuple[Port, ...] = ()
    opens: bool | None = None
    """The rank may open the device's file in /dev, which a container often lacks. None means unknown."""

    @property
    def active(self) -> bool:
        """Return whether a port is active. A Slingshot card has no port to read, and is assumed to work."""
        return self.kind == "Slingshot" or any(port.state == "ACTIVE" for port in self.ports)


class Devices(Struct, frozen=True):
    interfaces: tuple[Interface, ...] = ()
    """They are in the kernel's order, and include those that are down or have no address."""
    rdma: tuple[RdmaDevice, ...] = ()


class Interfaces(Question[Devices], frozen=True):
    by = "host.interfaces:devices"
    answer = Devices
    about = "the network interfaces and RDMA devices"
