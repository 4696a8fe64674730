"""NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME matches no usable interface of a host.

You will have seen one of:

    NCCL WARN Bootstrap : no socket interface found
    RuntimeError: ifa != nullptr. Unable to find address for: eth0

Neither library falls back to another interface. The value is often copied from another cluster, or one host names its
cards differently. NCCL takes a list of prefixes and needs one interface to match. A leading `=` makes the names exact,
and a leading `^` excludes them. From 2.28.3, the interface must also have a link. gloo takes only exact names, and all
of them must exist. Both libraries need an address on the interface, and neither accepts wildcards, addresses or spaces.

    NCCL_SOCKET_IFNAME=eth0 GLOO_SOCKET_IFNAME=ens    # before
    NCCL_SOCKET_IFNAME=ens GLOO_SOCKET_IFNAME=ens5    # after

The finding is an error if the job certainly starts that library, and otherwise a warning.

A pod is assumed to have `eth0` and `lo`, unless it requests more. In a job of several GPU pods, a manifest's value that
excludes `eth0` is an error. Any other value that does not match `eth0`, or one that comes from the image, is a warning.
A script, or a pod on its node's network, gets a warning for a value that matches almost no host, and for `lo` on
several nodes.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.interfaces import unmatched_in_pods, unmatched_in_scripts
from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.nccl.selection import name_list
from rankdoctor.analysis.nccl.sockets import (
    GLOO,
    InterfaceChoice,
    describe_interface,
    interface_choices,
    interface_fixes,
)
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding

STAGE = Stage.CONNECT
READS = "both"
EXPLAINS = ("failed-all-reduce",)

_MAX_SHOWN = 6


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from unmatched_in_pods(context)
        yield from unmatched_in_scripts(context)
        return
    for choice in interface_choices(context):
        if isinstance(choice, Ask):
            yield choice
        elif choice.setting and choice.unknown:
            yield choice.rank.host.unchecked(choice.variable, choice.unknown, required=False)
        elif choice.unmatched:
            yield _finding(choice)
        elif choice.setting:
            yield choice.rank.host.passed(f"that {choice.variable} matches an interface")


def _finding(choice: InterfaceChoice) -> Finding:
    rank, host = choice.rank, choice.rank.host
    assert choice.setting is not None
    wanted = name_list(",".join(choice.unmatched))
    # The interfaces that the value nearly matches explain the fault, so they are shown first.
    near = [each for each in choice.devices.interfaces if wanted.matches(each.name)]
    shown = list(dict.fromkeys(near + [each for each in choice.devices.interfaces if each.addresses]))
    names = [describe_interface(each) for each in shown[:_MAX_SHOWN]]
    if len(shown) > _MAX_SHOWN:
        names.append(f"{len(shown) - _MAX_SHOWN} more")
    has = ", ".join(names) or "no interface with an address"
    evidence = [rank.setting_evidence(choice.setting), host.evidence(f"the host has {has}")]
    if hint := _hint(choice, bool(near)):
        evidence.append(host.evidence(hint))
    if isinstance(rank, NcclRank) and "NCCL_SOCKET_FAMILY" in rank.settings:
        evidence.append(rank.setting_evidence(rank.settings["NCCL_SOCKET_FAMILY"]))
    finding = build_finding(
        "network",
        choice.failure_severity,
        f"{choice.variable} names an interface that gloo cannot find"
        if choice.variable == GLOO
        else f"{choice.variable} matches no interface that NCCL can use",
        [*evidence, *choice.usage_evidence()],
        interface_fixes(choice),
        confidence="confirmed",
        subject=choice.variable,
    )
    return host.report(finding)


def _hint(choice: InterfaceChoice, near: bool) -> str | None:
    """Return the likely mistake in the value, or None."""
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
