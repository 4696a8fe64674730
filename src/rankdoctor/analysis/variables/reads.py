"""Compares the variables that the job reads with those that each rank has, and builds fixes that supply them."""

import shlex
from collections import Counter
from collections.abc import Iterator

from rankdoctor.analysis.fixes import export_prefix, fix_launcher_args, fix_with_prefix
from rankdoctor.analysis.gpu.masks import ANY_VENDORS
from rankdoctor.analysis.variables.forwarding import find_loss
from rankdoctor.data.conventions import ROLES, Convention, Role, conventions, roles
from rankdoctor.engine.context import HostContext, JobContext, per_group, per_host
from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.python import Read
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

_LAUNCHER_PREFIXES = (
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
_DEFAULT_PORT = "29500"


def is_rank_variable(name: str) -> bool:
    return name in roles() or name.startswith(_LAUNCHER_PREFIXES)


def is_dropped(host: HostContext, read: Read) -> bool:
    """Return whether forwarding the shell's value would fix the read. It cannot supply a per-rank number."""
    is_set_per_launch = host.group.numbering and roles().get(read.name) in ("rank", "size", "local_rank", "node_rank")
    return read.certain and not is_set_per_launch and find_loss(host, read.name) is not None


def convention_of(host: HostContext) -> Convention | None:
    """Return the rank variables that the ranks' launcher sets, if it has any."""
    launcher = host.group.numbering
    return conventions()[launcher.convention] if launcher and launcher.convention else None


def reached_reads(host: HostContext) -> Iterator[tuple[Read, dict[str, str]]]:
    """Yield each read that some rank reaches, with the variables of that rank that the reads depend on."""
    python = host.view.facts.python
    if not python or not python.reads:
        return
    names = {read.name for read in python.reads} | {name for read in python.reads for name, *_ in read.given}
    for env in host.view.distinct_settings(names):
        for read in python.reads:
            if not read.given or all(condition_holds(env.get(name), *test) for name, *test in read.given):
                yield read, env


@per_host
def failing_reads(host: HostContext) -> list[Read]:
    """Return the reads that have no fallback and whose variable some rank lacks."""
    lacking = (read for read, env in reached_reads(host) if read.required and read.name not in env)
    # A modelled launcher sets its rank variables, but not all the other variables that the real one sets.
    breakdown = host.context.probe_results[host.group].breakdown
    by_model = host.group.modelled or (breakdown and breakdown.over_ssh)
    return list(dict.fromkeys(read for read in lacking if read.name in roles() or not by_model))


@per_host
def wrong_reads(host: HostContext) -> list[Read]:
    """Return the reads of rank variables that an outer launcher set, and whose values are wrong for these ranks."""
    own, deliberate = convention_of(host), {name for launcher in host.group.launchers for name in launcher.sets}
    reads = dict.fromkeys(read for read, env in reached_reads(host) if read.name in env and read.name in roles())
    if own is None or not reads:
        return []
    read_names = {read.name for read in reads}
    # A job that reads a number from its own launcher may want the outer one too, for example as its node's number.
    known_roles = {role for role in ROLES if read_names & {*own.names(role)}}
    if known_roles & {"rank", "local_rank"}:
        known_roles |= {"rank", "size"}
    wrong = host.context.cached(_wrong_names)[host.group.launch]
    wrong = {name for name in wrong & read_names if name not in deliberate or _ranks_collide(host, name)}
    return [read for read in reads if read.name in wrong and roles()[read.name] not in known_roles]


@per_group
def _ranks_collide(host: HostContext, name: str) -> bool:
    """Return whether a value that the command itself sets gives different ranks the same identity."""
    role, own = roles()[name], convention_of(host)
    if role == "size":
        return any(
            _ranks_collide(host, each)
            for each in _sibling_names(name, "rank")
            if "unset" not in values_by_rank(host, each)
        )
    # All ranks may use device 0 if each of them sees a different GPU.
    masks = [values_by_rank(host, each) for each in ANY_VENDORS] if role == "local_rank" and own else []
    if any(set(values[:2]) - {"unset"} for values in masks):
        return all(len(set(values)) == 1 for values in (values_by_rank(host, name), *masks))
    return (
        len(set(values_by_rank(host, name))) == 1
        and own is not None
        and len(set(values_by_rank(host, own.names(role)[0]))) > 1
    )


def _sibling_names(name: str, role: Role) -> set[str]:
    """Return the variables for `role` in the conventions that include `name`."""
    return {each for one in conventions().values() if name in one.names(roles()[name]) for each in one.names(role)}


@per_group
def values_by_rank(host: HostContext, name: str) -> list[str]:
    """Return the variable's value on each rank of the launch, in rank order."""
    ranks = (
        (rank.number or 0, rank.own.get(name, each.view.env.get(name, "unset")))
        for each in host.context.hosts_of_launch(host.group.launch)
        for rank in each.view.ranks
    )
    return [value for _, value in sorted(ranks)]


@per_group
def rank_variable_fixes(host: HostContext) -> list[Fix]:
    """Return the fixes that supply every rank variable that the job lacks or that has a wrong value."""
    hosts = host.context.hosts_of_launch(host.group.launch)
    reads = [read for each in hosts for read in (*failing_reads(each), *wrong_reads(each))]
    names = list(dict.fromkeys(read.name for read in reads if is_rank_variable(read.name) and read.certain))
    launcher = host.group.numbering
    fixes: list[Fix] = []
    if container := find_dropping_container(host, names):
        for words in container.with_rank_variables(set(names)):
            fixes += fix_launcher_args(host, f"have {container.label} forward {listed(names)}", container, words)
    if launcher:
        for words in launcher.with_rank_variables(set(names)):
            fixes += fix_launcher_args(host, f"have {launcher.label} set {listed(names)}", launcher, words)
    sources = {name: _shell_value_for(host, roles()[name]) if name in roles() else None for name in names}
    python = host.view.facts.python
    if None in sources.values() or (
        "SLURM_NTASKS" in names and python and any("lightning" in p for p in python.packages)
    ):
        # Lightning takes SLURM_NTASKS to mean that Slurm has started it, and then reads other names.
        return fixes
    settings = [f"{name}={source}" for name, source in sources.items()]
    if launcher is None:
        return fix_with_prefix(host, "run it as the only rank", ["env", *settings])
    return fixes + fix_with_prefix(
        host, f"set {listed(names)} from the variables of {launcher.label}", export_prefix(settings)
    )


def find_dropping_container(host: HostContext, names: list[str]) -> Launcher | None:
    """Return the container launcher that gets the first of these variables from the ranks' launcher and drops it."""
    launchers, numbering = host.group.launchers, host.group.numbering
    later = launchers[launchers.index(numbering) + 1 :] if numbering and names else []
    for launcher in later:
        env = launcher.launcher_env.env if launcher.launcher_env else {}
        if launcher.container and names[0] in env and launcher.drop_reason(names[0]):
            return launcher
    return None


def _shell_value_for(host: HostContext, role: Role) -> str | None:
    """Return shell text that evaluates to each rank's value for `role`, or None if that cannot be derived."""
    own, hosts = convention_of(host), host.context.hosts_of_launch(host.group.launch)
    if role == "master_port":
        return _DEFAULT_PORT
    if own is None:
        if role == "master_addr":
            return "localhost"
        return "1" if role.endswith("size") else "0"
    if name := next((name for name in own.names(role) if "unset" not in values_by_rank(host, name)), None):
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
    """Return, for each launch, the rank variables whose values contradict those of the ranks' own launcher."""
    wrong: dict[int, set[str]] = {}
    for host in context.hosts:
        own, names = convention_of(host), wrong.setdefault(host.group.launch, set())
        if own is None:
            continue
        for env in host.view.distinct_settings(roles()):
            for name in env:
                role = roles()[name]
                expected = own.number(role, env) if role in ("rank", "size", "local_rank") else None
                if expected is not None and env[name] != str(expected) and UNKNOWN not in env[name]:
                    names.add(name)
    return wrong


def condition_holds(value: str | None, test: str, operand: str) -> bool:
    """Evaluate a condition on a variable's value. `value` is None if the variable is unset."""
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
