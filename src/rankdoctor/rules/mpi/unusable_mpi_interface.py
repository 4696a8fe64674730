"""Open MPI's ranks try to reach each other over an interface that does not connect their hosts.

You will have seen a hang at the first message between hosts, or one of:

    Open MPI accepted a TCP connection from what appears to be a another Open MPI process
    At least one pair of MPI processes are unable to reach each other for MPI communications.

Over TCP, Open MPI uses every interface except the loopback. Docker and libvirt give each host a bridge with the same
address, so a rank that connects to its peer's bridge reaches its own host. Another cause is a `btl_tcp_if_include`
that names an interface from a different cluster.

    mpirun -H a,b ./train                                  # before
    mpirun --mca btl_tcp_if_include eth0 -H a,b ./train    # after

The job may not use TCP at all, so nothing is reported unless a trial barrier fails. The trial runs none of the job's
code. A failure is an error for a compiled program that imports MPI's communication functions, and a warning otherwise.
Hosts with an active RDMA port are tried only with `--deep`.
"""

from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Network, ip_network

from rankdoctor.analysis.mpi.compatibility import can_try_mpi_init
from rankdoctor.analysis.mpi.mca import fix_mca_parameter, mca_parameter, open_mpi_hosts
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import Address, Devices, Interface, Interfaces
from rankdoctor.model.mpi_builds import BarrierResult, TryBarrier
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.CONNECT
EXPLAINS = ("failed-all-reduce",)

_INCLUDE, _EXCLUDE = "btl_tcp_if_include", "btl_tcp_if_exclude"

_HostDevices = list[tuple[HostContext, Devices]]


def judge(context: JobContext) -> Iterator[Outcome]:
    launches: dict[int, list[HostContext]] = {}
    for host in filter(can_try_mpi_init, open_mpi_hosts(context)):
        launches.setdefault(host.group.launch, []).append(host)
    for hosts in launches.values():
        if len({host.name for host in hosts}) < 2:
            continue
        yield from (ask for host in hosts for ask in host.pending(Interfaces()))
        host_devices = [(host, devices) for host in hosts if (devices := host.view.answer(Interfaces()))]
        if len(host_devices) == len(hosts) and not any(
            each.active for _, devices in host_devices for each in devices.rdma
        ):
            yield from _judge(host_devices)


def _judge(host_devices: _HostDevices) -> Iterator[Outcome]:
    suspicions = list(_find_suspicious_interfaces(host_devices))
    if suspicions and (asks := [ask for host, _ in host_devices for ask in host.pending(TryBarrier())]):
        yield from asks
        return
    # If nothing looks suspicious any more, a failed trial means that a fix has not helped.
    trials = (host.view.answer(TryBarrier()) for host, _ in host_devices)
    if failure := next((each for each in trials if each and each.failed == "MPI_Barrier"), None):
        fixes = _fixes(host_devices)
        for host, why in suspicions or [(host_devices[0][0], "the interfaces' addresses do not show why")]:
            yield host.report(_finding(host.evidence(why), failure, fixes))


def _find_suspicious_interfaces(host_devices: _HostDevices) -> Iterator[tuple[HostContext, str]]:
    """Yield each host whose interfaces could explain a failure, with the reason."""
    host_counts = _hosts_per_address(host_devices)
    for host, devices in host_devices:
        selected = [
            (interface, address) for interface, address in _addresses(devices) if _is_selected(host, interface, address)
        ]
        if not selected and (wanted := mca_parameter(host, _INCLUDE)):
            has = listed(interface.name for interface, _ in _addresses(devices))
            yield host, f"{_INCLUDE} is `{wanted}`, but apart from the loopback the host has {has or 'nothing'}"
        for interface, address in selected:
            if host_counts[address.text] > 1:
                yield host, f"`{interface.name}` has the address {address.text}, which another host has too"
                break


def _hosts_per_address(host_devices: _HostDevices) -> Counter[str]:
    """Count the hosts that have each address."""
    held = {(host.name, address.text) for host, devices in host_devices for _, address in _addresses(devices)}
    return Counter(text for _, text in held)


def _addresses(devices: Devices) -> list[tuple[Interface, Address]]:
    """Return the IPv4 addresses of the interfaces that are up, except the loopback."""
    usable = (each for each in devices.interfaces if "up" in each.flags and "loopback" not in each.flags)
    return [(each, address) for each in usable for address in each.addresses if address.version == 4]


def _is_selected(host: HostContext, interface: Interface, address: Address) -> bool:
    """Return whether Open MPI's include and exclude lists let it use this address."""
    included = mca_parameter(host, _INCLUDE)
    entries = (included or mca_parameter(host, _EXCLUDE)).split(",")
    return bool(included) == any(each == interface.name or _is_in_subnet(each, address) for each in entries)


def _is_in_subnet(subnet: str, address: Address) -> bool:
    try:
        return address.parsed.ip in ip_network(subnet, strict=False)
    except ValueError:
        return False


def _fixes(host_devices: _HostDevices) -> list[Fix]:
    """Return fixes that select the interface by subnet, since its name may differ from host to host."""
    host_counts, first = _hosts_per_address(host_devices), host_devices[0][0]
    names = sorted(
        {each.name for _, own in host_devices for each, address in _addresses(own) if host_counts[address.text] > 1}
    )
    # Open MPI rejects an include list together with an exclude list, so extend the one that is set.
    if names and (excluded := mca_parameter(first, _EXCLUDE)):
        return fix_mca_parameter(
            first, f"stop Open MPI from using {listed(names)}", _EXCLUDE, ",".join([excluded, *names])
        )
    subnets = [
        {
            IPv4Network(str(address), strict=False)
            for _, address in _addresses(devices)
            if host_counts[address.text] == 1
        }
        for _, devices in host_devices
    ]
    fixes = []
    for subnet in sorted(set.intersection(*subnets))[:2]:
        title = f"restrict Open MPI to {subnet}, which every host is in"
        fixes += fix_mca_parameter(first, title, _INCLUDE, str(subnet))
    return fixes or [Fix(f"name the interface that connects the hosts in {_INCLUDE}")]


def _finding(why: Evidence, failure: BarrierResult, fixes: list[Fix]) -> Finding:
    evidence = [why, Evidence("in a trial of the job's library, MPI_Barrier failed or did not finish")]
    if failure.calls:
        evidence.append(Evidence(f"the program calls {listed(failure.calls, 3)}"))
    return build_finding(
        "network",
        "error" if failure.calls else "warning",
        "Open MPI's ranks cannot reach each other over the interfaces that it selects",
        evidence,
        fixes,
        confidence="likely",
        subject=_INCLUDE,
    )
