"""Who meets at which address and port as a job starts, and who is to listen there.

torch's ranks meet at a TCP store. Rank 0 serves it, unless an elastic agent (`torchrun`) has started them: the
agents then meet first, at a store of their own, which the ranks go on to use.
See torch/distributed/{run,rendezvous}.py and elastic/rendezvous/.
"""

from rankdoctor.analysis.rendezvous.agent import (
    RECENT,
    agent_of,
    option,
    picks_a_port,
    takes_default_port,
    torch_release,
    torch_source,
)
from rankdoctor.analysis.rendezvous.between_agents import of_agents
from rankdoctor.analysis.rendezvous.between_ranks import of_ranks
from rankdoctor.analysis.rendezvous.group_calls import calls, uses_gloo, world_size
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Meeting, Party, port_number
from rankdoctor.engine.context import Scene

__all__ = [
    "ADDRESS",
    "PORT",
    "RECENT",
    "Meeting",
    "Party",
    "agent_of",
    "calls",
    "meetings",
    "option",
    "picks_a_port",
    "port_number",
    "takes_default_port",
    "torch_release",
    "torch_source",
    "uses_gloo",
    "world_size",
]


def meetings(scene: Scene) -> list[Meeting]:
    return scene.shared(_meetings)


def _meetings(scene: Scene) -> list[Meeting]:
    found: list[Meeting] = []
    for launch in dict.fromkeys(group.launch for group in scene.job.groups):
        sights = scene.launch(launch)
        # Without its launcher, ranks have neither their numbers nor all of their variables.
        if sights and not any(scene.sightings[sight.group].breakdown for sight in sights):
            found += [*of_agents(sights), *of_ranks(sights)]
    return found
