"""The meeting of a launch's ranks."""

import re
from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.agent import agent_of, backend_of, picks_a_port, torch_release
from rankdoctor.analysis.rendezvous.group_calls import calls, world_size
from rankdoctor.analysis.rendezvous.participants import ADDRESS, PORT, Meeting, Party, is_local, known
from rankdoctor.analysis.rendezvous.process_group import GroupCall
from rankdoctor.analysis.variables.reads import convention_of
from rankdoctor.engine.context import Sight
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher, number
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.wrappers.rankdoctor_exec import RankdoctorExec
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Place
from rankdoctor.model.python import Rendezvous
from rankdoctor.model.views import Rank

_URL = re.compile(r"tcp://(?:\[([^]]*)\]|([^:/?]*))(?::([^/?]*))?/?")


def of_ranks(sights: list[Sight]) -> Iterator[Meeting]:
    count = sum(len(sight.view.ranks) for sight in sights)
    parties: dict[object, Party] = {}
    certain, sizes = True, set()
    for sight in sights:
        for rank, call in calls(sight) or _implied(sight, count):
            size, where = world_size(call), _where(sight, call)
            lacking = any(n == -1 and name not in call.env for n, name in _arguments(call))
            if where is None or lacking or not (call.certain or count > 1 or size != 1):
                continue
            own, sure = _number(sight, rank, call, count)
            party = Party(sight, *where, None if own is None else own == 0, call)
            if (hop := agent_of(sight)) and backend_of(hop, sight) != "static" and not is_local(party.host):
                party = party._replace(host=None)  # which agent gets rank 0 is decided as they meet
            parties.setdefault((id(sight.view), *party[1:4]), party)
            certain = certain and call.certain and not call.open and sure
            sizes.add(size)
    if not parties:
        return
    everyone = list(parties.values())
    agent = _serving_agent(everyone[0])
    servers = {party.sight.view.host for party in everyone if party.serves}
    if count > 1 and (len(servers) > 1 or sizes == {1} or any(party.serves is None for party in everyone)):
        # Each may be a job of its own.
        yield from (Meeting("ranks", [party], certain, sizes == {1}, agent) for party in everyone)
    else:
        yield Meeting("ranks", everyone, certain, all(size and size <= count for size in sizes), agent)


def _implied(sight: Sight, count: int) -> list[tuple[Rank, GroupCall]]:
    """Where no call is seen, an address or a port in the environment still shows the intent to meet."""
    python, view = sight.view.facts.python, sight.view
    if not python or python.rendezvous or python.mpi_start or agent_of(sight) or not {ADDRESS, PORT} & view.env.keys():
        return []
    unseen = Rendezvous(Place("", 0), method="env://")
    size = {} if count == 1 and sight.is_idle else {"WORLD_SIZE": str(count)}
    lacking = {ADDRESS: UNKNOWN, PORT: UNKNOWN, "WORLD_SIZE": UNKNOWN} | size
    return [
        (rank, GroupCall(unseen, False, lacking | {"RANK": str(rank.number or 0)} | view.env_of(rank), {}, False))
        for rank in view.ranks
    ]


def _arguments(call: GroupCall) -> list[tuple[int | None, str]]:
    return [(call.call.rank, "RANK"), (call.call.size, "WORLD_SIZE")]


def _where(sight: Sight, call: GroupCall) -> tuple[str | None, str | None] | None:
    """The address and port, less those that are a launcher's to choose, or that its own meeting covers."""
    if match := _URL.fullmatch(call.call.method or ""):
        return (match[1] or match[2], match[3] or "") if match[1] or match[2] else None
    if call.call.method != "env://" or not {ADDRESS, PORT} <= call.env.keys():
        return None
    own = {name for name in call.set_at if call.env[name] != sight.view.env.get(name)}
    own |= {each.name for each in call.call.sets if each.literal and each.place == call.set_at.get(each.name)}
    host, port = (known(call.env[name]) if name in own or _is_given(sight, name) else None for name in (ADDRESS, PORT))
    return host, port


def _is_given(sight: Sight, name: str) -> bool:
    """Whether the real ranks get the value that the probe's have."""
    hops = sight.group.hops
    for at, hop in reversed(list(enumerate(hops))):
        if isinstance(hop, RankdoctorExec):
            kept = name in sight.scene.shell.env and not any(each.drops(name) for each in hops[:at])
            if not kept and not any(name in each.sets for each in hops[:at]):
                return False
        elif hop is agent_of(sight):
            return False
        elif isinstance(hop, Deepspeed | Accelerate):
            # DeepSpeed asks its first host for an address, which the stand-in does not.
            return name == PORT or hop.options.has("--master_addr", "--main_process_ip")
        elif name in hop.sets and not (at and isinstance(hops[at - 1], Deepspeed)):
            return True
    return True


def _number(sight: Sight, rank: Rank, call: GroupCall, count: int) -> tuple[int | None, bool]:
    """The rank's number in its process group, and whether that is sure."""
    given = number(call.env.get("RANK")) if call.call.rank == -1 else call.call.rank
    # An argument's value was worked out for only one of the equal ranks.
    if given is not None and (call.call.rank == -1 or len(sight.view.ranks) == 1):
        return given, True
    if world_size(call) == 1:
        return 0, True
    own, python = convention_of(sight), sight.view.facts.python
    read = {each.name for each in python.reads} if python else set()
    if own and read & {*own.rank}:
        return rank.number, world_size(call) == count or bool(read & {*own.size})
    if own and python and python.mpi_start:
        return rank.number, False
    return None, True


def _serving_agent(party: Party) -> PythonLauncher | None:
    call, hop = party.call, agent_of(party.sight)
    if call is None or hop is None or call.env.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return None
    # From 2.14, rank 0 serves a `tcp://` address that is not the agent's.
    if call.call.method == "env://" or () < torch_release(party.sight) < (2, 14):
        return hop
    same = (party.host, party.port) == (call.env.get(ADDRESS), call.env.get(PORT))
    return hop if same and not picks_a_port(hop, party.sight) else None
