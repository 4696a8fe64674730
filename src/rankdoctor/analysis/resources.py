"""Helpers for the rules on disk space, shared memory and resource limits."""

from collections import Counter
from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.fixes import fix_launcher_args, fix_with_prefix
from rankdoctor.analysis.rendezvous.find import agent_of, calls
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Fix
from rankdoctor.model.resources import Resources

MIB = 2**20


def hosts_with_resources(context: JobContext) -> Iterator[tuple[HostContext, Resources]]:
    """Yield each host that was really reached, with its resources. A login node's say nothing about compute nodes."""
    return (
        (host, resources) for host in context.hosts if (resources := host.view.facts.room) and not host.group.modelled
    )


def ranks_on_host(host: HostContext) -> int:
    return host.context.cached(_rank_counts)[host.group.launch][host.name]


def spans_hosts(host: HostContext) -> bool:
    """Return whether the job's ranks are on more than one host."""
    several = len(host.context.cached(_rank_counts)[host.group.launch]) > 1
    return several or host.view.env.get("GROUP_WORLD_SIZE", "1") != "1"


def may_use_nccl(host: HostContext) -> bool:
    """Return whether the job names NCCL as its backend or, if the backend is unknown, loads NCCL and has GPUs."""
    facts = host.view.facts
    named = [call.call.backends for _, call in calls(host)[:1]]
    if named and named[0] is not None and all(named[0]):
        return any("nccl" in each for each in named[0])
    libraries = (each for load in facts.loads if load.when != "unreached" for each in load.libraries)
    return bool(facts.gpus) and any(basename(each.path).startswith(("libnccl", "librccl")) for each in libraries)


def format_size(count: int) -> str:
    """Format a number of bytes, as in `1.5 GiB`."""
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 2**power:
            return f"{count / 2**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} bytes"


def raise_limit_fixes(host: HostContext, flag: str, what: str, value: int) -> list[Fix]:
    """Return the fixes that raise the soft limit that `ulimit` sets with `flag`. A negative `value` means unlimited."""
    fixes = []
    for launcher, _ in host.group.each(Srun):
        if not any(word.startswith("--prop") for word in launcher.words):
            title = "stop `srun` from propagating this shell's limits to the ranks"
            fixes += fix_launcher_args(
                host, title, launcher, [launcher.words[0], "--propagate=NONE", *launcher.words[1:]]
            )
    title = f"raise the limit on {what}"
    prefix = ["sh", "-c", f'ulimit -S -{flag} {"unlimited" if value < 0 else value}; exec "$@"', "sh"]
    launchers, agent = host.group.launchers, agent_of(host)
    if agent is None:
        return fixes + fix_with_prefix(host, title, prefix)
    # The agent holds the store's sockets, so it needs the limit as much as its ranks do.
    at = launchers.index(agent)
    if at == 0:
        return [*fixes, host.context.job.prefixed(prefix).as_fix(title)]
    return fixes + fix_with_prefix(host, title, prefix, launchers[at - 1])


def _rank_counts(context: JobContext) -> dict[int, Counter[str]]:
    """Count the ranks on each host, for each launch."""
    counts: dict[int, Counter[str]] = {}
    for host in context.hosts:
        counts.setdefault(host.group.launch, Counter())[host.name] += len(host.view.ranks)
    return counts
