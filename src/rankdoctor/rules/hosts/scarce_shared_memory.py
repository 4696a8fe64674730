"""/dev/shm is too small, full, missing or read-only.

You will have seen one of:

    NCCL WARN Error while creating shared memory segment /dev/shm/nccl-... (size 9637888)
    DataLoader worker (pid 123) is killed by signal: Bus error.

NCCL, MPI, `multiprocessing` and torch's data loaders all share memory through /dev/shm. A container gets only 64 MiB
unless it asks for more, and jobs that are killed leave their segments behind.

    docker run ...                  # before
    docker run --shm-size=8g ...    # after

How much a job will use is not known before it runs, so this is never an error. A small /dev/shm gives a warning if
several ranks or GPUs on a host may use NCCL. An unusable one gives a warning for any job that uses torch or MPI.
Anything else gives a note.

In a manifest, a container with GPUs needs either a memory-backed volume at /dev/shm or `hostIPC`. This is only a note
if there is one GPU, or if a plain Pod, Job or Deployment shows no sign of training or serving. In a script, a
`docker run` that has GPUs and runs a launcher needs `--shm-size` or `--ipc=host`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.containers import container_resource_fixes
from rankdoctor.analysis.pods.shared_memory import without_shared_memory
from rankdoctor.analysis.resources import MIB, format_size, hosts_with_resources, may_use_nccl, ranks_on_host
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.model.resources import Space

STAGE = Stage.RUN
READS = "both"

_CONTAINER = Fix("in a container: `docker run --shm-size=8g`, or mount an `emptyDir` with `medium: Memory` on /dev/shm")
_HOST = Fix("on a host, as root: `mount -o remount,rw,size=50% /dev/shm`")
_CLEAR = Fix("remove the files that earlier jobs left in /dev/shm")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from without_shared_memory(context)
        return
    for host, resources in hosts_with_resources(context):
        shared, facts = resources.shared, host.view.facts
        sharers = max(ranks_on_host(host), facts.gpus) if host.is_idle else ranks_on_host(host)
        wanted = limits().shared_memory_per_rank.least * MIB * max(sharers, 2)
        uses = host.is_idle or bool(facts.mpi or (facts.python and "torch" in facts.python.packages))
        nccl = sharers > 1 and host.view.env.get("NCCL_SHM_DISABLE") != "1" and (host.is_idle or may_use_nccl(host))
        usage = f"{format_size(shared.free)} of {format_size(shared.total)} are free"
        if shared.absent:
            yield _finding(host, "is missing", shared.error or "", uses, _CONTAINER)
        elif shared.error:
            yield host.unchecked("/dev/shm", shared.error, required=False)
        elif not shared.writable:
            yield _finding(host, "cannot be written", "the ranks have no write access to it", uses, _CONTAINER, _HOST)
        elif _is_full(shared):
            yield _finding(host, "is full", usage if shared.inodes else "it has no inodes left", uses, _CLEAR, _HOST)
        elif shared.total and shared.free < wanted:  # A tmpfs with no limit reports a size of 0.
            if shared.total < wanted:
                fault = "is small"
                fixes = container_resource_fixes(host, "shared memory", "give the container more shared memory") or [
                    _CONTAINER,
                    _HOST,
                ]
            else:
                fault, fixes = "is nearly full", [_CLEAR]
            yield _finding(
                host, fault, f"{usage}; NCCL and data loaders may need over {format_size(wanted)}", nccl, *fixes
            )
        else:
            yield host.passed("/dev/shm")


def _is_full(shared: Space) -> bool:
    return not shared.inodes or (shared.free < MIB and shared.free < shared.total / 10)


def _finding(host: HostContext, fault: str, detail: str, matters: bool, *fixes: Fix) -> Finding:
    finding = build_finding(
        "resources",
        "warning" if matters else "note",
        f"`/dev/shm` {fault}",
        [host.evidence(detail)],
        fixes,
        confidence="confirmed",
        subject="/dev/shm",
    )
    return host.report(finding)
