"""NCCL_IB_HCA names InfiniBand or RoCE ports that a host does not have, or that are down.

With no port left, NCCL goes over TCP sockets and does not warn. With `NCCL_DEBUG=INFO` you would see:

    NCCL INFO NET/IB : No device found.

Entries are `name` or `name:port`. A name is a prefix unless the list starts with `=`, and a list that starts with
`^` excludes. There are no wildcards, and spaces count. The names are the adapters' (`mlx5_0`), not the interfaces'
(`ib0`).

    NCCL_IB_HCA='mlx5_*'    # before
    NCCL_IB_HCA=mlx5_       # after

It is a warning when no port is left or a listed one is down. It is a note for ranks that are all on one host and
need no network, and for entries that name nothing beside others that do.
"""

from collections.abc import Iterator

from rankdoctor.analysis.nccl.network import (
    SOCKET,
    UNSEEN,
    adapter_fixes,
    demanded,
    devices_of,
    lacks_plugin,
    obstacle,
    ports_seen,
)
from rankdoctor.analysis.nccl.rank import NcclRank, asks, nccl_ranks, visible
from rankdoctor.analysis.nccl.selection import name_list, nccl_ports
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.RUN

_NAME = "NCCL_IB_HCA"


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from asks(context)
    for rank in (each for each in nccl_ranks(context) if each.value(_NAME)):
        if why := rank.unknown(_NAME) or ("" if rank.devices else UNSEEN):
            yield rank.host.unchecked(_NAME, why, required=False)
        else:
            yield from _judge(rank)


def _judge(rank: NcclRank) -> Iterator[Outcome]:
    setting, devices, found = rank.settings[_NAME], devices_of(rank, "InfiniBand", "RoCE"), obstacle(rank)
    wanted, cause = name_list(setting.value), found.cause if found else None
    if cause == "disabled" or demanded(rank) == SOCKET:
        return
    # A lone process is as a rule a check of one node, for jobs to come.
    harm: Severity = "warning" if rank.spans_hosts or (devices and rank.world == 1) else "note"
    if not nccl_ports(setting.value, devices):
        if wanted.excludes and cause != "unlisted":
            return
        # A plugin may serve another fabric, to which a list that was left over means nothing.
        severity = harm if devices or lacks_plugin(rank) else "note"
        yield _finding(rank, severity, f"{_NAME} matches no active port", adapter_fixes(rank))
        return
    idle = [] if wanted.excludes else [wanted._replace(entries=(entry,)) for entry in wanted.entries]
    active = nccl_ports(None, devices)
    idle = [one for one in idle if not any(one.takes(device.name, port.number) for device, port in active)]
    down = [one for one in idle if any(one.takes(d.name, port.number) for d in devices for port in d.ports)]
    names = listed(visible(one.entries[0][0]) for one in down or idle)
    if down:
        advice = Fix("have the port checked (`ibstat`), or leave the host out")
        yield _finding(rank, harm, f"{_NAME} lists {names}, which is not active", [advice])
    elif idle:
        yield _finding(rank, "note", f"{_NAME} lists {names}, which the host lacks", [Fix("remove the entry")])
    else:
        yield rank.host.passed(_NAME)


def _finding(rank: NcclRank, severity: Severity, title: str, fixes: list[Fix]) -> Finding:
    host, devices = rank.host, devices_of(rank, "InfiniBand", "RoCE")
    evidence = [rank.shown(rank.settings[_NAME]), ports_seen(rank)]
    if not nccl_ports(rank.value(_NAME), devices) and lacks_plugin(rank) and demanded(rank) is None:
        evidence.append(host.evidence("between hosts, NCCL then goes over TCP sockets and does not warn"))
    finding = build_finding("network", severity, title, evidence, fixes, confidence="confirmed", subject=_NAME)
    return host.report(finding)
