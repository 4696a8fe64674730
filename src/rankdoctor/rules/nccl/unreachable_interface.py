"""NCCL or gloo takes an interface that the job's other hosts seem unable to reach.

You will have seen a hang at the first collective, and then one of:

    NCCL WARN socketStartConnect: Connect to 192.168.122.1<43051> failed : Connection refused
    Gloo connectFullMesh failed with Connection refused, remote=[127.0.0.1]:40211

Left to itself, NCCL takes any `ib*` interface, or else all but `docker*` and `lo`. It finds its peers by the first,
and over sockets may send data by any: a bridge, a management port or a VPN as well.

    mpirun -H a,b python train.py                                # before
    mpirun -x NCCL_SOCKET_IFNAME=eth0 -H a,b python train.py     # after

This is an inference from the hosts' addresses, and no connection is made. An interface is reported when it

- is the loopback, which is an error if the job certainly starts that library with ranks on other hosts;
- has no link, or has an address that another of the hosts has too;
- or has no other host in its subnet, while another interface has all of them in its own. Routed networks can look
  like that and work, so one with a gateway or a subnet of up to four addresses is passed over, and
  one that you have named gives a note.

NCCL's own choice gives only a note when the job was not seen to load an NCCL.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.nccl.selection import Bound
from rankdoctor.analysis.nccl.settings import integer
from rankdoctor.analysis.nccl.sockets import Choice, choices, described, fixes, subnets
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import is_local
from rankdoctor.model.report import Confidence, Finding, Severity

STAGE = Stage.CONNECT

_LINK_BITS = 2


class Doubt(NamedTuple):
    bound: Bound
    why: str
    confidence: Confidence


def judge(context: JobContext) -> Iterator[Outcome]:
    spanning = []
    for choice in choices(context):
        if isinstance(choice, Ask):
            yield choice
        elif choice.rank.spans_hosts and not choice.unmatched:
            spanning.append(choice)
    on_ipv4 = {_key(each) for each in spanning if each.taken and each.taken[0].address.version == 4}
    for choice in spanning:
        host, what = choice.rank.host, f"the other hosts' way to {choice.library}'s interface"
        if choice.unknown:
            yield host.unchecked(what, choice.unknown, required=False)
        elif doubt := next(_doubts(choice, _key(choice) in on_ipv4), None):
            yield _finding(choice, doubt)
        elif choice.taken and subnets(choice).neighbours(choice.taken[0].address) > 0:
            yield host.passed(f"that {choice.library}'s interface shares its subnet with other hosts of the job")
        else:
            yield host.unchecked(
                what, "no other host was seen in its subnet, so it depends on the routers", required=False
            )


def _key(choice: Choice) -> tuple[int, str]:
    return choice.rank.host.group.launch, choice.variable


def _doubts(choice: Choice, peers_on_ipv4: bool) -> Iterator[Doubt]:
    net = subnets(choice)
    for bound in choice.taken:
        (interface, address), first = bound, bound is choice.taken[0]
        if address.is_loopback:
            if first and (len(net.machines) > 1 or _has_unseen_ranks(choice)):
                yield Doubt(bound, "a loopback address leads each host to itself", "confirmed")
        elif len(net.machines) == 1:
            continue
        elif is_local(address.text) and address.version == 6:
            # Every idle card and every container's veth has such an address, and most jobs beside them work.
            if first and peers_on_ipv4:
                yield Doubt(bound, "it has only a link-local IPv6 address, and other hosts take IPv4", "likely")
        elif "running" not in interface.flags:
            yield Doubt(bound, "it has no link", "likely")
        elif twin := net.twin(choice.devices, address):
            yield Doubt(bound, f"{twin} has the address {address.text} too, and would connect to itself", "likely")
        elif (32 if address.version == 4 else 128) - address.prefix <= _LINK_BITS or net.neighbours(address):
            continue
        elif not interface.routed and (common := net.common(choice.devices)):
            why = f"no other host of the job is in its subnet, while all are in that of {described(common.interface)}"
            yield Doubt(bound, why, "possible")


def _has_unseen_ranks(choice: Choice) -> bool:
    """torchrun, or a launcher like it, is told of other nodes. A test on one machine names loopback as the master."""
    env = choice.rank.env
    local = integer(env.get("LOCAL_WORLD_SIZE", ""))[0]
    master = env.get("MASTER_ADDR", "")
    own = {
        "",
        "localhost",
        choice.rank.host.name,
        *(a.text for i in choice.devices.interfaces for a in i.addresses),
    }
    return 0 < local < choice.rank.world and master not in own and not master.startswith("127.")


def _finding(choice: Choice, doubt: Doubt) -> Finding:
    rank, host, name = choice.rank, choice.rank.host, doubt.bound.interface.name
    first, certain = doubt.bound is choice.taken[0], doubt.confidence == "confirmed"
    severity: Severity = "note" if choice.setting and doubt.confidence == "possible" else "warning"
    if isinstance(rank, NcclRank) and not (choice.setting or rank.seen):
        severity = "note"
    one_world = integer(rank.env.get("WORLD_SIZE", ""))[0] > len(host.view.ranks)
    if certain and one_world and len(subnets(choice).machines) > 1:
        severity = choice.fatal
    if choice.setting:
        how = rank.shown(choice.setting)
    else:
        order = "prefers any `ib*` interface" if name.startswith("ib") else "takes all but `docker*` and `lo`"
        how = host.evidence(f"{choice.variable} is not set, so NCCL {order}")
    role = "is where the other ranks connect" if first or choice.library == "gloo" else "may carry data over sockets"
    reach = "cannot" if certain else "probably cannot" if doubt.confidence == "likely" else "may be unable to"
    finding = build_finding(
        "network",
        severity,
        f"{choice.library} {'takes' if first else 'may take'} an interface that the other hosts {reach} reach",
        [
            how,
            host.evidence(f"{described(doubt.bound.interface)} {role}"),
            host.evidence(doubt.why),
            *(
                choice.why_used()
                if certain
                else [host.evidence("this is inferred from addresses: no connection was tried")]
            ),
        ],
        fixes(choice),
        confidence=doubt.confidence if first else "possible",
        subject=choice.variable,
    )
    return host.report(finding)
