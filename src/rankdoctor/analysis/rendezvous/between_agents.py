"""The meeting of a launch's elastic agents."""

import re
from collections.abc import Iterator
from typing import Literal

from rankdoctor.analysis.rendezvous.agent import agent_of, backend_of, is_standalone, option
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Meeting, Party, is_local, known
from rankdoctor.engine.context import Sight
from rankdoctor.launch.launcher import Hop
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher, number
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.launcher_env import UNKNOWN

_C10D_PORT = "29400"


def of_agents(sights: list[Sight]) -> Iterator[Meeting]:
    hop, first = agent_of(sights[0]), sights[0]
    if hop is None or hop.modelled or any(agent_of(sight) is not hop for sight in sights):
        return
    if any({ADDRESS, PORT} & {*later.sets} for later in _behind(first, hop)):
        return  # what the agent was given can no longer be seen in the ranks' variables
    backend = backend_of(hop, first)
    if backend not in ("static", "c10d"):
        return
    agents = {
        (sight.view.host, env.get("GROUP_RANK")): _agent(hop, sight, env, backend)
        for sight in sights
        for env in map(sight.view.env_of, sight.view.ranks)
    }
    kind: Literal["static", "c10d"] = "static" if backend == "static" else "c10d"
    nodes, parties = number(first.view.env.get("GROUP_WORLD_SIZE")) or 1, list(agents.values())
    if len(parties) > nodes and (kind == "static" or all(is_local(party.host) for party in parties)):
        # They are several jobs.
        yield from (Meeting(kind, [party], True, nodes == 1, hop) for party in parties)
        return
    unknown = any(UNKNOWN in (option(hop, first, name) or "") for name in ("node_rank", "machine_rank"))
    if unknown or sum(bool(party.serves) for party in parties) > 1:
        parties = [party._replace(serves=None) for party in parties]
    yield Meeting(kind, parties, True, len(parties) >= nodes, hop)


def _agent(hop: PythonLauncher, sight: Sight, env: dict[str, str], backend: str) -> Party:
    host, port = known(env.get(ADDRESS)), known(env.get(PORT))
    endpoint = "localhost:0" if is_standalone(hop, sight) else option(hop, sight, "rdzv_endpoint")
    given = endpoint or option(hop, sight, "master_port") or ""
    # The stand-in has this number in the place of a free port too.
    if port == _C10D_PORT and (
        given.rpartition(":")[2] == "0" or (isinstance(hop, Accelerate) and backend == "static")
    ):
        port = "0" if backend == "static" and isinstance(hop, Torchrun) else None
    if backend == "c10d":
        if not endpoint and isinstance(hop, Torchrun):
            host = "localhost"
        return Party(sight, host, port, None)
    if endpoint and UNKNOWN not in endpoint and not re.search(r":[^]]*$", endpoint):
        port = ""
    return Party(sight, host, port, env.get("GROUP_RANK") == "0")


def _behind(sight: Sight, hop: Hop) -> list[Hop]:
    return sight.group.hops[sight.group.hops.index(hop) + 1 :]
