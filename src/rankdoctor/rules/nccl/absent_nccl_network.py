"""NCCL_NET requires a network that is not available.

You will have seen one of these, with `ncclInvalidUsage`:

    NCCL WARN Error: network IB not found.
    NCCL WARN Failed to initialize any NET plugin

NCCL has two built-in networks, `IB` and `Socket`. Any other name must belong to a plugin. If NCCL_NET is set, there is
no fallback, even for a job on one host. An empty value does not unset it, and before 2.13 the name is case-sensitive.

    NCCL_NET="AWS Libfabric" python train.py    # before, in an image without the plugin
    python train.py                             # after

The finding is an error if the job certainly starts NCCL, and otherwise a warning. A plugin reports its name only at run
time, so nothing is reported if a plugin loads.
"""

from collections.abc import Iterator

from rankdoctor.analysis.nccl.network import (
    DEVICES_UNSEEN,
    SOCKET,
    infiniband_obstacle,
    lacks_plugin,
    plugin_at_fault,
    required_network,
    requires_plugin,
)
from rankdoctor.analysis.nccl.other_copies import copies_question, suggest_copies
from rankdoctor.analysis.nccl.rank import NcclRank, nccl_ranks, pending_questions
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
EXPLAINS = ("unmatched-hca", "failed-all-reduce")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    for rank in nccl_ranks(context):
        if "NCCL_NET" in rank.settings and required_network(rank) != SOCKET:
            yield from _judge(rank)


def _judge(rank: NcclRank) -> Iterator[Outcome]:
    host, what = rank.host, "the network that NCCL_NET names"
    if required_network(rank) == "":
        yield _finding(rank, [host.evidence("NCCL treats an empty value as a name, and no network has that name")], [])
    elif why := rank.why_unknown("NCCL_NET", "NCCL_NET_PLUGIN") or rank.plugin("net").file.unknown:
        yield host.unchecked(what, why, required=False)
    elif required_network(rank) is None:
        return
    elif not lacks_plugin(rank):
        yield host.unchecked(what, "the plugin reports its name only at run time", required=False)
    elif requires_plugin(rank):
        if not plugin_at_fault(rank, "net"):
            pending = host.pending(copies_question(rank, "net"))
            yield pending[0] if pending else _without_plugin(rank)
    elif rank.devices is None:
        yield host.unchecked(what, DEVICES_UNSEEN, required=False)
    elif found := infiniband_obstacle(rank):
        yield _finding(rank, found.evidence, found.fixes if found.cause != "no-device" else [])
    else:
        yield host.passed(what)


def _without_plugin(rank: NcclRank) -> Outcome:
    tried = rank.plugin("net").tried
    none = f"the loader finds no {listed(tried)}" if tried else "NCCL_NET_PLUGIN switches plugins off"
    elsewhere, fixes = suggest_copies(rank, "net")
    seen = rank.host.evidence(f"NCCL's built-in networks are `IB` and `Socket`, and {none}")
    finding = _finding(rank, [seen, *elsewhere], fixes)
    return rank.host.report_missing(finding, "software", f"lib{rank.stem}-net.so", "LD_LIBRARY_PATH")


def _finding(rank: NcclRank, evidence: list[Evidence], fixes: list[Fix]) -> Finding:
    seen = bool(rank.setup and rank.setup.nccl)
    finding = build_finding(
        "plugin" if requires_plugin(rank) else "network",
        rank.failure_severity if seen else "warning",
        "NCCL_NET names a network that is not available, so NCCL cannot start",
        [rank.setting_evidence(rank.settings["NCCL_NET"]), *evidence, *rank.usage_evidence()],
        [*fixes, Fix("unset NCCL_NET, so that NCCL uses the best available network")],
        confidence="confirmed" if seen else "likely",
        subject="NCCL_NET",
    )
    return rank.host.report(finding)
