"""NCCL_IB_HCA names InfiniBand or RoCE ports that a host does not have, or that are down.

If no port matches, NCCL uses TCP sockets without a warning. With `NCCL_DEBUG=INFO` you would see:

    NCCL INFO NET/IB : No device found.

Each entry is `name` or `name:port`. A name is a prefix unless the list starts with `=`, and a list that starts with `^`
excludes its entries. There are no wildcards, and spaces are part of the name. Use the names of adapters (`mlx5_0`), not
of interfaces (`ib0`).

    NCCL_IB_HCA='mlx5_*'    # before
    NCCL_IB_HCA=mlx5_       # after

The finding is a warning if no port matches or a listed port is down. It is a note if all ranks are on one host and need
no network, or if some entries match nothing while others match.
"""

from collections.abc import Iterator

from rankdoctor.analysis.nccl.network import (
    DEVICES_UNSEEN,
    SOCKET,
    adapter_fixes,
    devices_of,
    infiniband_obstacle,
    lacks_plugin,
    ports_evidence,
    required_network,
)
from rankdoctor.analysis.nccl.rank import NcclRank, nccl_ranks, pending_questions, printable
from rankdoctor.analysis.nccl.selection import name_list, nccl_ports
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.RUN

_NAME = "NCCL_IB_HCA"


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    for rank in (each for each in nccl_ranks(context) if each.value(_NAME)):
        if why := rank.why_unknown(_NAME) or ("" if rank.devices else DEVICES_UNSEEN):
            yield rank.host.unchecked(_NAME, why, required=False)
        else:
            yield from _judge(rank)


def _judge(rank: NcclRank) -> Iterator[Outcome]:
    setting = rank.settings[_NAME]
    devices = devices_of(rank, "InfiniBand", "RoCE")
    found = infiniband_obstacle(rank)
    wanted, cause = name_list(setting.value), found.cause if found else None
    if cause == "disabled" or required_network(rank) == SOCKET:
        return
    # A single process usually means that one node is being checked for future jobs.
    worst: Severity = "warning" if rank.spans_hosts or (devices and rank.world_size == 1) else "note"
    if not nccl_ports(setting.value, devices):
        if wanted.excludes and cause != "unlisted":
            return
        # A plugin may serve another fabric, which a leftover list does not affect.
        severity = worst if devices or lacks_plugin(rank) else "note"
        yield _finding(rank, severity, f"{_NAME} matches no active port", adapter_fixes(rank))
        return
    unmatched = [] if wanted.excludes else [wanted._replace(entries=(entry,)) for entry in wanted.entries]
    active = nccl_ports(None, devices)
    unmatched = [
        pattern
        for pattern in unmatched
        if not any(pattern.matches(device.name, port.number) for device, port in active)
    ]
    down = [
        pattern
        for pattern in unmatched
        if any(pattern.matches(d.name, port.number) for d in devices for port in d.ports)
    ]
    names = listed(printable(pattern.entries[0][0]) for pattern in down or unmatched)
    if down:
        advice = Fix("have the port checked (`ibstat`), or leave the host out")
        yield _finding(rank, worst, f"{_NAME} lists {names}, which is not active", [advice])
    elif unmatched:
        yield _finding(rank, "note", f"{_NAME} lists {names}, which the host lacks", [Fix("remove the entry")])
    else:
        yield rank.host.passed(_NAME)


def _finding(rank: NcclRank, severity: Severity, title: str, fixes: list[Fix]) -> Finding:
    host, devices = rank.host, devices_of(rank, "InfiniBand", "RoCE")
    evidence = [rank.setting_evidence(rank.settings[_NAME]), ports_evidence(rank)]
    if not nccl_ports(rank.value(_NAME), devices) and lacks_plugin(rank) and required_network(rank) is None:
        evidence.append(host.evidence("between hosts, NCCL then goes over TCP sockets and does not warn"))
    finding = build_finding("network", severity, title, evidence, fixes, confidence="confirmed", subject=_NAME)
    return host.report(finding)
