"""Finds the CPU masks that are too small for their ranks. The masks may be predicted, probed or sampled."""

from collections.abc import Iterable
from typing import NamedTuple

from rankdoctor.analysis.placement.placement import RankCpus


class Crowd(NamedTuple):
    """The ranks that have one mask."""

    ranks: list[RankCpus]
    cpus: frozenset[int]

    @property
    def threads(self) -> int:
        return sum(rank.threads for rank in self.ranks)

    @property
    def numbers(self) -> list[int]:
        return [rank.number for rank in self.ranks if rank.number is not None]


def group_by_mask(ranks: Iterable[RankCpus]) -> list[Crowd]:
    by_mask: dict[frozenset[int], list[RankCpus]] = {}
    for rank in ranks:
        by_mask.setdefault(rank.cpus, []).append(rank)
    return [Crowd(same, cpus) for cpus, same in by_mask.items() if cpus]


def used_cpus(ranks: Iterable[RankCpus]) -> frozenset[int]:
    return frozenset().union(*{rank.cpus for rank in ranks})


def find_crowds(ranks: tuple[RankCpus, ...], available: int | None) -> list[Crowd]:
    """Return the masks with at least two threads for each CPU, unless the ranks already use all `available` CPUs."""
    if available is not None and available <= len(used_cpus(ranks)):
        return []
    return [crowd for crowd in group_by_mask(ranks) if crowd.threads >= 2 * len(crowd.cpus)]
