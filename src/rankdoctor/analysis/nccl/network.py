"""Which network a rank's NCCL ends up using. It tries the plugin, then its built-in InfiniBand, then sockets."""

from typing import Literal, NamedTuple

from rankdoctor.analysis.nccl.plugins import Kind
from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.nccl.selection import nccl_ports
from rankdoctor.analysis.nccl.settings import parse_integer
from rankdoctor.data.nccl import nccl
from rankdoctor.engine.findings import UnobservableFix
from rankdoctor.model.interfaces import RdmaDevice
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Fault
from rankdoctor.model.nccl import Opened
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import listed

IB, SOCKET = "IB", "Socket"
PROVIDERS = {"EFA": "efa", "Slingshot": "cxi"}
"""NCCL reaches these fabrics only through aws-ofi-nccl. Each is mapped to its libfabric provider."""
DEVICES_UNSEEN = "the devices of the ranks' hosts were not seen"


class Obstacle(NamedTuple):
    """The reason why one of NCCL's fast networks cannot start."""

    cause: Literal["no-device", "disabled", "down", "closed", "verbs", "provider", "unlisted", "plugin", "setting"]
    subject: str
    because: str
    """This is the end of a headline, after "since"."""
    evidence: list[Evidence]
    fixes: list[Fix]


def required_network(rank: NcclRank) -> str | None:
    """Return the network that NCCL_NET requires, or None.

    An empty value also counts as a name, which no network has.
    """
    value, since = rank.value("NCCL_NET"), nccl().since
    if value is None or UNKNOWN in value or rank.version < since.net_variable:
        return None
    built_in = {name.lower(): name for name in (IB, SOCKET)}
    if value.upper() in nccl().rccl.verbs_networks and rank.is_rccl:
        return IB
    return built_in.get(value.lower(), value) if rank.version >= since.net_any_case else value


def requires_plugin(rank: NcclRank) -> bool:
    return required_network(rank) not in (None, "", IB, SOCKET)


def lacks_plugin(rank: NcclRank) -> bool:
    """Return whether it is known that no net plugin loads."""
    return not rank.why_unknown("NCCL_NET_PLUGIN") and rank.plugin("net").state not in ("accepted", "unknown")


def plugin_at_fault(rank: NcclRank, kind: Kind) -> bool:
    """Return whether a plugin is requested, or is found under the default name, and NCCL does not use it."""
    value, state = rank.value(f"NCCL_{kind.upper()}_PLUGIN"), rank.plugin(kind).state
    # Older NCCL treats `none` as the name of a missing file, which has the same effect.
    named = bool(value) and (value or "").lower() != "none"
    return state in ("broken", "rejected") or (named and state == "absent")


def devices_of(rank: NcclRank, *kinds: str) -> list[RdmaDevice]:
    return [each for each in (rank.devices.rdma if rank.devices else ()) if each.kind in kinds]


def fast_fabric(rank: NcclRank) -> str | None:
    """Return the fabric that the host is clearly meant to use, or None.

    RoCE does not count, because most Ethernet cards offer it whether or not the network is set up for it.
    """
    return next((kind for kind in (*PROVIDERS, "InfiniBand") if any(d.active for d in devices_of(rank, kind))), None)


def infiniband_obstacle(rank: NcclRank) -> Obstacle | None:
    """Return what stops NCCL's built-in InfiniBand transport, or None. The rank's devices must be known."""
    devices, off = devices_of(rank, "InfiniBand", "RoCE"), rank.settings.get("NCCL_IB_DISABLE")
    if off and parse_integer(off.value)[0]:
        fixes = rank.setting_fixes(off, "let NCCL use it", {off.name: "0"})
        return Obstacle("disabled", off.name, f"{off.name} is set", [rank.setting_evidence(off)], fixes)
    if not nccl_ports(None, devices):
        step = "have the cable and the subnet manager checked (`ibstat`)" if devices else "load the adapter's driver"
        cause: Literal["down", "no-device"] = "down" if devices else "no-device"
        fixes = [Fix(f"{step}, or leave the host out")]
        return Obstacle(cause, "InfiniBand", "the host has no active port", [ports_evidence(rank)], fixes)
    ports = nccl_ports(None if rank.why_unknown("NCCL_IB_HCA") else rank.value("NCCL_IB_HCA"), devices)
    if not ports:
        shown = rank.setting_evidence(rank.settings["NCCL_IB_HCA"])
        return Obstacle("unlisted", "NCCL_IB_HCA", "NCCL_IB_HCA matches no active port", [shown], adapter_fixes(rank))
    selected = [device for device, _ in ports]
    return device_access_obstacle(rank, selected) or _verbs_obstacle(rank, [each.name for each in selected])


def adapter_fixes(rank: NcclRank) -> list[Fix]:
    """Return fixes for an NCCL_IB_HCA that matches no active port."""
    active = [device for device, _ in nccl_ports(None, devices_of(rank, "InfiniBand", "RoCE"))]
    # On a host with InfiniBand, a RoCE port is usually the storage or management network.
    names = dict.fromkeys(each.name for each in [d for d in active if d.kind == "InfiniBand"] or active)
    if not names:
        return [Fix("run on hosts with such an adapter, or remove NCCL_IB_HCA")]
    setting = rank.settings["NCCL_IB_HCA"]
    fixes = rank.setting_fixes(setting, "name the active adapters", {setting.name: "=" + ",".join(names)})
    # An active port need not lead to the other hosts.
    return [UnobservableFix(fix.title, edits=fix.edits, command=fix.command) for fix in fixes]


def device_access_obstacle(rank: NcclRank, devices: list[RdmaDevice]) -> Obstacle | None:
    """Return an obstacle if the ranks can open none of these devices."""
    if any(each.opens is not False for each in devices):
        return None
    files = f"/dev/{devices[0].name}" if devices[0].kind == "Slingshot" else "/dev/infiniband"
    seen = rank.host.evidence(f"the ranks cannot open the device files of {listed(each.name for each in devices)}")
    advice = f"give them to the ranks: for Docker, `--device {files}`; on a host, check their permissions"
    return Obstacle("closed", files, "the ranks cannot open the devices", [seen], [Fix(advice)])


def _verbs_obstacle(rank: NcclRank, adapters: list[str]) -> Obstacle | None:
    """Return an obstacle if `libibverbs` does not load, or has no provider for these adapters."""
    host, name = rank.host, "libibverbs.so.1"
    if rank.setup is None or UNKNOWN in host.view.env.get("LD_LIBRARY_PATH", ""):
        return None
    own = rank.value("NCCL_IBVERBS_LIB") if rank.version >= nccl().since.verbs_variable else None
    files = [rank.setup.opened.get(each, Opened()) for each in (own, "libibverbs.so", name) if each]
    fixes = [Fix("install rdma-core (`libibverbs1` and `ibverbs-providers`, or `libibverbs`) where the ranks run")]
    if selected := next((each for each in files if not each.fault), None):
        if selected.served is None or set(adapters) & set(selected.served):
            return None
        seen = (
            f"`{selected.path}` does not list {listed(adapters)}, and says: no userspace device-specific driver found"
        )
        return Obstacle("provider", name, "`libibverbs` has no provider for the adapter", [host.evidence(seen)], fixes)
    broken = (f"`{each.path}` {why_broken(each.fault)}" for each in files if each.path and each.fault)
    seen = f"{next(broken, f'`{name}` is not found')}, and NCCL needs it"
    return Obstacle("verbs", name, "`libibverbs` does not load", [host.evidence(seen)], fixes)


def uses_sockets(rank: NcclRank) -> bool:
    """Return whether it is known that data between hosts goes over TCP."""
    if required_network(rank) is not None:
        return required_network(rank) == SOCKET
    return lacks_plugin(rank) and rank.devices is not None and infiniband_obstacle(rank) is not None


def ports_evidence(rank: NcclRank) -> Evidence:
    devices = devices_of(rank, "InfiniBand", "RoCE")
    ports = [f"`{d.name}:{port.number}` {port.state or 'unread'}" for d in devices for port in d.ports]
    if len(ports) > 8:
        ports[8:] = [f"{len(ports) - 8} more"]
    if bridges := [each.name for each in devices_of(rank, "NVLink management")]:
        ports.append(f"{listed(bridges)}, which only manage its NVLink switches")
    has = ", ".join(ports)
    return rank.host.evidence(
        f"the host has {has}" if has else "/sys/class/infiniband has no InfiniBand or RoCE device"
    )


def why_broken(fault: Fault) -> str:
    """Return why a library does not load, as a phrase that follows its path."""
    if fault.kind == "missing":
        return f"needs `{fault.name}`, which is not found"
    if fault.kind == "unusable":
        return f"needs `{fault.path}`, but {fault.detail}" if fault.chain[1:] else f"does not load: {fault.detail}"
    if fault.kind == "isa":
        return f"does not load: `{fault.path}` needs an {fault.detail} CPU"
    lacking = f"`{fault.path}` lacks" if fault.path else "nothing defines"
    return f"needs `{fault.detail}`, which {lacking}"
