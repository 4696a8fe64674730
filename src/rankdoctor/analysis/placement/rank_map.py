"""Folds the placements of a check into the report's map of ranks to CPUs and GPUs."""

from msgspec.structs import replace

from rankdoctor.analysis.placement.cpus import cpu_placements
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.programs import program_of
from rankdoctor.engine.context import JobContext
from rankdoctor.model.rank_map import RankBinding, RankMap
from rankdoctor.render.hosts import ranges
from rankdoctor.text.traced import shown


def map_ranks(context: JobContext) -> tuple[RankMap, ...]:
    """Return a map for each set of hosts that differ only in their ranks' numbers."""
    alike: dict[object, list[Placement]] = {}
    for each in cpu_placements(context):
        if each.launcher or each.threads:
            layout = tuple((rank.cpus, rank.gpus) for rank in each.masks)
            alike.setdefault((each.group, each.cpus, each.gpus, each.threads, layout), []).append(each)
    return tuple(
        replace(_map_host(context, same[0]), hosts=tuple(each.name for each in same if each.name))
        for same in alike.values()
    )


def _map_host(context: JobContext, placement: Placement) -> RankMap:
    assert placement.group
    numbers: dict[tuple[frozenset[int], str | None], list[int]] = {}
    for rank in placement.masks if placement.name else ():
        numbers.setdefault((rank.cpus, rank.gpus), []).append(rank.number or 0)
    return RankMap(
        program=program_of(context, placement.group).label.strip("`"),
        ranks=placement.ranks,
        threads=placement.threads.each if placement.threads else None,
        cpus=placement.cpus,
        gpus=placement.gpus,
        is_whole_job=placement.is_whole_job,
        bindings=tuple(
            RankBinding(ranks=tuple(ranks), cpus=ranges(cpus), gpus=gpus and shown(gpus))
            for (cpus, gpus), ranks in numbers.items()
        ),
    )
