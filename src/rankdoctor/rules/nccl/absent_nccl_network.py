"""NCCL_NET insists on a network that does not come up.

You will have seen one of these, with `ncclInvalidUsage`:

    NCCL WARN Error: network IB not found.
    NCCL WARN Failed to initialize any NET plugin

NCCL has two networks of its own, `IB` and `Socket`. Any other name must be a plugin's. With NCCL_NET set there is no
fall-back, even for a job on one host. An empty value does not unset it, and before 2.13 the letter case counts.

    NCCL_NET="AWS Libfabric" python train.py    # before, in an image without the plugin
    python train.py                             # after

It is an error when the job certainly starts NCCL, and otherwise a warning. A plugin gives its name only as it runs,
so nothing is reported where one loads.
"""

from collections.abc import Iterator

from rankdoctor.analysis.nccl.network import (
    SOCKET,
    UNSEEN,
    demanded,
    demands_plugin,
    lacks_plugin,
    obstacle,
    plugin_at_fault,
)
from rankdoctor.analysis.nccl.other_copies import spares_question, with_spares
from rankdoctor.analysis.nccl.rank import NcclRank, asks, nccl_ranks
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
EXPLAINS = ("unmatched-hca", "failed-all-reduce")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from asks(context)
    for rank in nccl_ranks(context):
        if "NCCL_NET" in rank.settings and demanded(rank) != SOCKET:
            yield from _judge(rank)


def _judge(rank: NcclRank) -> Iterator[Outcome]:
    host, what = rank.host, "the network that NCCL_NET names"
    if demanded(rank) == "":
        yield _finding(rank, [host.evidence("NCCL takes an empty value for a name, and no network has it")], [])
    elif why := rank.unknown("NCCL_NET", "NCCL_NET_PLUGIN") or rank.plugin("net").file.unknown:
        yield host.unchecked(what, why, required=False)
    elif demanded(rank) is None:
        return
    elif not lacks_plugin(rank):
        yield host.unchecked(what, "the plugin gives its name only as it runs", required=False)
    elif demands_plugin(rank):
        if not plugin_at_fault(rank, "net"):
            pending = host.pending(spares_question(rank, "net"))
            yield pending[0] if pending else _without_plugin(rank)
    elif rank.devices is None:
        yield host.unchecked(what, UNSEEN, required=False)
    elif found := obstacle(rank):
        yield _finding(rank, found.evidence, found.fixes if found.cause != "no-device" else [])
    else:
        yield host.passed(what)


def _without_plugin(rank: NcclRank) -> Outcome:
    tried = rank.plugin("net").tried
    none = f"the loader finds no {listed(tried)}" if tried else "NCCL_NET_PLUGIN switches plugins off"
    elsewhere, fixes = with_spares(rank, "net")
    seen = rank.host.evidence(f"NCCL's own networks are `IB` and `Socket`, and {none}")
    finding = _finding(rank, [seen, *elsewhere], fixes)
    return rank.host.report_missing(finding, "software", "libnccl-net.so", "LD_LIBRARY_PATH")


def _finding(rank: NcclRank, evidence: list[Evidence], fixes: list[Fix]) -> Finding:
    seen = bool(rank.setup and rank.setup.nccl)
    finding = build_finding(
        "plugin" if demands_plugin(rank) else "network",
        rank.fatal if seen else "warning",
        "NCCL_NET names a network that does not come up, so NCCL cannot start",
        [rank.shown(rank.settings["NCCL_NET"]), *evidence, *rank.why_used()],
        [*fixes, Fix("unset NCCL_NET, and NCCL takes the best network that it has")],
        confidence="confirmed" if seen else "likely",
        subject="NCCL_NET",
    )
    return rank.host.report(finding)
