"""Folds hosts and ranks into ranges."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

from rankdoctor.model.report import Finding

_MOST_RANGES = 8


def folded(hosts: Iterable[str]) -> str:
    """Fold host names into a list such as `gpu[02-04]`, which Slurm and ClusterShell accept."""
    return _folded(tuple(dict.fromkeys(hosts)))


@lru_cache(16)  # The findings of a large job mostly name the same thousands of hosts.
def _folded(names: tuple[str, ...]) -> str:
    if len(names) < 2 or not all(re.fullmatch(r"[a-zA-Z][\w.-]{0,254}", name) for name in names):
        return ",".join(names)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def excluded(findings: Iterable[Finding]) -> str | None:
    """Return the folded list of hosts to exclude from a retry, or None."""
    return folded(host for each in findings if each.retry == "without-hosts" for host in each.hosts) or None


def ranges(numbers: Iterable[int]) -> str:
    """Fold numbers into ranges, such as `0-3,8`."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def name_ranks(numbers: Iterable[int | None]) -> str:
    """Return `rank 2` or `ranks 0-1,3`, cut short where the list is long."""
    known = {number for number in numbers if number is not None}
    if not known:
        return "the program"
    parts = ranges(known).split(",")
    if len(parts) > _MOST_RANGES:
        return f"{len(known)} ranks ({','.join(parts[:_MOST_RANGES])},...)"
    return f"{'rank' if len(known) == 1 else 'ranks'} {','.join(parts)}"
