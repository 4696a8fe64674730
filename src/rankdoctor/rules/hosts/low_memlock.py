"""The ranks' limit on locked memory is too low, on a host with RDMA.

You will have seen:

    NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory

InfiniBand, RoCE and EFA pin the buffers that they use, and those count against `ulimit -l`. What matters is the rank's
own limit. limits.conf does not apply to a daemon that systemd started, and `srun` propagates the login node's limit.

    srun python train.py                       # before
    srun --propagate=NONE python train.py      # after

It is a warning for a job on several hosts that uses MPI or may use NCCL, and for a check with no command. Nothing is
reported if no RDMA port is active, or if the rank has CAP_IPC_LOCK.
"""

from collections.abc import Iterator

from rankdoctor.analysis.resources import (
    MIB,
    format_size,
    hosts_with_resources,
    may_use_nccl,
    raise_limit_fixes,
    spans_hosts,
)
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import Interfaces
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE

_RAISE_HARD_LIMIT = Fix(
    "raise the hard limit: `memlock unlimited` in /etc/security/limits.conf, `LimitMEMLOCK=infinity` for slurmd, "
    "or `docker run --ulimit memlock=-1`"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for host, resources in hosts_with_resources(context):
        if not resources.rdma or not _may_use_rdma(host):
            continue
        least, (soft, hard) = limits().memlock.least * MIB, resources.memlock
        if resources.locks_freely or not 0 <= soft < least:
            yield host.passed("the limit on locked memory")
            continue
        yield from host.pending(Interfaces())
        devices = host.view.answer(Interfaces())
        names = [each.name for each in (devices.rdma if devices else ()) if each.active and each.opens is not False]
        if not names:
            continue
        capped = 0 <= hard < least
        detail = (
            f"the ranks may lock {format_size(soft)}; the hard limit is "
            f"{format_size(hard) if hard >= 0 else 'unlimited'}"
        )
        finding = build_finding(
            "resources",
            "warning",
            "the limit on locked memory is too low for RDMA",
            [host.evidence(detail), host.evidence(f"RDMA is active on {listed(names)}")],
            (_RAISE_HARD_LIMIT,) if capped else tuple(raise_limit_fixes(host, "l", "locked memory", hard // 1024)),
            subject="memlock",
        )
        yield host.report(finding)


def _may_use_rdma(host: HostContext) -> bool:
    nccl = host.view.env.get("NCCL_IB_DISABLE") != "1" and may_use_nccl(host)
    return host.is_idle or (spans_hosts(host) and (nccl or host.view.facts.mpi is not None))
