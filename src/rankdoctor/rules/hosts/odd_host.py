"""A few hosts differ from the majority in something that a job can depend on.

A single node that missed an update, lost a GPU or a mount, or has a port down can make a large job fail or run slowly.
That happens only when the scheduler includes the node, so the fault seems random.

    rankdoctor check --hosts 'gpu[01-64]'

With `--hosts`, these are compared: the operating system, kernel series, C library, CPUs, memory, user id, the host's
own name, GPUs, NVIDIA driver, default CUDA toolkit, active RDMA ports, MTU, shared file systems, limits, /dev/shm, the
default `python3`, `mpirun` and `nvcc`, and the communication libraries' settings in the login environment. So are the
top-level directories, since a file system that has failed to mount leaves an empty one.

Any launch on several hosts, with or without `--hosts`, is compared in what the job itself depends on: the versions of
the Python packages that it imports and of those that they require, its own Python files or its program, the directories
that its arguments and search paths name, and its limits of stack size, open files and locked memory.

Addresses, the kernel's patch level, and sizes within 10% of each other are ignored. A difference is a warning, because
it may be deliberate. If there is a majority, the report ends with the other hosts as a list for `--exclude`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from rankdoctor.analysis.gpu.job import dotted, drivers
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.model.cuda import Driver
from rankdoctor.model.inventory import Inventory, alike
from rankdoctor.model.report import Category, Evidence, Finding, Fix, Passed
from rankdoctor.text.wording import brief

STAGE = Stage.RUN

_NONE = "none"
_OPTIONAL = ("version of", "GPUs that", "the checksum of", "limit of stack size", "`/")
"""A host that gives no value for one of these is not compared in it."""
_SUMMARY = ("system", "C library", "GPUs", "NVIDIA kernel module", "RDMA ports")
_LINUX_DEFAULTS = {"limit of stack size": 8 << 20, "limit of open files": 1024, "limit of locked memory": 64 << 10}
_CATEGORIES: dict[str, Category] = {
    "^version of [a-z]|^the checksum": "library-mismatch",
    "^`/": "resources",
    "GPUs": "hardware",
    "CUDA|NVIDIA|nvcc": "cuda",
    "mpirun": "mpi",
    "own name": "rendezvous",
    "RDMA|MTU": "network",
    "limit|size|memory|CPUs|shared": "resources",
    "^[A-Z]+_": "rank-env",
    "": "library-mismatch",
}


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        hosts = [host for host in context.hosts if host.group is group]
        has_host_list = any(group.each(HostList))
        if asks := [ask for host in hosts if has_host_list for ask in host.pending(Inventory())]:
            yield from asks
            continue
        known = {host.name: _facts(host) for host in hosts if not has_host_list or Inventory() in host.view.answers}
        if has_host_list:
            _mark_absent_directories(known)
        if not has_host_list and any(launcher.logins() for launcher in group.launchers):
            _drop_inherited_limits(known, context.shell.host)
        # A package that is missing altogether is reported by `missing-package`.
        yield from _compare(known, group.launch, absence_differs=has_host_list)


def _facts(host: HostContext) -> dict[str, str]:
    """Return the host's properties to compare, by name."""
    python = host.view.facts.python
    used = (
        {f"version of {name}": version for name, version in python.versions.items() if name in python.packages}
        if python
        else {}
    )
    if python:
        used |= {f"the checksum of `{path}`": f"{checksum:08x}" for path, checksum in python.code.items()}
    used |= host.view.facts.traits
    inventory = host.view.answer(Inventory()) or {}
    # A GPU that has fallen off the bus is still listed in /proc, so compare the driver's own list too.
    if inventory and (driver := host.context.cached(_drivers).get(id(host.view))) and driver.result == 0:
        models = Counter(gpu.name for gpu in driver.gpus)
        used["GPUs that the driver offers"] = ", ".join(f"{n} x {name}" for name, n in sorted(models.items())) or _NONE
        used["version of CUDA that the driver supports"] = dotted(driver.cuda)
    return inventory | used


def _mark_absent_directories(known: dict[str, dict[str, str]]) -> None:
    """Record the top-level directories that a host lacks. An inventory names all that it has."""
    names = {name for facts in known.values() for name in facts if re.fullmatch("`/[^/]*`", name)}
    for facts in known.values():
        facts |= dict.fromkeys(sorted(names - facts.keys()), "absent")


def _drop_inherited_limits(known: dict[str, dict[str, str]], own_host: str) -> None:
    """Leave out the limits that the launcher's own host has from the user's shell, unless some host has very little.

    The other hosts have theirs from sshd, so they differ on most healthy clusters.
    """
    for name, default in _LINUX_DEFAULTS.items():
        if all(_size(facts.get(name, "unlimited")) >= default for facts in known.values()):
            known.get(own_host, {}).pop(name, None)


def _size(limit: str) -> float:
    return int(limit) if limit.isdecimal() else math.inf


def _usual_value(name: str, values: list[str]) -> str:
    """Return the commonest value. In a tie, a host that lacks a directory or has the lower limit is the odd one."""
    counts = Counter(values)
    if name in _LINUX_DEFAULTS:
        return max(counts, key=lambda value: (counts[value], _size(value)))
    return max(counts, key=lambda value: (counts[value], value == "populated"))


def _drivers(context: JobContext) -> dict[int, Driver]:
    return {id(job.host.view): driver for job, driver in drivers(context)}


def _compare(known: dict[str, dict[str, str]], launch: int, absence_differs: bool) -> Iterator[Outcome]:
    """Group the hosts by how they differ from the majority, and report each group.

    With `absence_differs`, a host that lacks a property counts as differing in it.
    """
    usual: dict[str, tuple[str, int]] = {}
    differences: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for name in dict.fromkeys(name for facts in known.values() for name in facts):
        include_absent = absence_differs and not name.startswith(_OPTIONAL)
        values = {host: facts.get(name, _NONE) for host, facts in known.items() if include_absent or name in facts}
        values = {host: value for host, value in values.items() if value != "present"}
        if not values:
            continue
        common = _usual_value(name, list(values.values()))
        if name.startswith("`/") and common != "populated":
            continue  # That a few hosts have more than the others harms no job.
        odd = [host for host, value in values.items() if value != common and not alike(name, value, common)]
        usual[name] = common, len(values) - len(odd)
        for host in odd:
            differences[host].append((name, values[host]))
    kinds: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for host in known:
        kinds[tuple(differences.get(host, ()))].append(host)
    for kind, hosts in kinds.items():
        if kind:
            yield _finding(kind, hosts, usual, len(known), launch)
        elif absence_differs:
            summary = ", ".join(usual[name][0] for name in _SUMMARY if name in usual and usual[name][0] != _NONE)
            yield Passed(f"alike in {len(usual)} facts ({summary})", tuple(hosts))


def _finding(
    kind: tuple[tuple[str, str], ...], hosts: list[str], usual: dict[str, tuple[str, int]], total: int, launch: int
) -> Finding:
    name, value = kind[0]
    is_minority = all(usual[each][1] * 2 > total for each, _ in kind)
    more = ""
    if len(kind) > 1:
        more = ", and 1 more fact differs" if len(kind) == 2 else f", and {len(kind) - 1} more facts differ"
    evidence = (
        Evidence(f"{each} is {has}, and {usual[each][0]} on {usual[each][1]} of the {total} hosts", hosts[0])
        for each, has in kind
    )
    return build_finding(
        next(category for pattern, category in _CATEGORIES.items() if re.search(pattern, name)),
        "warning",
        f"hosts differ in {name}: {brief(value)} against {brief(usual[name][0])}{more}",
        evidence,
        [Fix("make the hosts alike, or restrict the job to hosts of one kind")],
        confidence="confirmed",
        subject=name.replace("`", ""),
        launch=launch,
        hosts=hosts,
        retry="without-hosts" if is_minority else None,
    )
