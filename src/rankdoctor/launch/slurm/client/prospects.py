"""Decides whether a pending job can start. It asks nothing: all facts are passed in.

`never` needs an obstacle in the facts, in every partition that the job may use, and no word from the scheduler
against it. An administrator or a QOS can exempt a job from a limit, and nothing shows that for certain, so a limit
counts only when Slurm's own reason is about that kind of limit. Anything less is `unsure`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from rankdoctor.data.slurm_reasons import Reason, explain_reason
from rankdoctor.launch.slurm.client.limits import find_account_obstacles, find_partition_obstacles
from rankdoctor.launch.slurm.client.node_fit import find_node_obstacles
from rankdoctor.model.slurm_job import Capacity, Obstacle, Prospect, SlurmJob

_GRAVITY = {"waiting": 0, "unsure": 1, "blocked": 2, "never": 3}
_EXEMPTIBLE_TOPICS = ("partition", "qos", "association")
_CONDITION = re.compile(r"(\w+):(\d+(?:_\d+|_\*)?)(?:\+\d+)?(?:\((\w+)\))?")


def assess_all(pending: Sequence[SlurmJob], capacity: Capacity) -> dict[str, Prospect]:
    """Assess the pending parts of one job, by id. The components of a heterogeneous job share the worst verdict."""
    # The tasks of an array nearly always ask for the same, and measuring that against every node takes time.
    placements: dict[str, list[Obstacle]] = {}
    prospects = {}
    for job in pending:
        key = repr((job.request, job.partitions, job.qos, job.account, job.reason, job.expected_start is None))
        if key not in placements:
            placements[key] = find_placement_obstacles(job, capacity, partial(_weigh, job=job))
        prospects[job.id] = _assess(job, capacity, placements[key])

    if any(job.component is not None for job in pending):
        worst_id, worst = max(prospects.items(), key=lambda item: _GRAVITY[item[1].verdict])
        shared = tuple(replace(each, title=f"in component {worst_id}, {each.title}") for each in worst.obstacles)
        for job_id, prospect in prospects.items():
            if _GRAVITY[prospect.verdict] < _GRAVITY[worst.verdict]:
                prospects[job_id] = replace(prospect, verdict=worst.verdict, obstacles=shared + prospect.obstacles)
    return prospects


def _reason_of(job: SlurmJob) -> Reason:
    return explain_reason(job.reason) or Reason("", f"Slurm gives the reason `{job.reason}`", "unsettled")


def _scontrol_id(job: SlurmJob) -> str:
    return str(job.base_id) if "[" in job.id else job.id


def _assess(job: SlurmJob, capacity: Capacity, placement: list[Obstacle]) -> Prospect:
    reason = _reason_of(job)
    advice = reason.advice.replace("JOBID", _scontrol_id(job))
    obstacles = [*_find_dependency_obstacles(job, capacity.queue), *placement]
    if job.is_held:
        is_explained = "hold" in reason.topics
        obstacles.append(
            Obstacle(
                topic="hold",
                effect="blocked",
                title=reason.meaning if is_explained else "the job is on hold",
                evidence=(f"its priority is 0, with the reason `{job.reason}`",),
                change=advice if is_explained else f"release it with `scontrol release {_scontrol_id(job)}`",
            )
        )
    obstacles.sort(key=lambda obstacle: -_GRAVITY[obstacle.effect])
    prospect = Prospect(verdict="unsure", meaning=reason.meaning, advice=advice, obstacles=tuple(obstacles))
    if obstacles:
        return replace(prospect, verdict=obstacles[0].effect)
    is_measured = None not in (capacity.partitions, capacity.nodes, capacity.qos, capacity.associations)
    if "association" in reason.topics:
        # With `PrivateData`, a user is not shown the limits of the accounts themselves.
        is_measured = is_measured and any(not each.user for each in capacity.associations or ())
    if reason.outlook == "passes" or (reason.outlook == "passes-if-it-fits" and is_measured):
        return replace(prospect, verdict="waiting")
    return prospect


def find_placement_obstacles(
    job: SlurmJob, capacity: Capacity, weigh: Callable[[Obstacle], Obstacle | None]
) -> list[Obstacle]:
    """Return what keeps the job out of every one of its partitions, or nothing if one of them is open to it.

    `weigh` weakens or drops each obstacle in the light of what the scheduler itself has said.
    """
    by_partition = []
    for name in job.partitions:
        partition = (capacity.partitions or {}).get(name)
        if partition is None:
            return []
        found = [*find_partition_obstacles(job, partition, capacity), *find_account_obstacles(job, partition, capacity)]
        if capacity.nodes is not None:
            found += find_node_obstacles(job, partition, capacity.nodes)
        by_partition.append(list(filter(None, map(weigh, found))))
    if not by_partition or not all(by_partition):
        return []
    # The job starts wherever it can, so no obstacle weighs more than the worst one of the most open partition.
    effects = [max((each.effect for each in found), key=_GRAVITY.__getitem__) for found in by_partition]
    ceiling = min(effects, key=_GRAVITY.__getitem__)
    obstacles = dict.fromkeys(obstacle for found in by_partition for obstacle in found)
    return [replace(each, effect=min(each.effect, ceiling, key=_GRAVITY.__getitem__)) for each in obstacles]


def _weigh(obstacle: Obstacle, job: SlurmJob) -> Obstacle:
    """Weaken an obstacle that the scheduler contradicts, or that it would have to confirm."""
    is_planned = job.reason == "Priority" and job.expected_start is not None
    is_contradicted = is_planned or (job.reason == "Resources" and obstacle.effect == "never")
    needs_confirming = obstacle.effect == "never" and obstacle.topic in _EXEMPTIBLE_TOPICS
    if is_contradicted or (needs_confirming and obstacle.topic not in _reason_of(job).topics):
        doubt = f"Slurm's own reason, `{job.reason}`, does not confirm this"
        return replace(obstacle, effect="unsure", evidence=(*obstacle.evidence, doubt))
    return obstacle


def _find_dependency_obstacles(job: SlurmJob, queue: Sequence[SlurmJob]) -> Iterator[Obstacle]:
    """Yield an obstacle if a condition has failed, in this job or in a chain of jobs that it waits for."""
    causes = _trace_dependencies(job, queue)
    if not causes:
        return
    culprit = causes[0]
    if culprit is not job and not _has_failed_dependency(culprit):
        yield Obstacle(
            topic="dependency",
            effect="blocked" if culprit.is_held else "unsure",
            title=f"it waits for job {culprit.id}, and for that job {_reason_of(culprit).meaning}",
            evidence=(f"its dependency is `{job.request.dependency}`",),
            change=f"run `rankdoctor inspect {_scontrol_id(culprit)}` to see what that job needs",
        )
        return
    subject = "it" if culprit is job else f"it waits for job {culprit.id}, which"
    yield Obstacle(
        topic="dependency",
        effect="never",
        title=f"{subject} has a dependency that can no longer be met",
        evidence=tuple(
            f"job {each.id} has the dependency `{each.request.dependency}` and the reason `{each.reason}`"
            for each in {job.id: job, culprit.id: culprit}.values()
        ),
        change=(
            "submit the chain again, or drop the condition with "
            f"`scontrol update JobId={_scontrol_id(culprit)} Dependency=`"
        ),
    )


def _has_failed_dependency(job: SlurmJob) -> bool:
    if job.reason == "DependencyNeverSatisfied":
        return True
    failed = [condition.endswith("(failed)") for condition in re.split("[,?]", job.request.dependency)]
    return all(failed) if "?" in job.request.dependency else any(failed)


def _trace_dependencies(job: SlurmJob, queue: Sequence[SlurmJob]) -> list[SlurmJob]:
    """Return the stuck jobs at the far end of the job's dependencies, with those that can never start first."""
    if _has_failed_dependency(job):
        return [job]
    waiting: dict[str, list[SlurmJob]] = {}
    for other in queue:
        if other.phase == "pending":
            for name in {other.id, str(other.base_id), f"{other.base_id}_*"}:
                waiting.setdefault(name, []).append(other)

    causes = []
    seen = {job.id}
    frontier = [job]
    while frontier:
        dependency = frontier.pop().request.dependency
        # Any one of the conditions joined by `?` is enough, and `aftercorr` waits for a single task of an array.
        conditions = [] if "?" in dependency else _CONDITION.findall(dependency)
        for other in (each for kind, name, _ in conditions if kind != "aftercorr" for each in waiting.get(name, [])):
            if other.id in seen:
                continue
            seen.add(other.id)
            if _has_failed_dependency(other) or _reason_of(other).outlook in ("needs-somebody", "unsettled"):
                causes.append(other)
            frontier.append(other)
    return sorted(causes, key=lambda other: (not _has_failed_dependency(other), not other.is_held))
