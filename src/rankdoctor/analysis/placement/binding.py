"""Which launcher binds a launch's ranks, and the masks that it would give them where they cannot be probed."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.analysis.job_files.text import request_of
from rankdoctor.analysis.placement.allocation import script_of
from rankdoctor.analysis.placement.launch_counts import count_processes, may_oversubscribe
from rankdoctor.analysis.placement.placement import Binder
from rankdoctor.engine.context import JobContext
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.wrappers.affinity import Affinity
from rankdoctor.model.report import Fix
from rankdoctor.text.counts import parse_count
from rankdoctor.text.cpu_lists import mask_as_list, parse_cpu_list
from rankdoctor.text.wording import counted
from rankdoctor.text.words import name_of

_OPEN_MPI_PLACEMENT = ("--cpus-per-proc", "--rankfile", "--cpu-set", "--cpu-list", "--npersocket", "--bind-to-socket")
_OPEN_MPI_POLICIES = ("hwloc_base_binding_policy", "hwloc_default_binding_policy", "bindto")


class Binding(NamedTuple):
    """What one launcher binds the processes that it starts to."""

    binder: Binder
    cores: int = 0
    """Each process has this many cores of its own."""
    cpus: int = 0
    """Each process has this many CPUs of its own."""
    masks: tuple[frozenset[int], ...] = ()
    """The processes take these masks in turn."""


def find_binding(context: JobContext, group: Group, variables: Mapping[str, str]) -> Binding | None:
    """Return the binding of the innermost launcher that is known to make one."""
    for at in reversed(range(len(group.launchers))):
        launcher = group.launchers[at]
        if isinstance(launcher, Affinity):
            return _by_wrapper(launcher)
        if isinstance(launcher, Srun):
            return find_srun_binding(launcher) or _by_forgetful_srun(context, group, launcher)
        if isinstance(launcher, OpenMpi) and (binding := _by_open_mpi(context, group, launcher, at)):
            return binding
        if isinstance(launcher, MpiLauncher) and (binding := _by_hydra(launcher, variables)):
            return binding
    return None


def _by_wrapper(launcher: Affinity) -> Binding | None:
    text = launcher.options.value("--physcpubind") or ""
    origin = text
    if name_of(launcher.words[0]) == "taskset":
        origin = launcher.options.rest[0]
        text = origin if launcher.options.has("--cpu-list") else mask_as_list(origin)
    cpus = parse_cpu_list(text)
    if not cpus:
        return None
    fix = Fix(f"leave {launcher.label} out, or give it a CPU for each rank and thread")
    return Binding(Binder(f"{launcher.label} is given `{origin}`", origin, (fix,)), masks=(cpus,))


def find_srun_binding(launcher: Srun) -> Binding | None:
    """Return the binding that `srun`'s own options ask for."""
    policy, size = launcher.options.value("--cpu-bind") or "", launcher.options.value("--cpus-per-task") or ""
    fixes = (Fix("give `srun` a `--cpus-per-task` of one CPU for each thread, and `--cpu-bind=cores`"),)
    if listed := re.search(r"(map|mask)_cpu:(\S+)", policy):
        entries = listed[2].split(",")
        masks = tuple(parse_cpu_list(each if listed[1] == "map" else mask_as_list(each)) for each in entries)
        binder = Binder(f"`srun` is given `--cpu-bind={policy}`", policy, fixes)
        return Binding(binder, masks=masks) if all(masks) else None
    if (count := parse_count(size)) and not re.search("no|socket|ldom", policy):
        return Binding(Binder(f"`srun` gives each task {counted(count, 'CPU')}", size, fixes), cpus=count)
    return None


def _by_forgetful_srun(context: JobContext, group: Group, launcher: Srun) -> Binding | None:
    """Return the binding to one CPU of an `srun` that does not inherit the job's `--cpus-per-task`."""
    request, env = request_of(context, group), launcher.launcher_env.env if launcher.launcher_env else {}
    if launcher.inherits_cpus or not request or (request.cpus_per_task or 1) < 2:
        return None
    if launcher.options.has("--cpus-per-task") or env.get("SRUN_CPUS_PER_TASK"):
        return None
    # Without one of these, the tasks share all of the job's CPUs.
    policy = launcher.options.value("--cpu-bind") or env.get("SLURM_CPU_BIND", "")
    hint = launcher.options.value("--hint") or request.options.get("--hint") or ""
    has_threads = launcher.options.has("--threads-per-core") or "--threads-per-core" in request.options
    is_bound = re.search("core|thread", policy) or (not policy and (has_threads or "multithread" in hint))
    if not (is_bound or launcher.options.has("--exact", "--exclusive")) or (
        launcher.modelled and not launcher.binds_tasks
    ):
        return None
    why = "from Slurm 22.05 to 23.02, `srun` does not inherit the job's `--cpus-per-task`, and gives each task one CPU"
    fix = context.fix(
        "repeat `--cpus-per-task` for `srun`", launcher, launcher.with_cpus_per_task(request.cpus_per_task or 1)
    )
    return Binding(Binder(why, "", (fix,)), cores=1)


def _by_open_mpi(context: JobContext, group: Group, launcher: OpenMpi, at: int) -> Binding | None:
    options, mapping = launcher.options, (launcher.setting("mapby") or "").lower()
    policy = options.value("--bind-to") or next(filter(None, map(launcher.setting, _OPEN_MPI_POLICIES)), "")
    if options.has(*_OPEN_MPI_PLACEMENT, "--bind-to-none") or "rankfile" in mapping or "pe-list" in mapping:
        return None
    wider = Fix("or give each rank a core for each thread, with `--map-by slot:PE=N`")
    if "pe=" in mapping:
        cores = parse_count(re.split("pe=|[:,]", mapping.partition("pe=")[2])[0])
        why = f"{launcher.label} is given `--map-by {launcher.setting('mapby')}`"
        binder = Binder(why, options.value("--map-by") or "", (Fix("set `PE` to the number of threads"),))
        return Binding(binder, cores=cores) if cores else None
    if (
        policy.lower().startswith(("core", "hwthread"))
        or options.has("--bind-to-core")
        or (not policy and mapping == "core")
    ):
        why = f"{launcher.label} is told to bind each rank to one core"
    elif (
        policy
        or not re.fullmatch(r"|node|slot|ppr:\d+:node", mapping)
        or may_oversubscribe(launcher)
        or (launcher.is_guessed and not re.search(r"(?i)open-?mpi|\bfoss\b|\bgompi\b", script_of(context, group).text))
    ):
        return None
    elif (count_processes(context, group, at + 1).copies or 3) <= 2:
        why = "Open MPI binds each rank to one core by default, when it starts one or two"
    else:
        return None
    unbound = launcher.with_options(["--bind-to", "none"], ["--bind-to", "--bind-to-core"])
    fixes = (context.fix("leave the ranks unbound", launcher, unbound), wider)
    return Binding(Binder(why, options.value("--bind-to") or "", fixes, launcher), cores=1)


def _by_hydra(launcher: MpiLauncher, variables: Mapping[str, str]) -> Binding | None:
    policy = launcher.options.value("-bind-to") or ""
    if found := re.fullmatch(r"(?:core|hwthread)(?::([1-9]\d{0,3}))?", policy):
        fix = Fix("give each rank a core for each thread, with `-bind-to core:N`")
        return Binding(
            Binder(f"{launcher.label} is given `-bind-to {policy}`", policy, (fix,)), cores=int(found[1] or 1)
        )
    if not launcher.is_guessed and launcher.kind != "intelmpi":
        return None
    fixes = (Fix("set `I_MPI_PIN_DOMAIN=omp`, which gives each rank a CPU for each thread"),)
    domain, listed = variables.get("I_MPI_PIN_DOMAIN", ""), variables.get("I_MPI_PIN_PROCESSOR_LIST", "")
    if domain == "core":
        return Binding(Binder("`I_MPI_PIN_DOMAIN=core` binds each rank to one core", domain, fixes), cores=1)
    if not domain and (cpus := parse_cpu_list(listed)):
        binder = Binder(f"`I_MPI_PIN_PROCESSOR_LIST={listed}` binds each rank to one of these CPUs", listed, fixes)
        return Binding(binder, masks=tuple(frozenset([cpu]) for cpu in sorted(cpus)))
    return None


def predict_masks(binding: Binding, processes: int, threads_per_core: int) -> list[frozenset[int]]:
    """Return a mask for each process that the launcher starts on a host. Unless it lists CPUs, they count from 0."""
    if binding.masks:
        return [binding.masks[at % len(binding.masks)] for at in range(processes)]
    size = min(binding.cpus or binding.cores * threads_per_core, 1024)
    return [frozenset(range(at * size, (at + 1) * size)) for at in range(processes)]
