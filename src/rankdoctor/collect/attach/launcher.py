"""Samples the job of a launcher on this host: its own descendants, and those of its ssh logins and Slurm steps.

Only hosts that the launcher itself has entered are contacted. The other agents of a torchrun job were started
separately, so nothing here names their hosts: their ranks are missing from the sample, which the world's size shows.
"""

import os
import re
import shlex
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from rankdoctor.collect.attach import request
from rankdoctor.collect.attach.launch import TIME_TO_CONNECT, Launch
from rankdoctor.collect.attach.slurm_job import merge_launches, run_on_nodes
from rankdoctor.launch.slurm.client import queue
from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered
from rankdoctor.model.live import JobSample
from rankdoctor.probe import Json
from rankdoctor.probe.live import members, procfs, ranks

_LOGINS_AT_ONCE = 128
_DESTINATION = re.compile(r"(?:[\w.-]+@)?(\w[\w.:%-]*)", re.A)
# Of two values for a setting ssh takes the first, so these outrank the launcher's and the user's.
_SSH = (
    "ssh", "-T", "-x", "-a", "-oBatchMode=yes", f"-oConnectTimeout={TIME_TO_CONNECT - 2:.0f}", "-oControlMaster=no",
    "-oClearAllForwardings=yes", "-oUpdateHostKeys=no", "-oLogLevel=ERROR",
)  # fmt: skip


class UnreadableProcess(Exception):
    """There is no such process, or it is another user's."""


def sample_launcher(pid: int, seconds: float = 3) -> JobSample:
    """Sample the job below the process `pid` on all its hosts at the same time. Raises UnreadableProcess."""
    processes = procfs.read_processes()
    _check_process(pid, processes)
    local = members.find_members(processes, request.select({"pid": pid}, samples_this_host=True))
    roles = ranks.assign_roles(local, request.plain_conventions())
    launchers = [process for process in local if roles[process.pid]["role"] == "launcher"]
    logins = members.find_logins(launchers)
    steps = _Steps([process for process in launchers if process.stat.name == "srun"])
    criteria = steps.criteria | {"marks": _marks(logins)}

    cancelled = threading.Event()
    with ThreadPoolExecutor(_LOGINS_AT_ONCE) as pool:
        try:
            command = request.sampling_command(request.select(criteria | {"pid": pid}, True), seconds, travels=False)
            here = Launch(command, [os.uname().nodename])
            here.problems.update(steps.problems)
            hosts = _SshHosts(pool, criteria, seconds, cancelled)
            hosts.futures.append(pool.submit(here.run, seconds, cancelled))
            hosts.enter(logins)
            launches = []
            if steps.nodes:
                command = request.sampling_command(request.select(criteria, True), seconds)
                launches = pool.submit(run_on_nodes, steps.nodes, command, seconds, cancelled).result()
            # A launch adds those that it leads to before it ends.
            for future in hosts.futures:
                launches.append(future.result())
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
    return merge_launches(launches)


def _check_process(pid: int, processes: dict[int, procfs.Process]) -> None:
    if pid not in processes or processes[pid].stat.state == "Z":
        raise UnreadableProcess(f"there is no process {pid} on {os.uname().nodename}")
    owner = procfs.read_fields(f"/proc/{pid}/status").get("Uid", "").split()[:1]
    if os.geteuid() != 0 and owner != [str(os.getuid())]:
        raise UnreadableProcess(f"process {pid} belongs to another user")


def _marks(logins: list[Json]) -> list[str]:
    return sorted({mark for login in logins for mark in login["marks"]})


class _SshHosts:
    """Enters each host once. Open MPI's daemons start each other in a tree, so a host may name further hosts."""

    def __init__(self, pool: ThreadPoolExecutor, criteria: Json, seconds: float, cancelled: threading.Event) -> None:
        self._pool, self._criteria, self._seconds, self._cancelled = pool, criteria, seconds, cancelled
        self._entered: set[str] = set()
        self._lock = threading.Lock()
        self.futures: list[Future[Launch]] = []

    def enter(self, logins: list[Json]) -> None:
        if not logins or self._cancelled.is_set():
            return
        selection = request.select(self._criteria | {"marks": _marks(logins)}, samples_this_host=True)
        command = shlex.join(request.sampling_command(selection, self._seconds))
        with self._lock:
            for login in logins:
                destination = _DESTINATION.fullmatch(login["destination"])
                if destination and destination[1] not in self._entered:
                    self._entered.add(destination[1])
                    argv = [*_SSH, *login["options"], "--", destination[0], command]
                    launch = Launch(argv, [destination[1]], on_logins=self.enter)
                    self.futures.append(self._pool.submit(launch.run, self._seconds, self._cancelled))


class _Steps:
    """The Slurm steps that these `srun`s on this host have launched."""

    def __init__(self, sruns: list[procfs.Process]) -> None:
        from ClusterShell.NodeSet import NodeSet

        self.criteria: Json = {}
        self.nodes: dict[str, list[str]] = {}
        self.problems: dict[str, str] = {}
        if not sruns:
            return
        pids = {srun.pid for srun in sruns}
        array_tasks = {
            f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
            for env in (srun.environment for srun in sruns)
            if env.get("SLURM_ARRAY_JOB_ID") and env.get("SLURM_ARRAY_TASK_ID")
        }
        try:
            steps = queue.read_steps_of_sruns(Slurm(timeout=TIME_TO_CONNECT), os.uname().nodename, pids, array_tasks)
        except Unanswered as failure:
            self.problems["the nodes of `srun`"] = f"`{failure.command}` failed: {failure.detail}"
            return
        for step in steps:
            job = str(step.raw_id)
            self.nodes[job] = list(dict.fromkeys([*self.nodes.get(job, []), *NodeSet(step.nodes)]))
        self.criteria = {"jobs": list(self.nodes), "steps": [f"{step.raw_id}.{step.number}" for step in steps]}
