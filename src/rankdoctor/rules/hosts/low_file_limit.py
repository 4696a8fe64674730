"""The ranks' limit on open files is too low for the sockets that the job needs.

You will have seen:

    Call to accept failed : Too many open files

torch's store keeps one socket open for every rank, in rank 0 or its agent. With gloo, every rank keeps one open for
every peer. A growing job outruns the usual limit of 1024, and `srun` propagates the login node's limit to the ranks.

    torchrun ...                                  # before
    sh -c 'ulimit -n 65536; exec torchrun ...'    # after

It is an error if the store's sockets alone exceed the limit. It is a warning if the store's and gloo's sockets together
leave room for fewer than 256 other files. NCCL's sockets are not counted, because their number depends on the hardware.
"""

from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.find import calls, uses_gloo, world_size
from rankdoctor.analysis.resources import hosts_with_resources, raise_limit_fixes
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.INITIALISE

_RAISE_HARD_LIMIT = Fix(
    "raise the hard limit: `nofile` in /etc/security/limits.conf, `LimitNOFILE` for slurmd, "
    "or `docker run --ulimit nofile=65536`"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    outcomes = list(_outcomes(context))
    failing = {each.launch for each in outcomes if isinstance(each, Finding) and each.severity == "error"}
    for each in outcomes:
        if not isinstance(each, Finding) or each.severity == "error" or each.launch not in failing:
            yield each


def _outcomes(context: JobContext) -> Iterator[Outcome]:
    for host, resources in hosts_with_resources(context):
        (soft, hard), (store, peers, certain) = resources.open_files, _count_sockets(host)
        wanted = store + peers + limits().open_files.least
        if not 0 <= soft < wanted:
            yield host.passed("the limit on open files")
            continue
        evidence = [host.evidence(f"the ranks may open {soft} files; the hard limit is {hard}")]
        if store:
            evidence.append(host.evidence(f"the store holds a socket for every rank: {store}"))
        if peers:
            evidence.append(host.evidence(f"gloo holds a socket for every peer: {peers}"))
        fails = certain and store >= soft
        finding = build_finding(
            "resources",
            "error" if fails else "warning" if store or peers else "note",
            f"the limit on open files {'is too' if fails else 'may be too'} low",
            evidence,
            (_RAISE_HARD_LIMIT,)
            if 0 <= hard < wanted
            else tuple(raise_limit_fixes(host, "n", "open files", min(hard, wanted * 16))),
            confidence="confirmed" if fails else "possible",
            subject="nofile",
        )
        yield host.report(finding)


def _count_sockets(host: HostContext) -> tuple[int, int, bool]:
    """Return the store's sockets on this host, gloo's sockets in each rank, and whether the former count is certain."""
    pairs = calls(host)
    if not pairs:
        return 0, 0, False
    call = pairs[0][1]
    size, over_tcp = world_size(call) or 0, (call.call.method or "").startswith(("env:", "tcp:"))
    hosts_store = over_tcp and any(
        each.env.get("RANK") == "0" if each.call.rank == -1 else each.call.rank == 0 for _, each in pairs
    )
    store = size if hosts_store and size > 1 else 0
    peers = max(size - 1, 0) if uses_gloo(host, call) else 0
    return store, peers, call.certain
