"""The rendezvous of a launch's elastic agents."""

import re
from collections.abc import Iterator
from typing import Literal

from rankdoctor.analysis.rendezvous.agent import agent_of
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Participant, Rendezvous, is_local, known
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import parse_count

_C10D_PORT = "29400"


def agent_rendezvous(hosts: list[HostContext]) -> Iterator[Rendezvous]:
    """Yield the agents' rendezvous, or one for each agent if the agents belong to separate jobs."""
    launcher, first = agent_of(hosts[0]), hosts[0]
    if launcher is None or launcher.modelled or any(agent_of(host) is not launcher for host in hosts):
        return
    if any({ADDRESS, PORT} & {*later.sets} for later in _launchers_after(first, launcher)):
        return  # the ranks' variables no longer show what the agent was given
    backend = launcher.elastic_config(first.view.env).backend
    if backend not in ("static", "c10d"):
        return
    agents = {
        (host.name, env.get("GROUP_RANK")): _agent(launcher, host, env, backend)
        for host in hosts
        for env in map(host.view.env_of, host.view.ranks)
    }
    kind: Literal["static", "c10d"] = "static" if backend == "static" else "c10d"
    nodes = parse_count(first.view.env.get("GROUP_WORLD_SIZE")) or 1
    participants = list(agents.values())
    if len(participants) > nodes and (
        kind == "static" or all(is_local(participant.address) for participant in participants)
    ):
        # There are more agents than nodes, so each is a job of its own.
        yield from (Rendezvous(kind, [participant], True, nodes == 1, launcher) for participant in participants)
        return
    config = launcher.elastic_config(first.view.env)
    node_rank_unknown = any(UNKNOWN in (config.value(name) or "") for name in ("node_rank", "machine_rank"))
    if node_rank_unknown or sum(bool(participant.serves) for participant in participants) > 1:
        participants = [participant._replace(serves=None) for participant in participants]
    yield Rendezvous(kind, participants, True, len(participants) >= nodes, launcher)


def _agent(launcher: PythonLauncher, host: HostContext, env: dict[str, str], backend: str) -> Participant:
    """Return the address and port that one agent uses, and whether it serves the store."""
    hostname, port = known(env.get(ADDRESS)), known(env.get(PORT))
    config = launcher.elastic_config(host.view.env)
    endpoint = "localhost:0" if config.is_standalone else config.value("rdzv_endpoint")
    given = endpoint or config.value("master_port") or ""
    # The launcher's stand-in also uses this number where the real agent would pick a free port.
    if port == _C10D_PORT and (
        given.rpartition(":")[2] == "0" or (isinstance(launcher, Accelerate) and backend == "static")
    ):
        port = "0" if backend == "static" and isinstance(launcher, Torchrun) else None
    if backend == "c10d":
        if not endpoint and isinstance(launcher, Torchrun):
            hostname = "localhost"
        return Participant(host, hostname, port, None)
    if endpoint and UNKNOWN not in endpoint and not re.search(r":[^]]*$", endpoint):
        port = ""
    return Participant(host, hostname, port, env.get("GROUP_RANK") == "0")


def _launchers_after(host: HostContext, launcher: Launcher) -> list[Launcher]:
    return host.group.launchers[host.group.launchers.index(launcher) + 1 :]
