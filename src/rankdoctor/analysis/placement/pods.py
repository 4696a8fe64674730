"""The ranks that a manifest's launchers start, against its pods' slots and GPUs."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.analysis.gpu.job import counted
from rankdoctor.analysis.job_files.text import fault, on_line
from rankdoctor.analysis.placement.launch_counts import may_oversubscribe
from rankdoctor.analysis.pods.manifests import resource_of, role_at, started_in
from rankdoctor.engine.context import Scene
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Hop
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.mpi.hosts import number, total_slots
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.python.horovodrun import Horovodrun
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent, verbatim

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource

_USES_NCCL = re.compile(r"(?i)nccl|_perf$")


class Crowd(NamedTuple):
    """The ranks in the fullest pod of one role."""

    role: "Container"
    ranks: int
    word: str
    """The number that decides it, as it is written."""
    group: Group | None = None
    """None where the launch is not in the file."""
    hop: Hop | None = None


def renumbered(title: str, word: str, value: int) -> Fix:
    span = verbatim(word)
    return Fix(title, edits=(span.edit(str(value)),) if span else ())


def _torch_value(hop: Torchrun, name: str) -> str | None:
    return hop.options.value(f"--{name}") or hop.env.get(f"PET_{name.upper()}")


def mpi_launches(scene: Scene) -> Iterator[tuple["Resource", Group, MpiHop]]:
    """Those that start one program on the operator's hosts, and are wholly understood."""
    resource = resource_of(scene)
    for group in scene.job.groups if resource and resource.workers else ():
        for hop, _ in group.each(MpiHop):
            # Horovod writes the operator's hostfile out as a list.
            has_file = any(each.options.has("--hostfile") for each, _ in group.each(Horovodrun))
            is_plain = (
                len(hop.branches) == 1 and not hop.unknown and (has_file or not hop.options.has("--host", "-hosts"))
            )
            if resource and is_plain and hop.named_hosts[0] and started_in(scene, group) is not resource.workers:
                yield resource, group, hop


def crowds(scene: Scene) -> list[Crowd]:
    return scene.shared(_crowds)


def _crowds(scene: Scene) -> list[Crowd]:
    resource = resource_of(scene)
    if not resource or not scene.model:
        return []
    found = []
    processes = resource.processes.text if resource.processes else ""
    for _, group, hop in mpi_launches(scene):
        sizes = [each.values[-1] for each in hop.options.all("--np", "-np", "--npernode", "-ppn", "--map-by")]
        if (
            group.numbering is hop
            and hop.modelled is None
            and not any(re.search(r"ppr:\d+:(?!node)", v) for v in sizes)
        ):
            most = max(Counter(rank.host for rank in hop.ranks[0]).values(), default=0)
            words = (hop.options.value("--npernode", "-ppn"), processes, hop.options.value("--np", "-np"))
            word = next((each for each in words if each and number(each) == most), "")
            found.append(Crowd(role_at(scene.model.ground(group.path)), most, word, group, hop))
    for group in scene.job.groups:
        agent = group.numbering
        if isinstance(agent, Torchrun) and (count := number(value := _torch_value(agent, "nproc_per_node"))):
            found.append(Crowd(role_at(scene.model.ground(group.path)), count, value or "", group, agent))
    launchers = [hop for group in scene.job.groups for hop in group.hops[1:] if hop.convention]
    if not found and all(map(_follows_operator, launchers)) and number(processes):
        # A launcher in a script or an entrypoint is taken to follow it too.
        roles = [each for each in resource.containers if each in resource.roles and resource.workers in (None, each)]
        found += [Crowd(role, int(processes), processes) for role in roles]
    return found


def _follows_operator(hop: Hop) -> bool:
    if isinstance(hop, Deepspeed):
        return hop.options.has("--hostfile") and not hop.options.has("--num_gpus", "--include", "--exclude")
    return isinstance(hop, Torchrun) and not hop.unknown and _torch_value(hop, "nproc_per_node") is None


def placed(scene: Scene, finding: Finding, group: Group | None, *words: str | None) -> Finding:
    return on_line(scene, group, finding, *words) if group else finding


def place_of(scene: Scene, word: str | None, group: Group | None) -> Span:
    assert scene.model is not None
    return extent(word or "") or (scene.model.span_of(group) if group else scene.model.workload.span)


def gpus_given(role: "Container") -> Evidence:
    return (role.gpu_limit or role.node).label.evidence(f"gives {role.name} {counted(role.gpus or 0, 'GPU')}")


def beyond_gpus(scene: Scene) -> Iterator[Finding]:
    """For `too-few-gpus`."""
    for role, ranks, word, group, hop in crowds(scene):
        names = [each.name for each in role.settings]
        # A privileged container sees all of its node's GPUs.
        sees_more = role.node["securityContext.privileged"].is_true or any(n.startswith("CUDA_MPS_") for n in names)
        if not role.gpus or ranks <= role.gpus or sees_more:
            continue
        words = [*names, *(hop.words if hop else ())]
        sign = next((each for each in words if _USES_NCCL.search(each)), None) if group else None
        severity: Severity = "error" if sign and not any("gloo" in each.lower() for each in words) else "warning"
        harm = "the job fails if it uses NCCL, or selects GPUs by local rank"
        if severity == "error":
            harm = f"`{sign}` shows that the job uses NCCL, which refuses two ranks on one GPU"
        fix = renumbered(f"start {counted(role.gpus, 'rank')} in each pod, one for each GPU", word, role.gpus)
        title = f"{role.name} has {ranks} ranks for {counted(role.gpus, 'GPU')}"
        fixes = [fix, Fix(f"give {role.name} {ranks} GPUs")]
        place = place_of(scene, word, group)
        yield placed(
            scene,
            fault(severity, title, place, [gpus_given(role), harm], fixes, category="gpu-assignment"),
            group,
            word,
        )


def beyond_slots(scene: Scene) -> Iterator[Finding]:
    """For `too-few-slots`. Open MPI 4.1 and 5.0 refuse these launches alike."""
    for resource, group, hop in mpi_launches(scene):
        hosts = hop.hosts(0)
        slots = total_slots(hosts)
        if not isinstance(hop, OpenMpi) or not slots or hop.options.has("--host", "--add-host", "--add-hostfile"):
            continue
        size_word, each_word = hop.options.value("--np"), hop.options.value("--npernode")
        size, each, room = number(size_word), number(each_word), slots // len(hosts)
        free = may_oversubscribe(hop)
        pods = counted(len(hosts), "pod")
        has = [_said(resource.processes, f"gives each pod {counted(room, 'slot')}"), _replicas(resource, pods)]
        if size and each and size > each * len(hosts):
            title = f"{hop.label} is asked for {size} ranks, but for only {each} in each of {pods}"
            word, has, fix = size_word, has[1:], renumbered("start fewer ranks", size_word or "", each * len(hosts))
        elif size and size > slots and not free:
            title = f"{hop.label} is asked for {size} ranks, and has {counted(slots, 'slot')}"
            word, fix = size_word, renumbered("start one rank for each slot", size_word or "", slots)
        elif each and each > room and size_word is None and not free:
            title = f"{hop.label} is asked for {each} ranks in each pod, which has {counted(room, 'slot')}"
            word, fix = each_word, renumbered("start one rank for each slot", each_word or "", room)
        else:
            continue
        fixes = [fix, Fix("give the job more workers, or more slots in each")]
        wanted, gpus = each or -(-(size or 0) // len(hosts)), resource.workers and resource.workers.gpus
        if resource.processes and room < wanted <= (gpus or 0):
            fixes.insert(0, renumbered(f"give each pod {wanted} slots", resource.processes.text, wanted))
        yield placed(
            scene, fault("error", title, place_of(scene, word, group), has, fixes, category="mpi"), group, word
        )


def _said(node: "Node | None", text: str) -> Evidence:
    return node.label.evidence(text) if node else Evidence(f"the operator's default {text}")


def _replicas(resource: "Resource", pods: str) -> Evidence:
    workers = next(each for each in resource.containers if each is resource.workers)
    return _said(workers.counted_by, f"makes {pods} for ranks")
