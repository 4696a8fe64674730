"""NCCL uses TCP sockets in a multi-node job, although the hosts have InfiniBand, EFA or Slingshot.

The job need not fail. It may only be much slower. With `NCCL_DEBUG=INFO` you would see:

    NCCL INFO NET/IB : No device found.
    NCCL INFO Using network Socket

- On EFA and Slingshot, NCCL needs the aws-ofi-nccl plugin. It finds no plugin, or finds HPC-X's plugin instead, or
  FI_PROVIDER makes the plugin use TCP.
- On InfiniBand, NCCL_IB_DISABLE or NCCL_NET=Socket is set, often copied from a tutorial. Or `libibverbs` is not
  installed or has no provider for the adapter, or a container was not given /dev/infiniband.
- One host has no adapter or no active port, while the others do. NCCL does not negotiate a network between hosts, so
  this may also cause a hang.

      NCCL_IB_DISABLE=1 mpirun -x NCCL_IB_DISABLE -H a,b python train.py    # before
      mpirun -H a,b python train.py                                         # after

Most Ethernet cards show a RoCE device whether or not the network is set up for it. So with only RoCE the finding is a
note, unless the hosts differ. It is also a note if the job was not seen to load NCCL.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.nccl.network import (
    IB,
    PROVIDERS,
    SOCKET,
    Obstacle,
    device_access_obstacle,
    devices_of,
    fast_fabric,
    infiniband_obstacle,
    lacks_plugin,
    plugin_at_fault,
    required_network,
)
from rankdoctor.analysis.nccl.other_copies import copies_question, suggest_copies
from rankdoctor.analysis.nccl.rank import NcclRank, nccl_ranks, pending_questions
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.RUN


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    spanning = [rank for rank in nccl_ranks(context) if (rank.spans_hosts or rank.host.is_idle) and rank.devices]
    on_rdma = {
        rank.host.group.launch: rank.host.name
        for rank in reversed(spanning)
        if required_network(rank) != SOCKET and not infiniband_obstacle(rank)
    }
    for rank in spanning:
        why = rank.why_unknown("NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_IB_DISABLE")
        if why and fast_fabric(rank):
            yield rank.host.unchecked("which network NCCL uses", why, required=False)
        elif not why and required_network(rank) in (None, SOCKET):
            yield from _judge(rank, on_rdma.get(rank.host.group.launch))


def _judge(rank: NcclRank, peer: str | None) -> Iterator[Outcome]:
    """Report the rank if it falls back to sockets. `peer` is a host of the launch that uses InfiniBand or RoCE."""
    host, fabric = rank.host, fast_fabric(rank)
    if required_network(rank) == SOCKET:
        setting = rank.settings["NCCL_NET"]
        if fabric or peer:
            own = rank.setting_fixes(setting, "let NCCL use it", {"NCCL_NET": IB}) if fabric == "InfiniBand" else []
            fixes = own or [Fix("remove NCCL_NET")]
            yield _finding(
                rank,
                Obstacle("setting", "NCCL_NET", "NCCL_NET selects sockets", [rank.setting_evidence(setting)], fixes),
                peer,
            )
    elif fabric and fabric in PROVIDERS:
        yield from _judge_libfabric(rank, fabric)
    elif not lacks_plugin(rank):
        if fabric and (no_access := device_access_obstacle(rank, devices_of(rank, fabric))):
            yield _finding(rank, no_access, peer)
        elif peer and (found := infiniband_obstacle(rank)) and found.cause in ("down", "no-device"):
            yield _finding(rank, found, peer)
    elif not (found := infiniband_obstacle(rank)):
        yield host.passed("that NCCL has an active InfiniBand or RoCE port, and `libibverbs`")
    elif found.cause != "unlisted" and (peer or devices_of(rank, "InfiniBand") or _has_roce(rank)):
        yield _finding(rank, found, peer)


def _has_roce(rank: NcclRank) -> bool:
    return any(each.active for each in devices_of(rank, "RoCE"))


def _judge_libfabric(rank: NcclRank, fabric: str) -> Iterator[Outcome]:
    host, plugin = rank.host, rank.plugin("net")
    if no_access := device_access_obstacle(rank, devices_of(rank, fabric)):
        yield _finding(rank, no_access)
    elif plugin.state == "accepted" and re.search("hpcx|sharp", plugin.file.path or ""):
        seen = host.evidence(f"the plugin that it loads, `{plugin.file.path}`, is HPC-X's, for InfiniBand")
        fixes = [Fix("have NCCL_NET_PLUGIN name aws-ofi-nccl's plugin")]
        yield _finding(rank, Obstacle("plugin", "NCCL_NET_PLUGIN", "its plugin is for another network", [seen], fixes))
    elif plugin.state == "accepted" and (provider := host.view.env.get("FI_PROVIDER")) in ("tcp", "sockets"):
        seen = host.evidence(f"FI_PROVIDER is `{provider}`")
        fixes = fix_by_setting(host, f"have libfabric use {fabric}", {"FI_PROVIDER": PROVIDERS[fabric]})
        yield _finding(rank, Obstacle("setting", "FI_PROVIDER", "FI_PROVIDER selects TCP", [seen], fixes))
    elif lacks_plugin(rank) and not plugin_at_fault(rank, "net") and infiniband_obstacle(rank):
        pending = host.pending(copies_question(rank, "net"))
        yield pending[0] if pending else _without_plugin(rank, fabric)


def _without_plugin(rank: NcclRank, fabric: str) -> Outcome:
    host, setting, name = rank.host, rank.settings.get("NCCL_NET_PLUGIN"), f"lib{rank.stem}-net.so"
    elsewhere, fixes = suggest_copies(rank, "net")
    needs_plugin = host.evidence(f"NCCL reaches {fabric} only through the aws-ofi-nccl plugin")
    seen = (
        rank.setting_evidence(setting)
        if setting
        else host.evidence(f"the loader finds no {listed(rank.plugin('net').tried)}")
    )
    source = "which the EFA installer includes" if fabric == "EFA" else "or load the site's module for it"
    advice = Fix("remove NCCL_NET_PLUGIN" if setting else f"install aws-ofi-nccl, {source}")
    found = Obstacle("plugin", name, "it finds no plugin", [needs_plugin, seen, *elsewhere], fixes or [advice])
    return host.report_missing(_finding(rank, found), "software", name, "LD_LIBRARY_PATH")


def _finding(rank: NcclRank, found: Obstacle, peer: str | None = None) -> Finding:
    host, fabric = rank.host, fast_fabric(rank)
    kind = fabric or ("RoCE" if _has_roce(rank) else "InfiniBand")
    active = [each.name for each in devices_of(rank, kind) if each.active]
    evidence = [host.evidence(f"the host has {kind}: {listed(active)}")] if active else []
    evidence += found.evidence
    if peer:
        evidence.append(Evidence(f"on {peer} it uses RDMA, and ranks on different networks may fail to connect"))
    if not rank.uses_nccl:
        evidence += rank.usage_evidence()
    severity: Severity = "warning" if (fabric or peer) and rank.uses_nccl else "note"
    finding = build_finding(
        "plugin" if found.cause == "plugin" else "network",
        severity,
        f"NCCL goes over TCP sockets and not {kind if active or not peer else 'RDMA'}, since {found.because}",
        evidence,
        found.fixes,
        confidence="likely",
        subject=found.subject,
        retry="without-hosts" if peer and found.cause in ("down", "no-device") else "no",
    )
    return host.report(finding)
