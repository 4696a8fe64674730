"""Reads a host's network interfaces with `getifaddrs`, as NCCL and Gloo do, and its RDMA devices."""

import ctypes
import glob
import os
import re
import socket
from typing import Dict, List

from .. import Json
from ..context import Context

_FLAGS = {"up": 0x1, "loopback": 0x8, "pointopoint": 0x10, "running": 0x40}
# For each address family: the offset of the address in a sockaddr, and its length.
_FAMILIES = {2: (4, 4), 10: (8, 16)}


class _Entry(ctypes.Structure):
    _fields_ = [
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("mask", ctypes.c_void_p),
    ]


def devices(context: Context) -> Json:
    """Return the host's `Devices`."""
    rdma = [_rdma(each) for each in sorted(glob.glob("/sys/class/infiniband/*"))]
    # Slingshot cards are not verbs devices. libfabric reaches them through /dev/cxiN.
    for name in sorted(map(os.path.basename, glob.glob("/sys/class/cxi/cxi*"))):
        rdma.append({"name": name, "kind": "Slingshot", "opens": os.access("/dev/" + name, os.R_OK | os.W_OK)})
    return {"interfaces": _interfaces(), "rdma": rdma}


def _interfaces() -> List[Json]:
    libc, head = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(head)):
        raise OSError(ctypes.get_errno(), "getifaddrs failed")
    found: Dict[bytes, Json] = {}
    # Flag 2 marks a route through a gateway.
    routes = (line.split() for line in _text("/proc/net/route").splitlines()[1:])
    routed = {os.fsencode(fields[0]) for fields in routes if int(fields[3], 16) & 2}
    at = head.value
    while at:
        entry = _Entry.from_address(at)
        at, name = entry.next, entry.name
        if name not in found:
            flags = [flag for flag, bit in _FLAGS.items() if entry.flags & bit]
            found[name] = {"name": os.fsdecode(name), "flags": flags, "addresses": [], "routed": name in routed}
        family = ctypes.c_ushort.from_address(entry.address).value if entry.address else 0
        if family in _FAMILIES and entry.mask:
            start, size = _FAMILIES[family]
            address = socket.inet_ntop(family, ctypes.string_at(entry.address + start, size))
            prefix = bin(int.from_bytes(ctypes.string_at(entry.mask + start, size), "big")).count("1")
            found[name]["addresses"].append({"text": address, "prefix": prefix})
    libc.freeifaddrs(head)
    return list(found.values())


def _rdma(directory: str) -> Json:
    name, places = os.path.basename(directory), sorted(glob.glob(directory + "/ports/[0-9]*"))
    ports = [{"number": int(os.path.basename(at)), "state": _text(at + "/state").rpartition(" ")[2]} for at in places]
    links = [_text(at + "/link_layer") for at in places]
    kind = "InfiniBand" if "InfiniBand" in links else "RoCE" if "Ethernet" in links else "other"
    if name.startswith("efa") or os.path.basename(os.path.realpath(directory + "/device/driver")) == "efa":
        kind = "EFA"
    if kind == "InfiniBand" and _manages_nvlink(os.path.realpath(directory + "/device")):
        kind = "NVLink management"
    nodes = [os.path.basename(each) for each in glob.glob(directory + "/device/infiniband_verbs/uverbs*")]
    opens = any(os.access("/dev/infiniband/" + node, os.R_OK | os.W_OK) for node in nodes) if nodes else None
    return {"name": name, "kind": kind, "ports": ports, "opens": opens}


def _manages_nvlink(device: str) -> bool:
    """Tell whether a PCI function belongs to the bridge through which NVLink switches are managed.

    Its vital product data says so, but only root may read that. No InfiniBand adapter has its four physical functions.
    """
    functions = glob.glob(device[:-1] + "[0-7]") if re.search(r":\w\w\.[0-7]$", device) else [device]
    physical = [each for each in functions if not os.path.exists(each + "/physfn")]
    try:
        for each in physical:
            with open(each + "/vpd", "rb") as file:
                if b"SMDL=SW_MNG" in file.read(4096):
                    return True
    except PermissionError:
        links = [_text(link) for each in physical for link in glob.glob(each + "/infiniband/*/ports/1/link_layer")]
        return links == ["InfiniBand"] * 4
    except OSError:
        pass
    return False


def _text(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""
