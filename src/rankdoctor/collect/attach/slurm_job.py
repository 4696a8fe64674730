"""Samples a running Slurm job through a step of its own, which overlaps the job's and takes none of its resources."""

import contextlib
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from rankdoctor.collect.attach import request
from rankdoctor.collect.attach.launch import TIME_TO_CONNECT, Launch
from rankdoctor.collect.attach.merge import merge
from rankdoctor.launch.slurm.client import queue
from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered
from rankdoctor.model.live import JobSample
from rankdoctor.probe import Json
from rankdoctor.text.words import Argv

Components = Mapping[str, Sequence[str]]
"""The nodes of each component of a job, by its own numeric id (`JobId` in scontrol). Most jobs have one."""

_SRUN_OPTIONS = (
    "--overlap", "--ntasks-per-node=1", "--mem=0", "--gres=none", "--cpu-bind=none", "--mpi=none", "--no-kill",
    "--kill-on-bad-exit=0", "--wait=0", "--chdir=/", "--export=ALL", "--job-name=rankdoctor", "--quiet",
)  # fmt: skip
_CONNECTION_SETTINGS = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET"}
_PARTS = 16
_SPLITS = 2


def sample_slurm_job(components: Components, seconds: float = 3) -> JobSample:
    """Sample every node of a running job at the same time. A node that does not answer is listed as silent.

    Each launch adds a step named `rankdoctor` to the job's accounting.
    """
    criteria: Json = {"jobs": list(components)}
    launches = _sample(components, criteria, seconds)
    marks = sorted({mark for launch in launches for login in launch.logins for mark in login["marks"]})
    samples = {host: sample for launch in launches for host, sample in launch.samples.items()}
    if marks and not all(map(_has_ranks, samples.values())):
        # The job starts ranks through ssh, as DeepSpeed does, and Slurm knows nothing of those.
        launches = _sample(components, criteria | {"marks": marks}, seconds)
    return merge_launches(launches)


def _has_ranks(sample: Json) -> bool:
    return any(process["role"] == "rank" for process in sample["host"]["processes"])


def _sample(components: Components, criteria: Json, seconds: float) -> list[Launch]:
    command = request.sampling_command(request.select(criteria, samples_this_host=False), seconds)
    cancelled = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(run_on_nodes, components, command, seconds, cancelled).result()
        finally:
            cancelled.set()


def merge_launches(launches: list[Launch]) -> JobSample:
    samples = {host: sample for launch in launches for host, sample in launch.samples.items()}
    return merge(samples, {host: reason for launch in launches for host, reason in launch.problems.items()})


def run_on_nodes(components: Components, command: Argv, seconds: float, cancelled: threading.Event) -> list[Launch]:
    """Run the probe once on each node.

    One dead node can fail a whole step, or keep Slurm from forwarding it to others. So the nodes that did not answer
    are tried again in several smaller steps, twice at most.
    """
    parts, seen = [], set[str]()
    for job, nodes in components.items():
        if fresh := [node for node in nodes if node not in seen]:
            parts.append((_job_options(job), fresh))
            seen.update(fresh)
    launches: list[Launch] = []
    for _ in range(_SPLITS + 1):
        if not parts or cancelled.is_set():
            break
        with ThreadPoolExecutor(len(parts)) as pool:
            attempts = [Launch(_srun(job, nodes, command), nodes) for job, nodes in parts]
            launches += pool.map(lambda launch: launch.run(seconds, cancelled), attempts)
        failed = [
            (job, attempt.unreached)
            for (job, _), attempt in zip(parts, attempts, strict=True)
            if len(attempt.unreached) > 1
        ]
        # srun stops forwarding its input while one node takes none, so py-spy has not reached the others either.
        starved = [
            (job, list(attempt.samples))
            for (job, _), attempt in zip(parts, attempts, strict=True)
            if attempt.unreached and attempt.samples and attempt.asked_for_py_spy
        ]
        count = max(2, _PARTS // max(1, len(failed)))
        parts = starved + [(job, nodes[at::count]) for job, nodes in failed for at in range(min(count, len(nodes)))]
    return launches


def _job_options(job: str) -> Argv:
    """Return the options that name the job. srun takes a heterogeneous job's component only through its leader."""
    # If Slurm does not answer, srun will give the reason for each node.
    with contextlib.suppress(Unanswered):
        if component := queue.read_component(Slurm(timeout=TIME_TO_CONNECT), job):
            leader, offset = component
            return [f"--jobid={leader}", f"--het-group={offset}"]
    return [f"--jobid={job}"]


def _srun(job: Argv, nodes: list[str], command: Argv) -> Argv:
    """Return the launch, without the variables by which the caller's own allocation would set srun's options."""
    from ClusterShell.NodeSet import NodeSet

    inherited = [name for name in os.environ if name.startswith(("SLURM_", "SRUN_", "SLURMD_"))]
    unset = [word for name in inherited if name not in _CONNECTION_SETTINGS for word in ("-u", name)]
    size = [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", f"--nodelist={NodeSet.fromlist(nodes)}"]
    return ["env", *unset, "srun", *job, *size, *_SRUN_OPTIONS, *command]
