"""Which launcher binds a launch's ranks, and the masks that it would give them where they cannot be probed."""

import re
from collections.abc import Mapping
from typing import NamedTuple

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
            return _by_srun(launcher)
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


def _by_srun(launcher: Srun) -> Binding | None:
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
