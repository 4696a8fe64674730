"""NCCL or gloo selects an interface that the job's other hosts seem unable to reach.

You will have seen a hang at the first collective, and then one of:

    NCCL WARN socketStartConnect: Connect to 192.168.122.1<43051> failed : Connection refused
    Gloo connectFullMesh failed with Connection refused, remote=[127.0.0.1]:40211

By default, NCCL selects any `ib*` interface, or else every interface except `docker*` and `lo`. It finds its peers
through the first. Over sockets it may send data through any of them, including a bridge, a management port or a VPN.

    mpirun -H a,b python train.py                                # before
    mpirun -x NCCL_SOCKET_IFNAME=eth0 -H a,b python train.py     # after

The finding is inferred from the hosts' addresses, and no connection is made. An interface is reported in these cases:

- It is the loopback interface. This is an error if the job certainly starts that library with ranks on other hosts.
- It has no link, or another of the hosts has the same address.
- Its subnet contains no other host, while another interface's subnet contains all of them. A routed network can look
  like this and still work. So an interface with a gateway, or with a subnet of up to four addresses, is not reported,
  and one that you have named gives only a note.

NCCL's default choice gives only a note if the job was not seen to load NCCL.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.nccl.selection import BoundInterface
from rankdoctor.analysis.nccl.settings import parse_integer
from rankdoctor.analysis.nccl.sockets import (
    InterfaceChoice,
    describe_interface,
    interface_choices,
    interface_fixes,
    subnets,
)
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import is_local
from rankdoctor.model.report import Confidence, Finding, Severity

STAGE = Stage.CONNECT

_POINT_TO_POINT_BITS = 2


class Problem(NamedTuple):
    """A reason why the other hosts may not reach an interface."""

    bound: BoundInterface
    why: str
    confidence: Confidence


def judge(context: JobContext) -> Iterator[Outcome]:
    spanning = []
    for choice in interface_choices(context):
        if isinstance(choice, Ask):
            yield choice
        elif choice.rank.spans_hosts and not choice.unmatched:
            spanning.append(choice)
    on_ipv4 = {_key(each) for each in spanning if each.selected and each.selected[0].address.version == 4}
    for choice in spanning:
        host, what = choice.rank.host, f"the other hosts' route to {choice.library}'s interface"
        if choice.unknown:
            yield host.unchecked(what, choice.unknown, required=False)
        elif problem := next(_problems(choice, _key(choice) in on_ipv4), None):
            yield _finding(choice, problem)
        elif choice.selected and subnets(choice).neighbours(choice.selected[0].address) > 0:
            yield host.passed(f"that {choice.library}'s interface shares its subnet with other hosts of the job")
        else:
            yield host.unchecked(
                what, "no other host was seen in its subnet, so it depends on the routers", required=False
            )


def _key(choice: InterfaceChoice) -> tuple[int, str]:
    return choice.rank.host.group.launch, choice.variable


def _problems(choice: InterfaceChoice, peers_on_ipv4: bool) -> Iterator[Problem]:
    net = subnets(choice)
    for bound in choice.selected:
        (interface, address), first = bound, bound is choice.selected[0]
        if address.is_loopback:
            if first and (len(net.machines) > 1 or _has_unseen_ranks(choice)):
                yield Problem(bound, "a loopback address leads each host to itself", "confirmed")
        elif len(net.machines) == 1:
            continue
        elif is_local(address.text) and address.version == 6:
            # Every idle card and every container's veth has such an address, and most jobs on such hosts work.
            if first and peers_on_ipv4:
                yield Problem(bound, "it has only a link-local IPv6 address, and other hosts use IPv4", "likely")
        elif "running" not in interface.flags:
            yield Problem(bound, "it has no link", "likely")
        elif other_host := net.duplicate_owner(choice.devices, address):
            yield Problem(
                bound, f"{other_host} has the address {address.text} too, and would connect to itself", "likely"
            )
        elif (32 if address.version == 4 else 128) - address.prefix <= _POINT_TO_POINT_BITS or net.neighbours(address):
            continue
        elif not interface.routed and (common := net.common(choice.devices)):
            why = (
                "no other host of the job is in its subnet, while all are in that "
                f"of {describe_interface(common.interface)}"
            )
            yield Problem(bound, why, "possible")


def _has_unseen_ranks(choice: InterfaceChoice) -> bool:
    """Return whether torchrun, or a similar launcher, expects ranks on other nodes.

    A test on a single machine does not count. It is recognised by a master address that is the machine's own.
    """
    env = choice.rank.env
    local = parse_integer(env.get("LOCAL_WORLD_SIZE", ""))[0]
    master = env.get("MASTER_ADDR", "")
    own = {
        "",
        "localhost",
        choice.rank.host.name,
        *(a.text for i in choice.devices.interfaces for a in i.addresses),
    }
    return 0 < local < choice.rank.world_size and master not in own and not master.startswith("127.")


def _finding(choice: InterfaceChoice, problem: Problem) -> Finding:
    rank, host, name = choice.rank, choice.rank.host, problem.bound.interface.name
    first, certain = problem.bound is choice.selected[0], problem.confidence == "confirmed"
    severity: Severity = "note" if choice.setting and problem.confidence == "possible" else "warning"
    if isinstance(rank, NcclRank) and not (choice.setting or rank.uses_nccl):
        severity = "note"
    one_group = parse_integer(rank.env.get("WORLD_SIZE", ""))[0] > len(host.view.ranks)
    if certain and one_group and len(subnets(choice).machines) > 1:
        severity = choice.failure_severity
    if choice.setting:
        how = rank.setting_evidence(choice.setting)
    else:
        order = (
            "prefers any `ib*` interface" if name.startswith("ib") else "uses every interface except `docker*` and `lo`"
        )
        how = host.evidence(f"{choice.variable} is not set, so NCCL {order}")
    role = "is where the other ranks connect" if first or choice.library == "gloo" else "may carry data over sockets"
    reach = {"confirmed": "cannot", "likely": "probably cannot", "possible": "may be unable to"}[problem.confidence]
    evidence = [how, host.evidence(f"{describe_interface(problem.bound.interface)} {role}"), host.evidence(problem.why)]
    if certain:
        evidence += choice.usage_evidence()
    else:
        evidence.append(host.evidence("this is inferred from addresses: no connection was tried"))
    finding = build_finding(
        "network",
        severity,
        f"{choice.library} {'uses' if first else 'may use'} an interface that the other hosts {reach} reach",
        evidence,
        interface_fixes(choice),
        confidence=problem.confidence if first else "possible",
        subject=choice.variable,
    )
    return host.report(finding)
