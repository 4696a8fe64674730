"""Places each launch's ranks and threads on CPUs: by their real masks if they were probed, or else by the request."""

import re
from collections.abc import Iterator, Mapping

from rankdoctor.analysis.gpu.job import VISIBLE
from rankdoctor.analysis.placement.allocation import (
    admission_of,
    counted_request,
    is_probed,
    requested_cpus,
    script_of,
)
from rankdoctor.analysis.placement.binding import find_binding, predict_masks
from rankdoctor.analysis.placement.launch_counts import HOST_OPTIONS, LaunchCounts, count_launch, ranks_per_agent
from rankdoctor.analysis.placement.placement import Placement, RankCpus, Threads
from rankdoctor.analysis.placement.programs import RankProgram, program_of
from rankdoctor.analysis.placement.threads import count_threads, first_places, listed_cpus
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.jobfiles.launchers import Pod
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.values import expand_node_counts
from rankdoctor.text.counts import parse_count
from rankdoctor.text.cpu_lists import parse_cpu_list

_MOST_MASKS = 1024


def cpu_placements(context: JobContext) -> list[Placement]:
    """Return a placement for each host of a probed launch, and one for the busiest node of any other launch."""
    return context.cached(_cpu_placements)


def _cpu_placements(context: JobContext) -> list[Placement]:
    hosts: dict[Group, dict[str, list[HostContext]]] = {}
    for host in context.hosts:
        hosts.setdefault(host.group, {}).setdefault(host.name, []).append(host)
    placements: list[Placement] = []
    for group in context.job.groups:
        if group.program.opaque or not group.program.words or any(group.each(Pod)):
            continue
        if is_probed(context, group):
            placements += _probed(context, group, hosts[group])
        elif not context.probe_results[group].breakdown and (placement := _requested(context, group)):
            placements.append(placement)
    return placements


def _probed(context: JobContext, group: Group, hosts: dict[str, list[HostContext]]) -> Iterator[Placement]:
    program, first = program_of(context, group), next(iter(hosts.values()))[0].view
    binding = find_binding(context, group, first.env)
    for name, (host, *others) in hosts.items():
        counts, variables = host.view.facts.cpu_counts, host.view.env
        if counts is None:
            continue
        threads = count_threads(program, variables)
        ranks = tuple(
            RankCpus(rank.number, parse_cpu_list(rank.cpus), threads.each if threads else 1, _gpus(view.env, rank.own))
            for view in (host.view, *(each.view for each in others))
            for rank in view.ranks
        )
        used = len(frozenset().union(*{rank.cpus for rank in ranks}))
        granted = set(expand_node_counts(variables.get("SLURM_JOB_CPUS_PER_NODE", "")))
        cpus = max(granted, default=counts.allowed)
        if cpus < used <= cpus * counts.per_core:
            cpus = used  # This Slurm counts cores, and gives the job their hardware threads too.
        if not threads and (runtime := program.threading_runtime) and has_default_threads(variables, ranks):
            threads = Threads(len(ranks[0].cpus), f"{runtime}, since OMP_NUM_THREADS is not set,", "")
            ranks = tuple(rank._replace(threads=len(rank.cpus)) for rank in ranks)
        placement = Placement(
            ranks=len(ranks),
            ranks_origin="",
            cpus=cpus,
            gpus=parse_count(variables.get("SLURM_GPUS_ON_NODE")) or host.view.facts.gpus or None,
            gpus_origin=None,
            variables=variables,
            expects_gpu_per_rank=isinstance(group.numbering, PythonLauncher),
            group=group,
            launcher=group.numbering,
            name=name,
            threads=threads,
            masks=ranks,
            binder=binding.binder if binding else None,
            bindable=min(*granted, counts.online) if granted else counts.allowed,
            threads_per_core=counts.per_core,
        )
        yield _bound_by_openmp(placement, program)


def has_default_threads(variables: Mapping[str, str], ranks: tuple[RankCpus, ...]) -> bool:
    """Tell whether ranks share a mask of several CPUs, and nothing keeps each from starting a thread for every one."""
    is_limited = any(value for name, value in variables.items() if name.endswith(("_NUM_THREADS", "OMP_THREAD_LIMIT")))
    masks = [rank.cpus for rank in ranks if len(rank.cpus) > 1]
    return not is_limited and len(set(masks)) < len(masks)


def _gpus(common: Mapping[str, str], own: Mapping[str, str]) -> str | None:
    names = (VISIBLE, "ROCR_VISIBLE_DEVICES")
    return next((env[name] for name in names for env in (own, common) if name in env), None)


def _requested(context: JobContext, group: Group) -> Placement | None:
    request, program = counted_request(context, group), program_of(context, group)
    counts, each = count_launch(context, group)
    processes = _processes_on_a_node(counts, request)
    variables = _variables(context, group, program)
    if not processes or not each or variables is None:
        return None
    admission, threads = admission_of(group), count_threads(program, variables)
    if threads and not context.model and re.search(r"\bnproc\b(?!-)", script_of(context, group).commands):
        threads = None  # The replay has counted the CPUs of this host, and not those of the job.
    cpus = requested_cpus(request, admission) if request else None
    binding = find_binding(context, group, variables)
    per_core = max((kind.threads_per_core for kind in admission.nodes), default=1)
    if not admission.nodes and (binding or threads) and script_of(context, group).counts_on_hyperthreads:
        per_core = 2
    if cpus and binding and max(processes * binding.cpus, len(frozenset().union(*binding.masks))) > cpus:
        cpus = None  # The launch line counts on a cluster that grants more than the request says.
    # Behind a wrapper script, each rank may have values of its own.
    inner = group.launchers[group.launchers.index(counts.launcher) :] if counts.launcher else []
    is_wrapped = any(isinstance(launcher, ShellTextLauncher) for launcher in inner)
    masks: list[frozenset[int]] = []
    if processes * each <= _MOST_MASKS and not is_wrapped:
        masks = predict_masks(binding, processes, per_core) if binding else [frozenset()] * processes
    placement = Placement(
        ranks=processes * each,
        ranks_origin=ranks_per_agent(group) or counts.origin or "",
        cpus=cpus,
        gpus=parse_count(counts.gpus),
        gpus_origin=counts.gpus,
        variables=variables,
        expects_gpu_per_rank=isinstance(group.numbering, PythonLauncher),
        group=group,
        launcher=group.numbering,
        threads=threads,
        masks=tuple(RankCpus(None, mask, threads.each if threads else 1) for mask in masks for _ in range(each)),
        binder=binding.binder if binding else None,
        bindable=cpus,
        threads_per_core=per_core,
        is_whole_job=bool(request and not request.nodes and (request.tasks or 1) > 1),
    )
    return _bound_by_openmp(placement, program)


def _processes_on_a_node(counts: LaunchCounts, request: JobRequest | None) -> int | None:
    """Return the processes on the busiest node. If Slurm chooses the number of nodes, return those of the whole job."""
    launcher = counts.launcher
    if launcher is None:
        return 1
    if request and not request.nodes and request.tasks:
        return counts.copies
    is_local = isinstance(launcher, MpiLauncher) and not launcher.options.has(*HOST_OPTIONS) and not launcher.managed
    return counts.per_node or (counts.copies if is_local else None)


def _variables(context: JobContext, group: Group, program: RankProgram) -> Mapping[str, str] | None:
    if context.model:
        return context.model.modelled_env(group.path).env.values
    return program.host.view.env if program.host else None


def _bound_by_openmp(placement: Placement, program: RankProgram) -> Placement:
    """Narrow the ranks' masks to the CPUs that OpenMP binds their threads to. It does that after a rank has started."""
    masks, variables = placement.masks, placement.variables
    if listed := listed_cpus(program, variables):
        cpus, binder = listed
        # OpenMP ignores the CPUs that are outside the rank's mask.
        narrowed = [(rank.cpus & cpus or rank.cpus) if placement.name else cpus for rank in masks]
    elif placement.threads and (places := first_places(program, variables, placement.threads.each)):
        count, binder = places
        size = count * (placement.threads_per_core if variables.get("OMP_PLACES") == "cores" else 1)
        narrowed = [frozenset(sorted(rank.cpus)[:size]) for rank in masks]
        if count < placement.threads.each and not placement.name:
            narrowed = [frozenset(range(at * size, (at + 1) * size)) for at in range(len(masks))]
    else:
        return placement
    if narrowed == [rank.cpus for rank in masks]:
        return placement
    return placement._replace(
        masks=tuple(rank._replace(cpus=cpus) for rank, cpus in zip(masks, narrowed, strict=True)), binder=binder
    )
