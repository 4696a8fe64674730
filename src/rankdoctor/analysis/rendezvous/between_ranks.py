"""The rendezvous of a launch's ranks."""

import re
from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.agent import agent_of, picks_a_port, torch_release
from rankdoctor.analysis.rendezvous.group_calls import calls, world_size
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Participant, Rendezvous, is_local, known
from rankdoctor.analysis.rendezvous.process_group import GroupCall
from rankdoctor.analysis.variables.reads import convention_of
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.wrappers.rankdoctor_exec import RankdoctorExec
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Place
from rankdoctor.model.python import InitCall
from rankdoctor.model.views import Rank
from rankdoctor.text.counts import parse_count

_URL = re.compile(r"tcp://(?:\[([^]]*)\]|([^:/?]*))(?::([^/?]*))?/?")


def rank_rendezvous(hosts: list[HostContext]) -> Iterator[Rendezvous]:
    """Yield the ranks' rendezvous, or one for each participant if the ranks may belong to separate jobs."""
    count = sum(len(host.view.ranks) for host in hosts)
    participants: dict[object, Participant] = {}
    certain, sizes = True, set()
    for host in hosts:
        for rank, call in calls(host) or _implied_calls(host, count):
            size, endpoint = world_size(call), _address_and_port(host, call)
            lacks_variable = any(n == -1 and name not in call.env for n, name in _arguments(call))
            if endpoint is None or lacks_variable or not (call.certain or count > 1 or size != 1):
                continue
            number, sure = _group_rank(host, rank, call, count)
            participant = Participant(host, *endpoint, None if number is None else number == 0, call)
            if (
                (launcher := agent_of(host))
                and launcher.elastic_config(host.view.env).backend != "static"
                and not is_local(participant.address)
            ):
                # Which agent gets rank 0 is decided only during the agents' rendezvous.
                participant = participant._replace(address=None)
            participants.setdefault((id(host.view), *participant[1:4]), participant)
            certain = certain and call.certain and not call.env_uncertain and sure
            sizes.add(size)
    if not participants:
        return
    merged = list(participants.values())
    agent = _serving_agent(merged[0])
    servers = {participant.host.name for participant in merged if participant.serves}
    if count > 1 and (len(servers) > 1 or sizes == {1} or any(participant.serves is None for participant in merged)):
        # Each participant may be a job of its own.
        yield from (Rendezvous("ranks", [participant], certain, sizes == {1}, agent) for participant in merged)
    else:
        yield Rendezvous("ranks", merged, certain, all(size and size <= count for size in sizes), agent)


def _implied_calls(host: HostContext, count: int) -> list[tuple[Rank, GroupCall]]:
    """Return assumed calls for a job that shows none, but has MASTER_ADDR or MASTER_PORT in its environment."""
    python, view = host.view.facts.python, host.view
    if not python or python.rendezvous or python.mpi_start or agent_of(host) or not {ADDRESS, PORT} & view.env.keys():
        return []
    unseen = InitCall(Place("", 0), method="env://")
    size = {} if count == 1 and host.is_idle else {"WORLD_SIZE": str(count)}
    defaults = {ADDRESS: UNKNOWN, PORT: UNKNOWN, "WORLD_SIZE": UNKNOWN} | size
    return [
        (rank, GroupCall(unseen, False, defaults | {"RANK": str(rank.number or 0)} | view.env_of(rank), {}, False))
        for rank in view.ranks
    ]


def _arguments(call: GroupCall) -> list[tuple[int | None, str]]:
    """Return the call's rank and size arguments, each with the variable that supplies it by default."""
    return [(call.call.rank, "RANK"), (call.call.size, "WORLD_SIZE")]


def _address_and_port(host: HostContext, call: GroupCall) -> tuple[str | None, str | None] | None:
    """Return the call's address and port, or None if it has none.

    A value is None if a launcher chooses it, or if the agents' rendezvous already covers it.
    """
    if match := _URL.fullmatch(call.call.method or ""):
        return (match[1] or match[2], match[3] or "") if match[1] or match[2] else None
    if call.call.method != "env://" or not {ADDRESS, PORT} <= call.env.keys():
        return None
    own = {name for name in call.set_at if call.env[name] != host.view.env.get(name)}
    own |= {each.name for each in call.call.sets if each.literal and each.place == call.set_at.get(each.name)}
    hostname, port = (
        known(call.env[name]) if name in own or _is_real_value(host, name) else None for name in (ADDRESS, PORT)
    )
    return hostname, port


def _is_real_value(host: HostContext, name: str) -> bool:
    """Return whether the real ranks get the same value of this variable as the probe's ranks."""
    launchers = host.group.launchers
    for at, launcher in reversed(list(enumerate(launchers))):
        if isinstance(launcher, RankdoctorExec):
            kept = name in host.context.shell.env and not any(each.drop_reason(name) for each in launchers[:at])
            if not kept and not any(name in each.sets for each in launchers[:at]):
                return False
        elif launcher is agent_of(host):
            return False
        elif isinstance(launcher, Deepspeed | Accelerate):
            # DeepSpeed asks its first host for an address, which the stand-in does not.
            return name == PORT or launcher.options.has("--master_addr", "--main_process_ip")
        elif name in launcher.sets and not (at and isinstance(launchers[at - 1], Deepspeed)):
            return True
    return True


def _group_rank(host: HostContext, rank: Rank, call: GroupCall, count: int) -> tuple[int | None, bool]:
    """Return the rank's number in its process group, and whether that number is certain."""
    given = parse_count(call.env.get("RANK")) if call.call.rank == -1 else call.call.rank
    # The argument was evaluated for only one rank of each group of identical ranks.
    if given is not None and (call.call.rank == -1 or len(host.view.ranks) == 1):
        return given, True
    if world_size(call) == 1:
        return 0, True
    convention, python = convention_of(host), host.view.facts.python
    read = {each.name for each in python.reads} if python else set()
    if convention and read & {*convention.rank}:
        return rank.number, world_size(call) == count or bool(read & {*convention.size})
    if convention and python and python.mpi_start:
        return rank.number, False
    return None, True


def _serving_agent(participant: Participant) -> PythonLauncher | None:
    """Return the launcher whose agent serves the store for these ranks, or None if rank 0 serves it."""
    call, launcher = participant.call, agent_of(participant.host)
    if call is None or launcher is None or call.env.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return None
    # From torch 2.14, rank 0 serves a `tcp://` address that is not the agent's.
    if call.call.method == "env://" or () < torch_release(participant.host) < (2, 14):
        return launcher
    same = (participant.address, participant.port) == (call.env.get(ADDRESS), call.env.get(PORT))
    return launcher if same and not picks_a_port(launcher, participant.host) else None
