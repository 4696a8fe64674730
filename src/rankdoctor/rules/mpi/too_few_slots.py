"""Open MPI is asked for more ranks than its hosts have slots.

You will have seen:

    There are not enough slots available in the system to satisfy the 4 slots that were requested
    All nodes which are allocated for this job are already filled.

A host that is named with `-H` has one slot, unless a count follows its name. A host in a hostfile without `slots=` has
one slot for each core (not each hardware thread), and so does the launcher's own host if none is named. In an
allocation, a host has one slot for each task that it was granted.

    mpirun -np 4 -H gpu01,gpu02 python train.py       # before
    mpirun -np 4 -H gpu01:2,gpu02:2 python train.py   # after

`check` reports this if the launcher itself refuses in a trial. For a batch job that is not submitted, it counts the
slots of the hostfile, even of one that the script writes. If they depend on the nodes, the check may be incomplete.

In a manifest, `-np` and `-N` are compared with the hostfile that the operator writes from `replicas` and
`slotsPerWorker`. In a script, they are compared with `-H` or the job's tasks. That gives only a warning, unless the MPI
is certain to be Open MPI.
"""

from collections.abc import Iterator

from rankdoctor.analysis.mpi.builds import FailedMpiLaunch, failed_mpi_launches
from rankdoctor.analysis.placement.hostfiles import find_hostfile_slot_shortages
from rankdoctor.analysis.placement.pods import find_pod_slot_shortages
from rankdoctor.analysis.placement.scripts import find_allocation_slot_shortages, find_host_slot_shortages
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Fix

STAGE = Stage.LAUNCH
READS = "both"
EXPLAINS = ("failed-launch", "too-few-gpus")

# An installation that cannot find its help files prints only their topics.
_REFUSAL = (
    r"not enough slots available.*(\n.*requested)?|allocated for this job are already filled|rmaps-base:alloc-error"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from find_pod_slot_shortages(context)
        yield from find_allocation_slot_shortages(context)
        yield from find_host_slot_shortages(context)
        return
    yield from find_hostfile_slot_shortages(context)
    for launch in failed_mpi_launches(context):
        if launch.launcher.family == "openmpi" and (quoted := launch.quote(_REFUSAL)):
            yield build_finding(
                "mpi",
                "error",
                f"{launch.launcher.label} is asked for more ranks than it has slots",
                [*_describe_counts(launch), *quoted],
                _fixes(launch),
                launch=launch.group.launch,
                hosts=[launch.launcher.launcher_env.host],
            )


def _describe_counts(launch: FailedMpiLaunch) -> Iterator[Evidence]:
    launcher = launch.launcher
    hosts = launcher.hosts(0)
    if len(launcher.branches) > 1 or not hosts:
        return
    if size := launcher.count(0):
        yield Evidence(f"the command asks for {size} ranks")
    shown = ", ".join(f"{host.name} has {host.slots or 'one for each core'}" for host in hosts[:4])
    if len(hosts) > 4:
        shown += f", and there are {len(hosts) - 4} more hosts"
    yield Evidence(f"slots: {shown}")


def _fixes(launch: FailedMpiLaunch) -> Iterator[Fix]:
    launcher = launch.launcher
    host_options, size = launcher.options.all("--host"), launcher.count(0)
    if (
        len(launcher.branches) == len(host_options) == 1
        and size
        and ":" not in host_options[0].values[0]
        and not launcher.managed
    ):
        names = list(dict.fromkeys(host_options[0].values[0].split(",")))
        with_slots = ",".join(f"{name}:{-(-size // len(names))}" for name in names)
        yield launch.fix("give each host its number of slots", launcher.with_options(["-H", with_slots], ["--host"]))
    yield launch.fix("allow more ranks than slots", launcher.with_options(["--oversubscribe"], ["--nooversubscribe"]))
    more = "request more tasks in the allocation" if launcher.managed else "give more slots (`-H host:N`, or `slots=N`)"
    yield Fix(f"if the hosts have room, {more}; otherwise start fewer ranks")
