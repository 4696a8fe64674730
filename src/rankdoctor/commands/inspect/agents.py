"""Judges the `torchrun` agents that have started no worker yet. Until they have met, a job has no ranks."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.grammar import UsageError, grammar
from rankdoctor.launch.python.base import module_run
from rankdoctor.launch.python.elastic_config import ElasticConfig
from rankdoctor.model.live import JobSample, Process
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.counts import parse_count
from rankdoctor.text.wording import counted
from rankdoctor.text.words import name_of

_RULE = "duplicate-rank"
_MODULES = ("torch.distributed.run", "torch.distributed.launch")


class _Agent(NamedTuple):
    host: str
    pid: int
    node_rank: int | None
    """None unless the rendezvous is static. The other backends number the agents themselves."""


class _Rendezvous(NamedTuple):
    address: str
    nodes: int


def find_duplicate_agents(sample: JobSample, ignored: Collection[str]) -> Iterator[Finding]:
    """Report agents that wait in one rendezvous with the same `--node_rank`, so that another number is never taken."""
    if _RULE in ignored:
        return
    for rendezvous, agents in _find_waiting_agents(sample).items():
        by_rank = defaultdict(list)
        for agent in agents:
            by_rank[agent.node_rank].append(agent)
        node_rank, same = max(by_rank.items(), key=lambda item: len(item[1]))
        if node_rank is None or len(same) < 2 or len(by_rank) >= rendezvous.nodes:
            continue
        finding = build_finding(
            "rank-env",
            "error",
            f"{len(same)} `torchrun` agents were each given `--node_rank` {node_rank}, so the job cannot start",
            [
                f"each waits for {rendezvous.nodes} different nodes at {rendezvous.address}, and has started no worker",
                "they are " + ", ".join(f"pid {agent.pid} on {agent.host}" for agent in same[:4]),
            ],
            [Fix("expand `--node_rank` in a shell that runs on each node, or use `--rdzv_backend=c10d`")],
            subject="--node_rank",
            confidence="confirmed",
            retry=None,
            hosts=dict.fromkeys(agent.host for agent in same),
        )
        yield replace(finding, rule=_RULE)


def describe_waiting_agents(sample: JobSample) -> str | None:
    """Say how many agents wait at a rendezvous that needs more of them."""
    for rendezvous, agents in _find_waiting_agents(sample).items():
        if len(agents) < rendezvous.nodes:
            found = counted(len(agents), "agent")
            return f"`torchrun` needs {rendezvous.nodes} nodes at {rendezvous.address}, where {found} waited"
    return None


def _find_waiting_agents(sample: JobSample) -> dict[_Rendezvous, list[_Agent]]:
    """Return the agents that had no child throughout the window, by the rendezvous of several nodes that they join."""
    waiting = defaultdict(list)
    for host in sample.hosts:
        parents = {process.parent for process in host.processes}
        for process in host.processes:
            if process.role != "launcher" or process.ended or process.pid in parents:
                continue
            config = _read_config(sample, process)
            if config is None or config.is_standalone or config.node_range is None or config.node_range[0] < 2:
                continue
            master = f"{config.value('master_addr') or '127.0.0.1'}:{config.value('master_port') or 29500}"
            node_rank = parse_count(config.value("node_rank") or "0") if config.backend == "static" else None
            rendezvous = _Rendezvous(config.value("rdzv_endpoint") or master, config.node_range[0])
            waiting[rendezvous].append(_Agent(host.name, process.pid, node_rank))
    return waiting


def _read_config(sample: JobSample, process: Process) -> ElasticConfig | None:
    """Return a torchrun's settings, or None if the process is another launcher or any setting may have been missed."""
    words, environment = list(process.command), sample.environment_of(process)
    if not words or environment is None:
        return None
    module, start = module_run(words)
    if module not in _MODULES:
        start = next((at + 1 for at, word in enumerate(words[:3]) if name_of(word) == "torchrun"), 0)
    if not start:
        return None
    try:
        options = grammar("torchrun").read(words[start:])
    except UsageError:
        return None
    return ElasticConfig(options, environment) if options.rest and not options.unknown else None
