"""Which network a rank's NCCL comes to: it tries the plugin, then its own InfiniBand, then sockets."""

from typing import Literal, NamedTuple

from rankdoctor.analysis.nccl.plugins import Kind
from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.nccl.selection import nccl_ports
from rankdoctor.analysis.nccl.settings import integer
from rankdoctor.data.nccl import nccl
from rankdoctor.model.interfaces import RdmaDevice
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Fault
from rankdoctor.model.nccl import Opened
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import listed

IB, SOCKET = "IB", "Socket"
PROVIDERS = {"EFA": "efa", "Slingshot": "cxi"}
"""The fabrics that NCCL reaches only through aws-ofi-nccl, each with its provider in libfabric."""
UNSEEN = "the devices of the ranks' hosts were not seen"


class Obstacle(NamedTuple):
    """Why one of NCCL's fast networks does not come up."""

    cause: Literal["no-device", "disabled", "down", "closed", "verbs", "provider", "unlisted", "plugin", "setting"]
    subject: str
    because: str
    """It ends a title."""
    evidence: list[Evidence]
    fixes: list[Fix]


def demanded(rank: NcclRank) -> str | None:
    """The network that NCCL_NET insists on. An empty value is a name too, which none has."""
    value, since = rank.value("NCCL_NET"), nccl().since
    if value is None or UNKNOWN in value or rank.version < since.net_variable:
        return None
    own = {name.lower(): name for name in (IB, SOCKET)}
    return own.get(value.lower(), value) if rank.version >= since.net_any_case else value


def demands_plugin(rank: NcclRank) -> bool:
    return demanded(rank) not in (None, "", IB, SOCKET)


def lacks_plugin(rank: NcclRank) -> bool:
    """It is known that no net plugin loads."""
    return not rank.unknown("NCCL_NET_PLUGIN") and rank.plugin("net").state not in ("accepted", "unknown")


def plugin_at_fault(rank: NcclRank, kind: Kind) -> bool:
    """A plugin is asked for, or is found by the default name, and NCCL does not take it."""
    value, state = rank.value(f"NCCL_{kind.upper()}_PLUGIN"), rank.plugin(kind).state
    # Before `none` was a word to NCCL it was a file that does not exist, with the same effect.
    named = bool(value) and (value or "").lower() != "none"
    return state in ("broken", "rejected") or (named and state == "absent")


def devices_of(rank: NcclRank, *kinds: str) -> list[RdmaDevice]:
    return [each for each in (rank.devices.rdma if rank.devices else ()) if each.kind in kinds]


def fast_fabric(rank: NcclRank) -> str | None:
    """The fabric that the host is plainly meant to use. RoCE is none: most Ethernet cards offer it unasked."""
    return next((kind for kind in (*PROVIDERS, "InfiniBand") if any(d.active for d in devices_of(rank, kind))), None)


def obstacle(rank: NcclRank) -> Obstacle | None:
    """To NCCL's own InfiniBand transport, for a rank whose devices are known."""
    devices, off = devices_of(rank, "InfiniBand", "RoCE"), rank.settings.get("NCCL_IB_DISABLE")
    if off and integer(off.value)[0]:
        fixes = rank.setting_to(off, "let NCCL use it", {off.name: "0"})
        return Obstacle("disabled", off.name, f"{off.name} says so", [rank.shown(off)], fixes)
    if not nccl_ports(None, devices):
        step = "have the cable and the subnet manager checked (`ibstat`)" if devices else "load the adapter's driver"
        cause: Literal["down", "no-device"] = "down" if devices else "no-device"
        fixes = [Fix(f"{step}, or leave the host out")]
        return Obstacle(cause, "InfiniBand", "the host has no active port", [ports_seen(rank)], fixes)
    ports = nccl_ports(None if rank.unknown("NCCL_IB_HCA") else rank.value("NCCL_IB_HCA"), devices)
    if not ports:
        shown = rank.shown(rank.settings["NCCL_IB_HCA"])
        return Obstacle("unlisted", "NCCL_IB_HCA", "NCCL_IB_HCA matches no active port", [shown], adapter_fixes(rank))
    taken = [device for device, _ in ports]
    return closed(rank, taken) or _verbs(rank, [each.name for each in taken])


def adapter_fixes(rank: NcclRank) -> list[Fix]:
    """For an NCCL_IB_HCA that matches no active port."""
    active = [device for device, _ in nccl_ports(None, devices_of(rank, "InfiniBand", "RoCE"))]
    # Beside InfiniBand, a RoCE port is as a rule the storage or management network.
    names = dict.fromkeys(each.name for each in [d for d in active if d.kind == "InfiniBand"] or active)
    if not names:
        return [Fix("run on hosts with such an adapter, or remove NCCL_IB_HCA")]
    setting = rank.settings["NCCL_IB_HCA"]
    return rank.setting_to(setting, "name the active adapters", {setting.name: "=" + ",".join(names)})


def closed(rank: NcclRank, devices: list[RdmaDevice]) -> Obstacle | None:
    if any(each.opens is not False for each in devices):
        return None
    files = f"/dev/{devices[0].name}" if devices[0].kind == "Slingshot" else "/dev/infiniband"
    seen = rank.host.evidence(f"the ranks cannot open the device files of {listed(each.name for each in devices)}")
    advice = f"give them to the ranks: for Docker, `--device {files}`; on a host, check their permissions"
    return Obstacle("closed", files, "the ranks cannot open the devices", [seen], [Fix(advice)])


def _verbs(rank: NcclRank, adapters: list[str]) -> Obstacle | None:
    host, name = rank.host, "libibverbs.so.1"
    if rank.setup is None or UNKNOWN in host.view.env.get("LD_LIBRARY_PATH", ""):
        return None
    own = rank.value("NCCL_IBVERBS_LIB") if rank.version >= nccl().since.verbs_variable else None
    files = [rank.setup.opened.get(each, Opened()) for each in (own, "libibverbs.so", name) if each]
    fixes = [Fix("install rdma-core (`libibverbs1` and `ibverbs-providers`, or `libibverbs`) where the ranks run")]
    if taken := next((each for each in files if not each.fault), None):
        if taken.served is None or set(adapters) & set(taken.served):
            return None
        seen = f"`{taken.path}` does not list {listed(adapters)}, and says: no userspace device-specific driver found"
        return Obstacle("provider", name, "`libibverbs` has no provider for the adapter", [host.evidence(seen)], fixes)
    broken = (f"`{each.path}` {why_broken(each.fault)}" for each in files if each.path and each.fault)
    seen = f"{next(broken, f'`{name}` is not found')}, and NCCL needs it"
    return Obstacle("verbs", name, "`libibverbs` does not load", [host.evidence(seen)], fixes)


def uses_sockets(rank: NcclRank) -> bool:
    """It is known that data between hosts goes over TCP."""
    if demanded(rank) is not None:
        return demanded(rank) == SOCKET
    return lacks_plugin(rank) and rank.devices is not None and obstacle(rank) is not None


def ports_seen(rank: NcclRank) -> Evidence:
    devices = devices_of(rank, "InfiniBand", "RoCE")
    ports = [f"`{d.name}:{port.number}` {port.state or 'unread'}" for d in devices for port in d.ports]
    has = ", ".join(ports[:8] + [f"{len(ports) - 8} more"] * (len(ports) > 8))
    return rank.host.evidence(
        f"the host has {has}" if has else "/sys/class/infiniband has no InfiniBand or RoCE device"
    )


def why_broken(fault: Fault) -> str:
    if fault.kind == "missing":
        return f"needs `{fault.name}`, which is not found"
    if fault.kind == "unusable":
        return f"needs `{fault.path}`, but {fault.detail}" if fault.chain[1:] else f"does not load: {fault.detail}"
    if fault.kind == "isa":
        return f"does not load: `{fault.path}` needs an {fault.detail} CPU"
    lacking = f"`{fault.path}` lacks" if fault.path else "nothing defines"
    return f"needs `{fault.detail}`, which {lacking}"
