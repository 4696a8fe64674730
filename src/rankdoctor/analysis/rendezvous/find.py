"""Finds each rendezvous of a job: its address, its port, and the process that must listen there.

torch's ranks find each other through a TCP store. Rank 0 serves the store, unless an elastic agent (`torchrun`) started
the ranks. In that case the agents first hold a rendezvous at their own store, which the ranks then reuse. See
torch/distributed/{run,rendezvous}.py and elastic/rendezvous/.
"""

from rankdoctor.analysis.rendezvous.agent import (
    RECENT_TORCH,
    agent_of,
    picks_a_port,
    takes_default_port,
    torch_release,
    torch_source_question,
)
from rankdoctor.analysis.rendezvous.between_agents import agent_rendezvous
from rankdoctor.analysis.rendezvous.between_ranks import rank_rendezvous
from rankdoctor.analysis.rendezvous.group_calls import calls, uses_gloo, world_size
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Participant, Rendezvous, port_number
from rankdoctor.engine.context import JobContext

__all__ = [
    "ADDRESS",
    "PORT",
    "RECENT_TORCH",
    "Participant",
    "Rendezvous",
    "agent_of",
    "calls",
    "find_rendezvous",
    "picks_a_port",
    "port_number",
    "takes_default_port",
    "torch_release",
    "torch_source_question",
    "uses_gloo",
    "world_size",
]


def find_rendezvous(context: JobContext) -> list[Rendezvous]:
    """Return every rendezvous of the job. Within a launch, the agents' rendezvous comes before the ranks'."""
    return context.cached(_find_rendezvous)


def _find_rendezvous(context: JobContext) -> list[Rendezvous]:
    found: list[Rendezvous] = []
    for launch in dict.fromkeys(group.launch for group in context.job.groups):
        hosts = context.hosts_of_launch(launch)
        # If the launcher failed, the ranks have neither their numbers nor all of their variables.
        if hosts and not any(context.probe_results[host.group].breakdown for host in hosts):
            found += [*agent_rendezvous(hosts), *rank_rendezvous(hosts)]
    return found
