"""Open MPI is asked for more ranks than its hosts have slots.

You will have seen:

    There are not enough slots available in the system to satisfy the 4 slots that were requested
    All nodes which are allocated for this job are already filled.

A host named with `-H` has one slot unless a count follows it. One in a hostfile without `slots=`, and the
launcher's own when none is named, has one for each core (not each hardware thread). In an allocation a host has
as many as it was granted tasks.

    mpirun -np 4 -H gpu01,gpu02 python train.py       # before
    mpirun -np 4 -H gpu01:2,gpu02:2 python train.py   # after

In a check, the finding rests on the launcher's own refusal in a trial, never on a count of ours.

In a manifest, `-np` and `-N` are held against the hostfile that the operator writes from `replicas` and
`slotsPerWorker`. In a script they are held against `-H` or the job's tasks, as a warning unless the MPI is surely
Open MPI.
"""

from collections.abc import Iterator

from rankdoctor.analysis.mpi.builds import Broken, broken
from rankdoctor.analysis.placement.pods import beyond_slots
from rankdoctor.analysis.placement.scripts import beyond_allocation, beyond_hosts
from rankdoctor.engine.context import Outcome, Scene, Stage
from rankdoctor.model.report import Evidence, Finding, Fix

STAGE = Stage.LAUNCH
READS = "both"
EXPLAINS = ("failed-launch", "too-few-gpus")

# An installation that cannot find its help files prints only their topics.
_REFUSAL = (
    r"not enough slots available.*(\n.*requested)?|allocated for this job are already filled|rmaps-base:alloc-error"
)


def judge(scene: Scene) -> Iterator[Outcome]:
    if scene.model:
        yield from beyond_slots(scene)
        yield from beyond_allocation(scene)
        yield from beyond_hosts(scene)
        return
    for launch in broken(scene):
        if launch.hop.family == "openmpi" and (quoted := launch.quote(_REFUSAL)):
            yield Finding(
                category="mpi",
                severity="error",
                confidence="confirmed",
                subject=None,
                title=f"{launch.hop.label} is asked for more ranks than it has slots",
                launch=launch.group.launch,
                hosts=(launch.hop.station.host,),
                evidence=(*_counts(launch), *quoted),
                fixes=tuple(_fixes(launch)),
            )


def _counts(launch: Broken) -> Iterator[Evidence]:
    hop = launch.hop
    hosts = hop.hosts(0)
    if len(hop.branches) > 1 or not hosts:
        return
    if size := hop.count(0):
        yield Evidence(f"the command asks for {size} ranks")
    shown = ", ".join(f"{host.name} has {host.slots or 'one for each core'}" for host in hosts[:4])
    yield Evidence(f"of slots, {shown}" + f", and there are {len(hosts) - 4} more hosts" * (len(hosts) > 4))


def _fixes(launch: Broken) -> Iterator[Fix]:
    hop = launch.hop
    listed, size = hop.options.all("--host"), hop.count(0)
    if len(hop.branches) == len(listed) == 1 and size and ":" not in listed[0].values[0] and not hop.managed:
        names = list(dict.fromkeys(listed[0].values[0].split(",")))
        counted = ",".join(f"{name}:{-(-size // len(names))}" for name in names)
        yield launch.fix("give each host its number of slots", hop.with_options(["-H", counted], ["--host"]))
    yield launch.fix("allow more ranks than slots", hop.with_options(["--oversubscribe"], ["--nooversubscribe"]))
    more = "ask for more tasks in the allocation" if hop.managed else "give more slots (`-H host:N`, or `slots=N`)"
    yield Fix(f"if the hosts have room, {more}; otherwise start fewer ranks")
