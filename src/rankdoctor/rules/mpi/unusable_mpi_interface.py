"""Open MPI's ranks try to reach each other over an interface that does not join their hosts.

You will have seen a hang at the first message between hosts, or one of:

    Open MPI accepted a TCP connection from what appears to be a another Open MPI process
    At least one pair of MPI processes are unable to reach each other for MPI communications.

Over TCP, Open MPI uses every interface but the loopback. Docker and libvirt give each host a bridge with the same
address, so a rank that connects to its peer's bridge reaches its own host. Or `btl_tcp_if_include` names an
interface of another cluster.

    mpirun -H a,b ./train                                  # before
    mpirun --mca btl_tcp_if_include eth0 -H a,b ./train    # after

The job may not use TCP at all, so nothing is reported unless a trial barrier fails, with none of the job's code.
That is an error for a compiled program that imports MPI's communication functions, and otherwise a warning.
Hosts with an active RDMA port are left to `--deep`.
"""

from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Network, ip_network

from rankdoctor.analysis.mpi.compatibility import triable
from rankdoctor.analysis.mpi.mca import parameter, users, with_parameter
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import Address, Devices, Interface, Interfaces
from rankdoctor.model.mpi_builds import BarrierResult, TryBarrier
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.CONNECT
EXPLAINS = ("failed-all-reduce",)

_INCLUDE, _EXCLUDE = "btl_tcp_if_include", "btl_tcp_if_exclude"

StoredGroup = list[tuple[HostContext, Devices]]


def judge(context: JobContext) -> Iterator[Outcome]:
    launches: dict[int, list[HostContext]] = {}
    for host in filter(triable, users(context)):
        launches.setdefault(host.group.launch, []).append(host)
    for hosts in launches.values():
        if len({host.name for host in hosts}) < 2:
            continue
        yield from (ask for host in hosts for ask in host.pending(Interfaces()))
        seen = [(host, devices) for host in hosts if (devices := host.view.answer(Interfaces()))]
        if len(seen) == len(hosts) and not any(each.active for _, devices in seen for each in devices.rdma):
            yield from _judge(seen)


def _judge(seen: StoredGroup) -> Iterator[Outcome]:
    doubts = list(_doubts(seen))
    if doubts and (asks := [ask for host, _ in seen for ask in host.pending(TryBarrier())]):
        yield from asks
        return
    # With no doubt left, a failed trial is that of a fix which has not helped.
    trials = (host.view.answer(TryBarrier()) for host, _ in seen)
    if failure := next((each for each in trials if each and each.failed == "MPI_Barrier"), None):
        fixes = _fixes(seen)
        for host, why in doubts or [(seen[0][0], "the interfaces' addresses do not show why")]:
            yield host.report(_finding(host.evidence(why), failure, fixes))


def _doubts(seen: StoredGroup) -> Iterator[tuple[HostContext, str]]:
    owners = _owners(seen)
    for host, devices in seen:
        taken = [(interface, address) for interface, address in _addresses(devices) if _takes(host, interface, address)]
        if not taken and (wanted := parameter(host, _INCLUDE)):
            has = listed(interface.name for interface, _ in _addresses(devices))
            yield host, f"{_INCLUDE} is `{wanted}`, and beside the loopback the host has {has or 'nothing'}"
        for interface, address in taken:
            if owners[address.text] > 1:
                yield host, f"`{interface.name}` has the address {address.text}, which another of the hosts has too"
                break


def _owners(seen: StoredGroup) -> Counter[str]:
    """How many hosts have each address."""
    held = {(host.name, address.text) for host, devices in seen for _, address in _addresses(devices)}
    return Counter(text for _, text in held)


def _addresses(devices: Devices) -> list[tuple[Interface, Address]]:
    usable = (each for each in devices.interfaces if "up" in each.flags and "loopback" not in each.flags)
    return [(each, address) for each in usable for address in each.addresses if address.version == 4]


def _takes(host: HostContext, interface: Interface, address: Address) -> bool:
    included = parameter(host, _INCLUDE)
    entries = (included or parameter(host, _EXCLUDE)).split(",")
    return bool(included) == any(each == interface.name or _holds(each, address) for each in entries)


def _holds(subnet: str, address: Address) -> bool:
    try:
        return address.parsed.ip in ip_network(subnet, strict=False)
    except ValueError:
        return False


def _fixes(seen: StoredGroup) -> list[Fix]:
    """By subnet, since the interfaces' names may differ from host to host."""
    owners, first = _owners(seen), seen[0][0]
    names = sorted({each.name for _, own in seen for each, address in _addresses(own) if owners[address.text] > 1})
    # Open MPI refuses to have both lists.
    if names and (excluded := parameter(first, _EXCLUDE)):
        return with_parameter(first, f"keep Open MPI off {listed(names)}", _EXCLUDE, ",".join([excluded, *names]))
    subnets = [
        {IPv4Network(str(address), strict=False) for _, address in _addresses(devices) if owners[address.text] == 1}
        for _, devices in seen
    ]
    fixes = []
    for subnet in sorted(set.intersection(*subnets))[:2]:
        title = f"keep Open MPI to {subnet}, which every host is in"
        fixes += with_parameter(first, title, _INCLUDE, str(subnet))
    return fixes or [Fix(f"name the interface that joins the hosts in {_INCLUDE}")]


def _finding(why: Evidence, failure: BarrierResult, fixes: list[Fix]) -> Finding:
    evidence = [why, Evidence("in a trial of the job's library, MPI_Barrier failed or did not end")]
    evidence += [Evidence(f"the program calls {listed(failure.calls, 3)}")] * bool(failure.calls)
    return build_finding(
        "network",
        "error" if failure.calls else "warning",
        "Open MPI's ranks cannot reach each other over the interfaces that it takes",
        evidence,
        fixes,
        confidence="likely",
        subject=_INCLUDE,
    )
