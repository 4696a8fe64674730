"""Judges a sample of a job, live or from dump files."""

from rankdoctor.analysis.hang.causes import group_views, hosts_of, name_call, numbers_of
from rankdoctor.analysis.hang.collectives import build_graph, read_ras
from rankdoctor.analysis.hang.conditions import count_transferred_bytes
from rankdoctor.analysis.hang.deadlocks import find_mismatches, judge_deadlock, judge_idle_ranks
from rankdoctor.analysis.hang.diagnosis import Cause, Diagnosis, JobState, RankState, StackGroup
from rankdoctor.analysis.hang.holdups import find_holdups
from rankdoctor.analysis.hang.launch import Launch
from rankdoctor.analysis.hang.places import Places
from rankdoctor.analysis.hang.ranks import RankView, presume_waits, view_worlds
from rankdoctor.analysis.hang.signs import find_odd_ranks
from rankdoctor.analysis.hang.straggler import find_straggler
from rankdoctor.analysis.hang.wording import say
from rankdoctor.model.live import JobSample

_SEVERITIES = ("error", "warning", "note")
_STATES: tuple[JobState, ...] = ("hung", "undecided", "progressing")
_MOST_RANKS = 1 << 20
"""A size comes from a variable that may hold anything."""


def diagnose(sample: JobSample, silent_seconds: float | None = None, has_every_host: bool = False) -> Diagnosis:
    """Tell whether the job is hung, and which ranks hold it up.

    `silent_seconds` is the age of the job's newest output, if the caller knows it better than the sample does.
    `has_every_host` says that the job has no other hosts than the sample's, as is known of a Slurm job.
    A rank from a dump file is a `Process` with a `rank` and `collectives`, and no threads.
    """
    places = Places(sample.stacks)
    if silent_seconds is None:
        silent_seconds = _measure_silence(sample)
    verdicts: list[tuple[JobState, str]] = []
    causes: list[Cause] = []
    groups: list[StackGroup] = []
    unexamined = [f"{host.name} gave no sample: {host.reason}" for host in sample.silent]
    for world, views in view_worlds(sample, places).items():
        size = min(max(max(view.rank.size or 0, (view.number or 0) + 1) for view in views), _MOST_RANKS)
        if views[0].number is None:
            size = 0
        counted = read_ras(views, sample)
        graph = build_graph(views, size, places)
        graph.exchanges = graph.exchanges or counted
        presume_waits(views, sample)
        launch = Launch(views, size, graph, sample, silent_seconds, has_every_host)
        found = _find_causes(launch)
        causes += found
        verdicts.append(_judge_state(launch, found))
        groups += _group_stacks(views, found, world)
        unseen = launch.absent - launch.gone
        unseen |= {view.number or 0 for view in views if view.condition.state == "unknown" and not view.is_dump}
        if unseen:
            unexamined.append(say(unseen, "has no usable dump" if launch.is_from_dumps else "was not examined"))
    state, summary = min(
        verdicts, key=lambda each: _STATES.index(each[0]), default=("undecided", "no rank of the job was found")
    )
    causes.sort(key=lambda cause: _SEVERITIES.index(cause.severity))
    groups.sort(key=lambda group: (not group.at_fault, -len(group.ranks), group.ranks[:1]))
    return Diagnosis(state, summary, tuple(groups), tuple(causes), tuple(unexamined))


def _measure_silence(sample: JobSample) -> float | None:
    ages = []
    for host in sample.hosts:
        for process in host.processes:
            for output in (process.stdout, process.stderr):
                if output and output.modified is not None:
                    ages.append(host.started + host.seconds - max(output.modified, process.started or 0))
    return max(0, min(ages)) if ages else None


def _find_causes(launch: Launch) -> list[Cause]:
    if mismatches := find_mismatches(launch):
        return mismatches
    if launch.waiters:
        causes = find_holdups(launch)
        if causes is None:
            causes = judge_deadlock(launch)
    else:
        causes = judge_idle_ranks(launch)
    if not causes and (straggler := find_straggler(launch.views)):
        return [straggler]
    return causes or find_odd_ranks(launch)


def _judge_state(launch: Launch, causes: list[Cause]) -> tuple[JobState, str]:
    for cause in causes:
        if cause.severity == "error":
            return "hung", cause.title
    for cause in causes:
        if cause.severity == "warning" and cause.kind != "straggler":
            return "undecided", cause.title
    if launch.is_from_dumps:
        return "undecided", "the dumps show no collective that a rank was still waiting in"
    if any(view.advanced for view in launch.views):
        return "progressing", "the ranks communicated while they were sampled"
    working = [view for view in launch.views if view.condition.state == "working" and not view.waits]
    working = [view for view in working if view.condition.is_explained or not view.may_spin]
    if not working and any(view.may_spin and view.condition.state == "working" for view in launch.views):
        return "undecided", "without stacks, ranks that wait for one another cannot be told from ranks that work"
    if working:
        views = group_views(working, lambda view: view.condition.doing)[0]
        return "progressing", say(numbers_of(views), views[0].condition.doing)
    if all(count_transferred_bytes(view.process) and not view.waits for view in launch.views):
        return "progressing", "every rank read or wrote data while it was sampled"
    if launch.waiters and all(view.call and view.call.kind == "device" for view in launch.waiters):
        return "undecided", "the ranks wait for their GPUs, and nothing shows whether those are at work"
    return "undecided", "no rank did any work while the job was sampled, but nothing shows that one is stuck"


def _describe_state(view: RankView) -> tuple[RankState, str]:
    if view.waits and not view.is_presumed:
        return "waiting", name_call(view)
    if view.is_dump:
        return "unknown", "in no collective"
    if view.advanced:
        return "working", "computing and communicating"
    return view.condition.state, view.condition.doing.removeprefix("is ").removeprefix("has ")


def _group_stacks(views: list[RankView], causes: list[Cause], world: str) -> list[StackGroup]:
    at_fault = {number for cause in causes if cause.severity != "note" for number in cause.ranks}
    groups = []
    for members in group_views(views, lambda view: (view.place, _describe_state(view), view.number in at_fault)):
        first = members[0]
        state, doing = _describe_state(first)
        frames = first.place.frames if first.place else ()
        is_at_fault = first.number in at_fault
        groups.append(
            StackGroup(numbers_of(members), hosts_of(members), state, frames, first.location, doing, is_at_fault, world)
        )
    return groups
