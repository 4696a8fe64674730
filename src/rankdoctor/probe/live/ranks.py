"""Tells a job's ranks from its launchers, wrapper scripts and workers.

A launcher starts a *task*: a process with a rank variable that its parent does not have. What descends from it, short
of the next task, is the same task. Its rank is the program behind the wrappers, unless that program has itself
started several ranks, as `mp.spawn` and Lightning do.
"""

import os
import re
from typing import Dict, List, Optional, Tuple

from .. import Env, Json
from .members import launch_key
from .procfs import Process

# A forked worker has its parent's libraries but none of its threads, so these names mark a member of a process group.
_COMMUNICATION_THREAD = re.compile(r"gloo_tcp_loop|pt_gloo_|pt_nccl_|NCCL ")
_MPI_LIBRARY = re.compile(r"/libmpi(ch|_\w+)?[-.][^/]*$")
_FRAMEWORK_LIBRARY = re.compile(r"/lib(torch|nccl|rccl|tensorflow|jax|paddle)[^/]*$")
_WRAPPER = re.compile(
    r"((ba|da|z|k|c|tc)?sh|env|time|timeout|nice|nohup|setsid|stdbuf|numactl|taskset|tee|flock|xargs|sudo|uv|pixi|poetry"
    r"|conda|mamba|micromamba|nsys.*|strace|perf|\.?rankdoctor.*|starter(-suid)?|apptainer|singularity"
    r"|appinit|sinit|squashfuse.*|fuse-overlayfs|fuse2fs|tini|docker-init|slurm_script)$"
)
_OTHER_LAUNCHERS = re.compile(r"(srun|deepspeed|pdsh)\b")


class Task:
    def __init__(self, launcher: str, first: Process) -> None:
        self.launcher = launcher
        """The name of the convention that numbers it. Empty for what no launcher has started."""
        self.processes = [first]
        self.starts_tasks = False


def assign_roles(members: List[Process], conventions: Dict[str, Json]) -> Dict[int, Json]:
    """Return the `role`, `rank` and `owner` of each process, by pid. `members` has parents before their children."""
    roles: Dict[int, Json] = {process.pid: {"role": "other"} for process in members}
    for task in _find_tasks(members, conventions):
        launchers = [process for process in task.processes if _is_launcher(process, task, conventions)]
        for process in launchers:
            roles[process.pid] = {"role": "launcher"}
        programs = [process for process in task.processes if process not in launchers and process.command]
        for process, rank in _find_ranks(task, programs, bool(launchers) or task.starts_tasks, conventions):
            roles[process.pid] = {"role": "rank", "rank": rank}
    for process in members:
        parent = roles.get(process.stat.parent, {})
        if roles[process.pid]["role"] != "rank" and parent.get("role") in ("rank", "child"):
            roles[process.pid] = {"role": "child", "owner": parent.get("owner", process.stat.parent)}
    for process in members:
        parent = roles.get(process.stat.parent, {})
        if roles[process.pid].get("rank", {}).get("inferred") and parent.get("role") == "other":
            parent["role"] = "launcher"
    return roles


def _find_tasks(members: List[Process], conventions: Dict[str, Json]) -> List[Task]:
    tasks = []
    task_of: Dict[int, Task] = {}
    for process in members:
        outer = task_of.get(process.stat.parent)
        launcher = _numbering_launcher(process, conventions)
        if outer and not launcher:
            outer.processes.append(process)
            task_of[process.pid] = outer
            continue
        if outer:
            outer.starts_tasks = True
        task_of[process.pid] = Task(launcher, process)
        tasks.append(task_of[process.pid])
    return tasks


def _numbering_launcher(process: Process, conventions: Dict[str, Json]) -> str:
    """Return the convention by which this process has a rank that it did not inherit, or an empty string."""
    env = process.environment
    inherited = next((each.environment for each in process.ancestors() if each.environment), {})
    new = []
    for name, convention in conventions.items():
        variables = [convention["rank"][0], *convention["job"]]
        if convention["mark"]:
            variables.append(convention["mark"])
        is_present = variables[0] in env and (not convention["mark"] or convention["mark"] in env)
        if is_present and any(env.get(variable) != inherited.get(variable) for variable in variables):
            new.append(name)
    # One launcher may set the variables of several: `srun --mpi=pmi2` also sets Hydra's.
    for name in new:
        if process.parent and _matches(conventions[name]["starter"], process.parent):
            return name
    return new[0] if new else ""


def _matches(pattern: Optional[str], process: Process) -> bool:
    if not pattern:
        return False
    arguments = " ".join(process.command[1:])
    names = [process.stat.name, *map(os.path.basename, process.command[:1])]
    return any(re.match(r"(?:{})(?![a-z_])".format(pattern), name + " " + arguments) for name in names)


def _is_launcher(process: Process, task: Task, conventions: Dict[str, Json]) -> bool:
    # A torchrun worker may well have `torchrun` among its arguments.
    starters = [each["starter"] for name, each in conventions.items() if name != task.launcher]
    if _OTHER_LAUNCHERS.match(process.stat.name) or any(_matches(starter, process) for starter in starters):
        return not _communicates(process)
    return process.stat.name == "ssh" and not task.launcher


def _communicates(process: Process) -> bool:
    return any(_COMMUNICATION_THREAD.match(thread.name) for thread in process.threads.values())


def _has_loaded(process: Process, library: "re.Pattern[str]") -> bool:
    return any(map(library.search, process.libraries))


def uses_mpi(process: Process) -> bool:
    return _has_loaded(process, _MPI_LIBRARY)


def _is_wrapper(process: Process) -> bool:
    """Tell a shell or a wrapper. A script has its own name, and its interpreter as the first word."""
    return bool(_WRAPPER.match(process.stat.name) or _WRAPPER.match(os.path.basename(process.command[0]).lstrip("-")))


def _find_ranks(
    task: Task, programs: List[Process], launches: bool, conventions: Dict[str, Json]
) -> List[Tuple[Process, Json]]:
    """Return the task's ranks. In a task that `launches` others, only a process that communicates is a rank."""
    place = _place(task, conventions)
    real = [process for process in programs if not _is_wrapper(process) and process.stat.name != "pt_data_worker"]
    communicating = [process for process in real if _communicates(process)]
    # Behind a launcher of MPI or torch, each task is one rank, whatever it starts.
    if task.launcher in ("", "slurm") and not launches:
        started = _numbered_by_script(real, place) or _spawned(real, communicating, place)
        if started:
            return started
    candidates = communicating or [process for process in real if uses_mpi(process)]
    if not candidates and not launches:
        candidates = [process for process in real if _has_loaded(process, _FRAMEWORK_LIBRARY)]
        if task.launcher:
            candidates = candidates or real or programs or task.processes
    return [(process, place) for process in candidates[:1]]


def _number(env: Env, names: List[str]) -> Optional[int]:
    value = next((env[name] for name in names if name in env), "")
    return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else None


def _place(task: Task, conventions: Dict[str, Json]) -> Json:
    """Return the `Rank` that the task's launcher gave it."""
    if not task.launcher:
        return {"number": None}
    convention, first = conventions[task.launcher], task.processes[0]
    env = first.environment
    # MASTER_ADDR is left out, since the first host may be given `localhost` and the others its name.
    names = convention["job"] or convention["master_port"]
    world = ".".join(env[name] for name in names if name in env) or launch_key(first) or env.get("SLURM_STEP_ID", "")
    return {
        "number": _number(env, convention["rank"]),
        "size": _number(env, convention["size"]),
        "world": "{} {}".format(task.launcher, world),
        "launcher": task.launcher,
    }


def _numbered_by_script(real: List[Process], place: Json) -> List[Tuple[Process, Json]]:
    """Return the ranks that got RANK from a script, or LOCAL_RANK from a first rank that started the others."""
    by_rank = _first_with_each_number(real, "RANK")
    if len(by_rank) > 1 or (by_rank and place["number"] is None):
        ranks = []
        for number, process in by_rank.items():
            env = process.environment
            world = "torch " + env.get("MASTER_PORT", "")
            ranks.append((process, {"number": number, "size": _number(env, ["WORLD_SIZE"]), "world": world}))
        return ranks
    by_local_rank = _first_with_each_number(real, "LOCAL_RANK")
    others = [process for number, process in by_local_rank.items() if number]
    if others and others[0].parent in real and 0 not in by_local_rank:
        by_local_rank[0] = others[0].parent
    if len(by_local_rank) < 2:
        return []
    return _numbered_in_order(by_local_rank, max(by_local_rank) + 1, place)


def _first_with_each_number(processes: List[Process], variable: str) -> Dict[int, Process]:
    found: Dict[int, Process] = {}
    for process in processes:
        number = _number(process.environment, [variable])
        if number is not None:
            found.setdefault(number, process)
    return found


def _spawned(real: List[Process], communicating: List[Process], place: Json) -> List[Tuple[Process, Json]]:
    """Return the ranks of `mp.spawn`, which have no variable. It starts them in the order of their numbers.

    They are told from a pool of workers by a process group, or the store for one, that they have and their parent has
    not. So they are not recognised until one of them has called `init_process_group`.
    """
    for parent in real:
        if parent in communicating:
            break
        children = [child for child in parent.children if child in real]
        first = next((child for child in children if child in communicating or _serves_store(child)), None)
        if first is None:
            continue
        siblings = [child for child in children if _without_numbers(child) == _without_numbers(first)]
        if len(siblings) > 1 or "--multiprocessing-fork" in first.command:
            return _numbered_in_order(dict(enumerate(siblings)), len(siblings), place)
    return []


def _serves_store(process: Process) -> bool:
    return any(thread.name.startswith("pt_tcpstore") for thread in process.threads.values())


def _without_numbers(process: Process) -> str:
    return re.sub(r"\d+", "", " ".join(process.command))


def _numbered_in_order(local_ranks: Dict[int, Process], count: int, place: Json) -> List[Tuple[Process, Json]]:
    first = (place["number"] or 0) * count
    size = place["size"] * count if place.get("size") else None
    shared = {"size": size, "world": place.get("world", "spawn"), "launcher": "spawn", "inferred": True}
    return [(process, dict(shared, number=first + index)) for index, process in local_ranks.items()]
