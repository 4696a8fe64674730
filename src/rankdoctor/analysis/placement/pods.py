"""The ranks that a manifest's launchers start, compared with its pods' slots and GPUs."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankdoctor.analysis.job_files.text import attach_to_line, model_of
from rankdoctor.analysis.placement.launch_counts import may_oversubscribe
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.pods.manifests import resource_of, role_at, started_in
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.hosts import total_slots
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.python.horovodrun import Horovodrun
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.counts import divide_up, parse_count
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent, standing_for, verbatim
from rankdoctor.text.wording import counted

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource


def fix_count(title: str, word: str, value: int) -> Fix:
    """Return a fix that replaces the number `word` with `value`."""
    span = verbatim(word)
    return Fix(title, edits=(span.edit(str(value)),) if span else ())


def mpi_launches(context: JobContext) -> Iterator[tuple["Resource", Group, MpiLauncher]]:
    """Yield the MPI launches that start one program on the operator's hosts, and are fully understood."""
    resource = resource_of(context)
    for group in context.job.groups if resource and resource.workers else ():
        for launcher, _ in group.each(MpiLauncher):
            # Horovod writes the operator's hostfile out as a list.
            has_hostfile = any(each.options.has("--hostfile") for each, _ in group.each(Horovodrun))
            is_plain = (
                len(launcher.branches) == 1
                and not launcher.unknown
                and (has_hostfile or not launcher.options.has("--host", "-hosts"))
            )
            if resource and is_plain and launcher.named_hosts[0] and started_in(context, group) is not resource.workers:
                yield resource, group, launcher


def pod_placements(context: JobContext) -> list[Placement]:
    """Return the placement of each launch in a manifest."""
    return context.cached(_pod_placements)


def _pod_placements(context: JobContext) -> list[Placement]:
    resource = resource_of(context)
    if not resource or not context.model:
        return []
    found = []
    processes = resource.processes.text if resource.processes else ""
    for _, group, launcher in mpi_launches(context):
        sizes = [each.values[-1] for each in launcher.options.all("--np", "-np", "--npernode", "-ppn", "--map-by")]
        if (
            group.numbering is launcher
            and launcher.modelled is None
            and not any(re.search(r"ppr:\d+:(?!node)", v) for v in sizes)
        ):
            most = max(Counter(rank.host for rank in launcher.ranks[0]).values(), default=0)
            words = (launcher.options.value("--npernode", "-ppn"), processes, launcher.options.value("--np", "-np"))
            word = next((each for each in words if each and parse_count(each) == most), "")
            found.append(_of_launch(context, group, most, word))
    for group in context.job.groups:
        agent = group.numbering
        if isinstance(agent, Torchrun) and (
            count := parse_count(value := agent.elastic_config().value("nproc_per_node"))
        ):
            found.append(_of_launch(context, group, count, value or ""))
    launchers = [launcher for group in context.job.groups for launcher in group.launchers[1:] if launcher.convention]
    if not found and all(map(_follows_operator, launchers)) and parse_count(processes):
        # A launcher in a script or an entrypoint is assumed to use the operator's count too.
        roles = [each for each in resource.containers if each in resource.roles and resource.workers in (None, each)]
        found += [_in_pod(role, int(processes), processes) for role in roles]
    return found


def _of_launch(context: JobContext, group: Group, ranks: int, origin: str) -> Placement:
    modelled_env = model_of(context).modelled_env(group.path)
    placement = _in_pod(role_at(modelled_env), ranks, origin)
    variables = {**placement.variables, **modelled_env.env.values}
    return placement._replace(group=group, launcher=group.numbering, variables=variables)


def _in_pod(role: "Container", ranks: int, origin: str) -> Placement:
    # A privileged container sees all of its node's GPUs.
    gpus = None if role.node["securityContext.privileged"].is_true else role.gpus
    return Placement(
        ranks=ranks,
        ranks_origin=origin,
        cpus=role.node["resources.limits.cpu"].count(None),
        gpus=gpus,
        gpus_origin=standing_for(str(gpus), (role.gpu_limit or role.node).label) if gpus else None,
        variables={each.name: each.value for each in role.settings},
        expects_gpu_per_rank=True,
        role=role,
    )


def _follows_operator(launcher: Launcher) -> bool:
    if isinstance(launcher, Deepspeed):
        return launcher.options.has("--hostfile") and not launcher.options.has("--num_gpus", "--include", "--exclude")
    return (
        isinstance(launcher, Torchrun)
        and not launcher.unknown
        and launcher.elastic_config().value("nproc_per_node") is None
    )


def attach_to_launch(context: JobContext, finding: Finding, group: Group | None, *words: str | None) -> Finding:
    """Attach the finding to its launch line, if the file has that line."""
    return attach_to_line(context, group, finding, *words) if group else finding


def span_for(context: JobContext, word: str | None, group: Group | None) -> Span:
    """Return where `word` is written, or else the launch line, or else the whole resource."""
    assert context.model is not None
    return extent(word or "") or (context.model.span_of(group) if group else context.model.workload.span)


def gpu_limit_evidence(role: "Container") -> Evidence:
    return (role.gpu_limit or role.node).label.evidence(f"gives {role.name} {counted(role.gpus or 0, 'GPU')}")


def find_pod_slot_shortages(context: JobContext) -> Iterator[Finding]:
    """Yield the `too-few-slots` findings of a manifest. Open MPI 4.1 and 5.0 both refuse these launches."""
    for resource, group, launcher in mpi_launches(context):
        hosts = launcher.hosts(0)
        slots = total_slots(hosts)
        if (
            not isinstance(launcher, OpenMpi)
            or not slots
            or launcher.options.has("--host", "--add-host", "--add-hostfile")
        ):
            continue
        size_word, each_word = launcher.options.value("--np"), launcher.options.value("--npernode")
        size, each, slots_per_pod = parse_count(size_word), parse_count(each_word), slots // len(hosts)
        oversubscribes = may_oversubscribe(launcher)
        pods = counted(len(hosts), "pod")
        evidence = [
            _evidence_at(resource.processes, f"gives each pod {counted(slots_per_pod, 'slot')}"),
            _replicas(resource, pods),
        ]
        if size and each and size > each * len(hosts):
            title = f"{launcher.label} is asked for {size} ranks, but for only {each} in each of {pods}"
            word, evidence = size_word, evidence[1:]
            fix = fix_count("start fewer ranks", size_word or "", each * len(hosts))
        elif size and size > slots and not oversubscribes:
            title = f"{launcher.label} is asked for {size} ranks, and has {counted(slots, 'slot')}"
            word, fix = size_word, fix_count("start one rank for each slot", size_word or "", slots)
        elif each and each > slots_per_pod and size_word is None and not oversubscribes:
            title = (
                f"{launcher.label} is asked for {each} ranks in each pod, which has {counted(slots_per_pod, 'slot')}"
            )
            word, fix = each_word, fix_count("start one rank for each slot", each_word or "", slots_per_pod)
        else:
            continue
        fixes = [fix, Fix("give the job more workers, or more slots in each")]
        wanted, gpus = each or divide_up(size or 0, len(hosts)), resource.workers and resource.workers.gpus
        if resource.processes and slots_per_pod < wanted <= (gpus or 0):
            fixes.insert(0, fix_count(f"give each pod {wanted} slots", resource.processes.text, wanted))
        yield attach_to_launch(
            context,
            build_finding("mpi", "error", title, evidence, fixes, at=span_for(context, word, group)),
            group,
            word,
        )


def _evidence_at(node: "Node | None", text: str) -> Evidence:
    return node.label.evidence(text) if node else Evidence(f"the operator's default {text}")


def _replicas(resource: "Resource", pods: str) -> Evidence:
    workers = next(each for each in resource.containers if each is resource.workers)
    return _evidence_at(workers.counted_by, f"makes {pods} for ranks")
