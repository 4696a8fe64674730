"""Lists the sources that a job's ranks refused, and how to allow them."""

from collections import defaultdict
from collections.abc import Iterator

from rankdoctor.model.live import JobSample, Source
from rankdoctor.model.report import Unchecked
from rankdoctor.render.hosts import name_ranks

_SOURCES: dict[Source, str] = {
    "proc": "the /proc files",
    "environment": "the environment",
    "system-call": "the system calls",
    "python": "the Python stacks",
    "native": "the native stacks",
    "recorder": "the flight recorder",
    "ras": "NCCL's RAS service",
}
_NEED_PTRACE = ("system-call", "python", "native", "recorder")
_SYSCTL = "run `sudo sysctl kernel.yama.ptrace_scope=0` on the job's hosts"
_PRCTL = "have each rank call `prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)` as it starts"
_BY_PTRACE_SCOPE = {
    1: f"Yama's `ptrace_scope` is 1; to allow ptrace, {_SYSCTL}, or {_PRCTL}",
    2: f"Yama's `ptrace_scope` is 2; to allow ptrace, {_SYSCTL}",
    3: "Yama's `ptrace_scope` is 3; to allow ptrace, the hosts must be rebooted with `kernel.yama.ptrace_scope=0`",
}
_WITHOUT_YAMA = (
    "ptrace is denied, and not by Yama's `ptrace_scope`; to allow it, run the program without setuid bits or file "
    "capabilities, give a container `--cap-add=SYS_PTRACE`, or ask about the site's security policy"
)
_MOST_REASONS = 6


def list_refusals(sample: JobSample) -> Iterator[Unchecked]:
    """Yield one entry for all that needs ptrace, and one for each other source and reason."""
    ranks: defaultdict[tuple[str, str], set[int | None]] = defaultdict(set)
    hosts: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for host, process, rank in sample.ranks():
        for refusal in process.refusals if not process.ended else ():
            key = _SOURCES[refusal.source], refusal.reason
            if refusal.denied and refusal.source in _NEED_PTRACE:
                key = "the stacks and collective counts", _BY_PTRACE_SCOPE.get(host.ptrace_scope or 0, _WITHOUT_YAMA)
            ranks[key].add(rank.number)
            hosts[key][host.name] = None
    for host in sample.hosts:
        for refusal in host.refusals:
            hosts[_SOURCES[refusal.source], refusal.reason][host.name] = None
    commonest = sorted(hosts, key=lambda key: -len(ranks[key]))
    for key in commonest[:_MOST_REASONS]:
        what, why = key
        yield Unchecked(f"{what} of {name_ranks(ranks[key])}" if ranks[key] else what, why, tuple(hosts[key]))
    if rest := commonest[_MOST_REASONS:]:
        yield Unchecked("some other sources", f"they were refused for {len(rest)} more reasons")
