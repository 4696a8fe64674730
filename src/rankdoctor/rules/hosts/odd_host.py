"""A few hosts differ from the majority in something that a job can depend on.

A single node that missed an update, lost a GPU or a mount, or has a port down can make a large job fail or run slowly.
That happens only when the scheduler includes the node, so the fault seems random.

    rankdoctor check --hosts 'gpu[01-64]'

With `--hosts`, these are compared: the operating system, kernel series, C library, CPUs, memory, user id, the host's
own name, GPUs, NVIDIA driver, default CUDA toolkit, active RDMA ports, MTU, shared file systems, limits, /dev/shm, the
default `python3`, `mpirun` and `nvcc`, and the communication libraries' settings in the login environment. In any
launch, the versions of the frameworks that the job imports are compared too.

Addresses, the kernel's patch level, and sizes within 10% of each other are ignored. A difference is a warning, because
it may be deliberate. If there is a majority, the report ends with the other hosts as a list for `--exclude`.
"""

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
_SUMMARY = ("system", "C library", "GPUs", "NVIDIA kernel module", "RDMA ports")
_CATEGORIES: dict[str, Category] = {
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
    inventory = host.view.answer(Inventory()) or {}
    # A GPU that has fallen off the bus is still listed in /proc, so compare the driver's own list too.
    if inventory and (driver := host.context.cached(_drivers).get(id(host.view))) and driver.result == 0:
        models = Counter(gpu.name for gpu in driver.gpus)
        used["GPUs that the driver offers"] = ", ".join(f"{n} x {name}" for name, n in sorted(models.items())) or _NONE
        used["version of CUDA that the driver supports"] = dotted(driver.cuda)
    return inventory | used


def _drivers(context: JobContext) -> dict[int, Driver]:
    return {id(job.host.view): driver for job, driver in drivers(context)}


def _compare(known: dict[str, dict[str, str]], launch: int, absence_differs: bool) -> Iterator[Outcome]:
    """Group the hosts by how they differ from the majority, and report each group.

    With `absence_differs`, a host that lacks a property counts as differing in it.
    """
    usual: dict[str, tuple[str, int]] = {}
    differences: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for name in dict.fromkeys(name for facts in known.values() for name in facts):
        include_absent = absence_differs and not name.startswith(("version of", "GPUs that"))
        values = {host: facts.get(name, _NONE) for host, facts in known.items() if include_absent or name in facts}
        common = Counter(values.values()).most_common(1)[0][0]
        odd = [host for host, value in values.items() if not alike(name, value, common)]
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
        subject=name.strip("`"),
        launch=launch,
        hosts=hosts,
        retry="without-hosts" if is_minority else None,
    )
