"""Who meets at which address and port as a job starts, and who is to listen there.

torch's ranks meet at a TCP store. Rank 0 serves it, unless an elastic agent (`torchrun`) has started them: the
agents then meet first, at a store of their own, which the ranks go on to use.
See torch/distributed/{run,rendezvous}.py and elastic/rendezvous/.
"""

from rankdoctor.analysis.rendezvous.agent import (
    RECENT,
    agent_of,
    picks_a_port,
    takes_default_port,
    torch_release,
    torch_source,
)
from rankdoctor.analysis.rendezvous.between_agents import of_agents
from rankdoctor.analysis.rendezvous.between_ranks import of_ranks
from rankdoctor.analysis.rendezvous.group_calls import calls, uses_gloo, world_size
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Meeting, Participant, port_number
from rankdoctor.engine.context import JobContext

__all__ = [
    "ADDRESS",
    "PORT",
    "RECENT",
    "Meeting",
    "Participant",
    "agent_of",
    "calls",
    "meetings",
    "picks_a_port",
    "port_number",
    "takes_default_port",
    "torch_release",
    "torch_source",
    "uses_gloo",
    "world_size",
]


def meetings(context: JobContext) -> list[Meeting]:
    return context.cached(_meetings)


def _meetings(context: JobContext) -> list[Meeting]:
    found: list[Meeting] = []
    for launch in dict.fromkeys(group.launch for group in context.job.groups):
        hosts = context.hosts_of_launch(launch)
        # Without its launcher, ranks have neither their numbers nor all of their variables.
        if hosts and not any(context.probe_results[host.group].breakdown for host in hosts):
            found += [*of_agents(hosts), *of_ranks(hosts)]
    return found
