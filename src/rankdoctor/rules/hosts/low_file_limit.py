"""The ranks may open too few files for the sockets that the job needs.

You will have seen:

    Call to accept failed : Too many open files

torch's store holds a socket for every rank, in rank 0 or its agent, and gloo holds one for every peer in every rank.
The usual limit of 1024 runs out as a job grows, and `srun` hands on the login node's.

    torchrun ...                                  # before
    sh -c 'ulimit -n 65536; exec torchrun ...'    # after

It is an error when the store's sockets alone do not fit, and a warning when they and gloo's leave room for fewer than
256 other files. NCCL's sockets are not counted: their number depends on the hardware.
"""

from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.find import calls, uses_gloo, world_size
from rankdoctor.analysis.resources import raised, rooms
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.INITIALISE

_FOR_GOOD = Fix(
    "lift the hard limit: `nofile` in /etc/security/limits.conf, `LimitNOFILE` for slurmd, "
    "or `docker run --ulimit nofile=65536`"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    outcomes = list(_outcomes(context))
    failing = {each.launch for each in outcomes if isinstance(each, Finding) and each.severity == "error"}
    for each in outcomes:
        if not isinstance(each, Finding) or each.severity == "error" or each.launch not in failing:
            yield each


def _outcomes(context: JobContext) -> Iterator[Outcome]:
    for host, room in rooms(context):
        (soft, hard), (store, peers, certain) = room.open_files, _sockets(host)
        wanted = store + peers + limits().open_files.least
        if not 0 <= soft < wanted:
            yield host.passed("the limit on open files")
            continue
        evidence = [host.evidence(f"the ranks may open {soft} files; the hard limit is {hard}")]
        evidence += [host.evidence(f"the store holds a socket for every rank: {store}")] * bool(store)
        evidence += [host.evidence(f"gloo holds a socket for every peer: {peers}")] * bool(peers)
        fails = certain and store >= soft
        finding = build_finding(
            "resources",
            "error" if fails else "warning" if store or peers else "note",
            f"the limit on open files {'is too' if fails else 'may be too'} low",
            evidence,
            (_FOR_GOOD,) if 0 <= hard < wanted else tuple(raised(host, "n", "open files", min(hard, wanted * 16))),
            confidence="confirmed" if fails else "possible",
            subject="nofile",
        )
        yield host.report(finding)


def _sockets(host: HostContext) -> tuple[int, int, bool]:
    """How many the store holds on this host, how many gloo does in a rank, and whether the former is sure."""
    pairs = calls(host)
    if not pairs:
        return 0, 0, False
    call = pairs[0][1]
    size, over_tcp = world_size(call) or 0, (call.call.method or "").startswith(("env:", "tcp:"))
    serves = over_tcp and any(
        each.env.get("RANK") == "0" if each.call.rank == -1 else each.call.rank == 0 for _, each in pairs
    )
    return size * (serves and size > 1), max(size - 1, 0) * bool(uses_gloo(host, call)), call.certain
