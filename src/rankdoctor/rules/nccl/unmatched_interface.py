"""NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME matches no usable interface of a host.

You will have seen one of:

    NCCL WARN Bootstrap : no socket interface found
    RuntimeError: ifa != nullptr. Unable to find address for: eth0

Neither library falls back. The value has often come from another cluster, or one host names its cards differently.
NCCL takes a list of prefixes, which `=` in front makes exact and `^` excludes, and needs one interface to match;
from 2.28.3 that one must have a link. gloo takes exact names only, and every one must exist. Both need an address on
the interface, and neither takes wildcards, addresses or spaces.

    NCCL_SOCKET_IFNAME=eth0 GLOO_SOCKET_IFNAME=ens    # before
    NCCL_SOCKET_IFNAME=ens GLOO_SOCKET_IFNAME=ens5    # after

It is an error when the job certainly starts that library, and otherwise a warning.

A pod is taken to have `eth0` and `lo`, unless it asks for more. A manifest whose value excludes `eth0` in a job of
several GPU pods is an error; any other value that misses it, or one from the image, is a warning. A script, or a pod on
its node's network, gets a warning for a value that fits hardly any host, and for `lo` on several nodes.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.interfaces import unmatched_in_pods, unmatched_in_scripts
from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.nccl.selection import name_list
from rankdoctor.analysis.nccl.sockets import GLOO, Choice, choices, described, fixes
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding

STAGE = Stage.CONNECT
READS = "both"
EXPLAINS = ("failed-all-reduce",)

_MOST_SHOWN = 6


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from unmatched_in_pods(context)
        yield from unmatched_in_scripts(context)
        return
    for choice in choices(context):
        if isinstance(choice, Ask):
            yield choice
        elif choice.setting and choice.unknown:
            yield choice.rank.host.unchecked(choice.variable, choice.unknown, required=False)
        elif choice.unmatched:
            yield _finding(choice)
        elif choice.setting:
            yield choice.rank.host.passed(f"that {choice.variable} matches an interface")


def _finding(choice: Choice) -> Finding:
    rank, host = choice.rank, choice.rank.host
    assert choice.setting is not None
    wanted = name_list(",".join(choice.unmatched))
    # Those that the value comes near to are the ones that explain the fault.
    near = [each for each in choice.devices.interfaces if wanted.takes(each.name)]
    shown = list(dict.fromkeys(near + [each for each in choice.devices.interfaces if each.addresses]))
    more = [f"{len(shown) - _MOST_SHOWN} more"] * (len(shown) > _MOST_SHOWN)
    has = ", ".join([*map(described, shown[:_MOST_SHOWN]), *more]) or "no interface with an address"
    evidence = [rank.shown(choice.setting), host.evidence(f"the host has {has}")]
    if hint := _hint(choice, bool(near)):
        evidence.append(host.evidence(hint))
    if isinstance(rank, NcclRank) and "NCCL_SOCKET_FAMILY" in rank.settings:
        evidence.append(rank.shown(rank.settings["NCCL_SOCKET_FAMILY"]))
    finding = build_finding(
        "network",
        choice.fatal,
        f"{choice.variable} names an interface that gloo cannot find"
        if choice.variable == GLOO
        else f"{choice.variable} matches no interface that NCCL can use",
        [*evidence, *choice.why_used()],
        fixes(choice),
        confidence="confirmed",
        subject=choice.variable,
    )
    return host.report(finding)


def _hint(choice: Choice, near: bool) -> str | None:
    value = ",".join(choice.unmatched)
    if re.search(r"""[\s"']""", value):
        return "spaces and quotes count as part of the name"
    if re.match(r"\d+\.\d", value):
        return "it takes the names of interfaces, not addresses"
    if any(each.name in choice.unmatched for each in choice.devices.rdma):
        return "that is the name of an RDMA device, not of an interface"
    if choice.variable == GLOO:
        exact = any(each.name in choice.unmatched for each in choice.devices.interfaces)
        return "gloo takes whole names only" if not exact and (near or re.search(r"[=^*]", value)) else None
    return "NCCL takes prefixes, and no wildcards" if "*" in value else None
