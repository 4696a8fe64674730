"""Holds the job's reads of variables against what each rank really has, and spells the mapping that mends them."""

import shlex
from collections import Counter
from collections.abc import Iterator

from rankdoctor.analysis.fixes import changed, exporting, prefixed
from rankdoctor.analysis.variables.forwarding import loss
from rankdoctor.data.conventions import ROLES, Convention, Role, conventions, roles
from rankdoctor.engine.context import HostContext, JobContext, per_group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.python import Read
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

_LAUNCHERS_OWN = (
    "SLURM_",
    "OMPI_",
    "PMI_",
    "PMIX_",
    "MPI_LOCAL",
    "TORCHELASTIC_",
    "HOROVOD_",
    "MV2_COMM",
    "PALS_",
)
_PORT = "29500"


def is_rank_variable(name: str) -> bool:
    return name in roles() or name.startswith(_LAUNCHERS_OWN)


def is_dropped(host: HostContext, read: Read) -> bool:
    """Whether handing the shell's value on would mend the read. It would give every rank the same number."""
    numbers = host.group.numbering and roles().get(read.name) in ("rank", "size", "local_rank", "node_rank")
    return read.certain and not numbers and loss(host, read.name) is not None


def convention_of(host: HostContext) -> Convention | None:
    launcher = host.group.numbering
    return conventions()[launcher.convention] if launcher and launcher.convention else None


def reached(host: HostContext) -> Iterator[tuple[Read, dict[str, str]]]:
    """Each read, with the environment of each rank whose variables lead there."""
    python = host.view.facts.python
    for env in map(host.view.env_of, host.view.ranks) if python and python.reads else ():
        for read in python.reads if python else ():
            if all(holds(env.get(name), test, operand) for name, test, operand in read.given):
                yield read, env


def failing_reads(host: HostContext) -> list[Read]:
    """The reads with no fallback of variables that some rank lacks."""
    lacking = (read for read, env in reached(host) if read.required and read.name not in env)
    # A launcher's model has its rank variables, and not all the others that the real one sets.
    breakdown = host.context.probe_results[host.group].breakdown
    by_model = host.group.modelled or (breakdown and breakdown.over_ssh)
    return list(dict.fromkeys(read for read in lacking if read.name in roles() or not by_model))


def wrong_reads(host: HostContext) -> list[Read]:
    """The reads of rank variables that an outer launcher has left behind, with values that fit it and not the ranks."""
    own, deliberate = convention_of(host), {name for launcher in host.group.launchers for name in launcher.sets}
    reads = dict.fromkeys(read for read, env in reached(host) if read.name in env and read.name in roles())
    if own is None:
        return []
    read_names = {read.name for read in reads}
    # A job that takes a number from its own launcher may want the outer one too, such as that of its node.
    informed = {role for role in ROLES if read_names & {*own.names(role)}}
    informed |= {"rank", "size"} if informed & {"rank", "local_rank"} else set()
    wrong = host.context.cached(_wrong_names)[host.group.launch]
    wrong = {name for name in wrong & read_names if name not in deliberate or _collides(host, name)}
    return [read for read in reads if read.name in wrong and roles()[read.name] not in informed]


@per_group
def _collides(host: HostContext, name: str) -> bool:
    """Whether a value that the command sets itself makes two ranks one."""
    role, own = roles()[name], convention_of(host)
    if role == "size":
        return any(_collides(host, each) for each in _family(name, "rank") if "unset" not in values(host, each))
    # Every rank may well use device 0 when each is shown another.
    if role == "local_rank" and own and set(values(host, "CUDA_VISIBLE_DEVICES")[:2]) - {"unset"}:
        return len(set(values(host, name))) == len(set(values(host, "CUDA_VISIBLE_DEVICES"))) == 1
    return len(set(values(host, name))) == 1 and own is not None and len(set(values(host, own.names(role)[0]))) > 1


def _family(name: str, role: Role) -> set[str]:
    """The names for `role` in the conventions that have `name`."""
    return {each for one in conventions().values() if name in one.names(roles()[name]) for each in one.names(role)}


@per_group
def values(host: HostContext, name: str) -> list[str]:
    """The variable on each rank of the launch, in the ranks' order."""
    ranks = (
        (rank.number or 0, each.view.env_of(rank).get(name, "unset"))
        for each in host.context.hosts_of_launch(host.group.launch)
        for rank in each.view.ranks
    )
    return [value for _, value in sorted(ranks)]


@per_group
def mappings(host: HostContext) -> list[Fix]:
    """Fixes that give the job every rank variable that it lacks or gets wrongly."""
    hosts = host.context.hosts_of_launch(host.group.launch)
    reads = [read for each in hosts for read in (*failing_reads(each), *wrong_reads(each))]
    names = list(dict.fromkeys(read.name for read in reads if is_rank_variable(read.name) and read.certain))
    launcher = host.group.numbering
    fixes: list[Fix] = []
    if barrier := kept_out(host, names):
        for words in barrier.with_rank_variables(set(names)):
            fixes += changed(host, f"have {barrier.label} hand {listed(names)} on", barrier, words)
    if launcher:
        for words in launcher.with_rank_variables(set(names)):
            fixes += changed(host, f"have {launcher.label} set {listed(names)}", launcher, words)
    sources = {name: _source(host, roles()[name]) if name in roles() else None for name in names}
    python = host.view.facts.python
    if None in sources.values() or (
        "SLURM_NTASKS" in names and python and any("lightning" in p for p in python.packages)
    ):
        # Lightning takes SLURM_NTASKS to mean that Slurm has started it, and then reads other names.
        return fixes
    settings = [f"{name}={source}" for name, source in sources.items()]
    if launcher is None:
        return prefixed(host, "run it as the only rank", ["env", *settings])
    return fixes + prefixed(host, f"set {listed(names)} from what {launcher.label} gives", exporting(settings))


def kept_out(host: HostContext, names: list[str]) -> Launcher | None:
    """The container behind the ranks' launcher that is given the first of these variables, and drops it."""
    launchers, numbering = host.group.launchers, host.group.numbering
    later = launchers[launchers.index(numbering) + 1 :] if numbering and names else []
    return next(
        (
            h
            for h in later
            if h.container and h.launcher_env and names[0] in h.launcher_env.env and h.drop_reason(names[0])
        ),
        None,
    )


def _source(host: HostContext, role: Role) -> str | None:
    """Shell text that gives each rank its value."""
    own, hosts = convention_of(host), host.context.hosts_of_launch(host.group.launch)
    if role == "master_port":
        return _PORT
    if own is None:
        return "localhost" if role == "master_addr" else "1" if role.endswith("size") else "0"
    if name := next((name for name in own.names(role) if "unset" not in values(host, name)), None):
        return f"${name}"
    hostnames = list(dict.fromkeys(each.view.host for each in hosts))
    if role == "master_addr":
        if "SLURM_PROCID" in own.rank:
            return '"$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)"'
        return shlex.quote(hostnames[0])
    sizes = set(Counter(each.view.host for each in hosts for _ in each.view.ranks).values())
    if len(sizes) > 1 or host.group.modelled:
        return None
    size = sizes.pop()
    if role == "local_size":
        return str(size)
    nodes = {hostname: node for node, hostname in enumerate(hostnames)}
    in_blocks = all((r.number or 0) // size == nodes[each.view.host] for each in hosts for r in each.view.ranks)
    return f"$(({own.rank[0]} / {size}))" if role == "node_rank" and in_blocks else None


def _wrong_names(context: JobContext) -> dict[int, set[str]]:
    wrong: dict[int, set[str]] = {}
    for host in context.hosts:
        own, names = convention_of(host), wrong.setdefault(host.group.launch, set())
        for env in map(host.view.env_of, host.view.ranks) if own else ():
            for name in env.keys() & roles().keys():
                role = roles()[name]
                truth = own.number(role, env) if own and role in ("rank", "size", "local_rank") else None
                if truth is not None and env[name] != str(truth) and UNKNOWN not in env[name]:
                    names.add(name)
    return wrong


def holds(value: str | None, test: str, operand: str) -> bool:
    if test in ("set", "unset"):
        return (value is not None) == (test == "set")
    if UNKNOWN in (value or ""):
        return False
    if test in ("==", "!="):
        return (value == operand) == (test == "==")
    try:
        return (float(value) > float(operand) if value is not None else False) == (test == ">")
    except ValueError:
        return False
