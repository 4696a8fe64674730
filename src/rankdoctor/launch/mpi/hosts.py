"""The hosts of an MPI launch: lists and files as each launcher reads them, and where ranks would go."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from rankdoctor.launch.slurm.values import expand_node_counts
from rankdoctor.text.counts import divide_up, parse_count

MOST_RANKS = 1 << 17
"""The most ranks that the model places. It also limits the names in a node set."""


class Host(NamedTuple):
    name: str
    slots: int | None = None
    """This is None where the launcher uses the number of the host's cores."""
    user: str | None = None
    port: str | None = None


class Rank(NamedTuple):
    host: str
    number: int
    size: int
    local_rank: int
    local_size: int


class HostfileError(Exception):
    """The launcher will not accept a hostfile. `why` follows the file's name in a sentence."""

    def __init__(self, why: str, line: int | None = None) -> None:
        super().__init__(why)
        self.why, self.line = why, line


def host_list(text: str, slots: int | None = 1) -> list[Host]:
    """Parse a list such as `a:2,b`. A host without a count gets `slots`."""
    entries = (entry.strip().partition(":") for entry in text.split(","))
    return [_host(name, (parse_count(count) or None) if count else slots) for name, _, count in entries if name]


def openmpi_hostfile(text: str) -> list[Host]:
    hosts: list[Host] = []
    excluded: set[str] = set()
    uncommented = re.sub(r"(?s:/\*.*?\*/)|(#|//).*", lambda found: "\n" * found[0].count("\n"), text)
    for at, line in enumerate(uncommented.split("\n"), 1):
        if "\r" in line:
            raise HostfileError("has Windows line endings, which Open MPI does not read", at)
        if line.startswith("\ufeff"):
            raise HostfileError("starts with a byte-order mark, which Open MPI does not read", at)
        name, *pairs = re.sub(r"\s*=\s*", "=", line).split() or [""]
        keys = {key.replace("-", "_"): value for key, _, value in (pair.partition("=") for pair in pairs)}
        if re.fullmatch(r"[^:]+:\d+", name):
            raise HostfileError("has MPICH's `host:N`, where Open MPI reads `host slots=N`", at)
        if name.startswith("^"):
            excluded.add(name[1:])
        elif name and keys.get("slots") != "0":
            counts = (keys.get(key) for key in ("slots", "count", "cpu", "max_slots", "slots_max"))
            host = _host(name, parse_count(next(filter(None, counts), None)) or None)
            hosts.append(host._replace(user=keys.get("username", host.user), port=keys.get("port")))
    # A host that is listed several times has one slot for each line.
    lines = Counter(host.name for host in hosts)
    counted = (host._replace(slots=host.slots or 1) if lines[host.name] > 1 else host for host in hosts)
    return merged(host for host in counted if host.name not in excluded)


def openmpi_rankfile(text: str) -> list[Host]:
    """Return the host of each rank, in rank order."""
    lines = re.findall(r"(?m)^\s*rank\s+(\d{1,9})\s*=\s*(\S+)", text)
    return [_host(name, 1) for _, name in sorted(lines, key=lambda line: int(line[0]))]


def hydra_hostfile(text: str, slots: int | None = 1) -> list[Host]:
    hosts: list[Host] = []
    for at, line in enumerate(text.split("\n"), 1):
        entry, *pairs = line.partition("#")[0].split() or [""]
        keys = dict(pair.partition("=")[::2] for pair in pairs)
        if "slots" in keys:
            raise HostfileError("has Open MPI's `slots=N`, where this launcher reads `host:N`", at)
        hosts += [host._replace(user=keys.get("user", host.user)) for host in host_list(entry, slots)]
    return hosts


def node_set(pattern: str) -> list[str]:
    """Expand `gpu[01-04],login` into names, in order. Return none if it is malformed or too large."""
    if "[" not in pattern:
        return [name for name in pattern.split(",") if name]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    from rankdoctor.launch.remote.hostlist import count_hosts

    if count_hosts(pattern) > MOST_RANKS:
        return []
    try:
        parts = re.findall(r"(?:\[[^\]]*\]|[^,])+", pattern)
        return [name for part in parts for name in NodeSet(part, resolver=RESOLVER_NOGROUP)]
    except NodeSetException:
        return []


def slurm_hosts(env: dict[str, str]) -> list[Host]:
    """Return the hosts of the allocation, each with one slot for each of its tasks."""
    names = node_set(env.get("SLURM_NODELIST") or env.get("SLURM_JOB_NODELIST", ""))
    tasks = expand_node_counts(env.get("SLURM_TASKS_PER_NODE", ""))
    return [Host(name, next(tasks, None)) for name in names]


def merged(hosts: Iterable[Host]) -> list[Host]:
    """Return each host once, with the sum of its slots."""
    found: dict[str, Host] = {}
    for host in hosts:
        first = found.setdefault(host.name, host._replace(slots=0))
        known = first.slots is not None and host.slots is not None
        found[host.name] = first._replace(slots=(first.slots or 0) + (host.slots or 0) if known else None)
    return list(found.values())


def total_slots(hosts: Sequence[Host]) -> int | None:
    return sum(host.slots or 0 for host in hosts) if hosts and all(host.slots for host in hosts) else None


def cycle_slots(hosts: Sequence[Host], ranks: int) -> Iterator[str]:
    """Yield each host's name once for each slot, cycling. Hosts without a count share `ranks` evenly."""
    share = max(divide_up(ranks, max(len(hosts), 1)), 1)
    return islice((host.name for host in cycle(hosts) for _ in range(host.slots or share)), MOST_RANKS)


def number_ranks(placement: Sequence[Sequence[str]]) -> list[list[Rank]]:
    """Number the ranks of each branch, given the host of each rank."""
    totals = Counter(host for branch in placement for host in branch)
    size = totals.total()
    seen: Counter[str] = Counter()
    numbers = iter(range(size))

    def rank(host: str) -> Rank:
        seen[host] += 1
        return Rank(host, next(numbers), size, seen[host] - 1, totals[host])

    return [[rank(host) for host in branch] for branch in placement]


def _host(destination: str, slots: int | None) -> Host:
    user, _, name = destination.rpartition("@")
    return Host(name, slots, user or None)
