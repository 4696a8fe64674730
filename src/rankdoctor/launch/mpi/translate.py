"""Translates an MPI launch into a command for another MPI's launcher."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from rankdoctor.data.conventions import roles
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.direct import is_setting
from rankdoctor.launch.mpi.hosts import slurm_hosts
from rankdoctor.text.words import Argv

HostCounts = list[list[tuple[str, int]]]
"""For each branch: its hosts in the order of their ranks, each with its number of ranks."""


class _Branch(NamedTuple):
    hosts: list[tuple[str, int]]
    directory: str | None
    variables: dict[str, str | None]
    program: Argv

    @property
    def size(self) -> int:
        return sum(count for _, count in self.hosts)


def relaunch(launcher: MpiLauncher, program: str, kind: str, placement: HostCounts) -> Argv:
    """Build a command for `program`, a launcher of this `kind`, with the same ranks, hosts and variables.

    Options for binding, output and tuning are specific to one MPI, and are dropped.
    """
    branches = [
        _Branch(hosts, launcher.directory_option(at), launcher.variables(at), child.words)
        for at, (hosts, child) in enumerate(zip(placement, launcher.children, strict=True))
    ]
    totals: Counter[str] = Counter()
    for branch in branches:
        for host, count in branch.hosts:
            totals[host] += count
    remote = not all(map(launcher.is_local, totals))
    named = any(launcher.named_hosts) or (remote and not launcher.managed)
    if kind.startswith("openmpi"):
        return _for_openmpi(launcher, program, kind == "openmpi5", branches, totals, named)
    return _for_hydra(launcher, program, kind == "intelmpi", branches, totals, named)


def _for_openmpi(
    launcher: MpiLauncher, program: str, version5: bool, branches: list[_Branch], totals: Counter[str], named: bool
) -> Argv:
    env = launcher.launcher_env.env
    words = [program]
    if launcher.options.has("--allow-run-as-root") or env.get("USER") == "root" or env.get("HOME") == "/root":
        words.append("--allow-run-as-root")
    if _may_oversubscribe(launcher, totals, named):
        words.append("--oversubscribe")
    if version5 and max(totals.values(), default=0) > 1:
        # It would otherwise bind each rank to a core, and fail where the ranks outnumber them.
        words += ["--bind-to", "none"]
    if not named and (per_host := _per_host(branches, totals)):
        words += ["--map-by", f"ppr:{per_host}:node"]
    if launcher.logins() and list(launcher.agent) != ["ssh"]:
        words += ["--mca", "plm_rsh_agent", " ".join(launcher.agent)]
    over_ssh = not launcher.in_slurm and not all(map(launcher.is_local, totals))
    # Version 5 adds up the lists of all branches. It needs only one where the ranks fill host after host.
    runs = groupby(host for branch in branches for host, _ in branch.hosts)
    one_list = version5 and len(list(runs)) == len(totals)
    so_far: Counter[str] = Counter()
    for at, branch in enumerate(branches):
        if at > 0:
            words.append(":")
        words += ["-np", str(branch.size)]
        so_far.update(dict(branch.hosts))
        if named and one_list:
            if at == 0:
                words += ["-H", ",".join(f"{host}:{count}" for host, count in totals.items())]
        elif named:
            # The slots that earlier branches have filled count against a later one's.
            words += ["-H", ",".join(f"{host}:{so_far[host]}" for host, _ in branch.hosts)]
        if branch.directory:
            words += ["--wdir", branch.directory]
        implicit = [
            name for name in sorted(env) if over_ssh and _is_needed_by_ranks(name) and launcher.passes(at, name)
        ]
        for name, value in {**dict.fromkeys(implicit), **branch.variables}.items():
            if value is not None or name in env:
                words += ["-x", name if value is None else f"{name}={value}"]
        words += branch.program
    return words


def _for_hydra(
    launcher: MpiLauncher, program: str, intel: bool, branches: list[_Branch], totals: Counter[str], named: bool
) -> Argv:
    words = [program]
    if launcher.logins() and list(launcher.agent) != ["ssh"]:
        program, *arguments = launcher.agent
        if program != "ssh":
            words += ["-launcher-exec", program]
        if arguments and intel:
            words += ["-bootstrap-exec-args", " ".join(arguments)]
        elif arguments:
            words = ["env", f"HYDRA_LAUNCHER_EXTRA_ARGS={' '.join(arguments)}", *words]
    per_host = _per_host(branches, totals)
    # Intel MPI ignores the counts in a host list, so an uneven launch names one host at a time.
    by_host = intel and named and not per_host and len(totals) > 1
    if named and not intel:
        words += ["-hosts", ",".join(f"{host}:{count}" for each in branches for host, count in each.hosts)]
    elif not by_host:
        if named:
            words += ["-hosts", ",".join(totals)]
        if per_host:
            words += ["-ppn", str(per_host)]
    parts: list[Argv] = []
    for branch in branches:
        directory = branch.directory or (launcher.launcher_env.cwd if intel and branches[0].directory else None)
        own = ["-wdir", directory] if directory else []
        for name, value in branch.variables.items():
            if value is not None:
                own += ["-env" if len(branches) > 1 or by_host else "-genv", name, value]
        shares = [["-n", str(count), "-host", host] for host, count in branch.hosts]
        parts += [[*share, *own, *branch.program] for share in (shares if by_host else [["-n", str(branch.size)]])]
    for at, part in enumerate(parts):
        if at > 0:
            words.append(":")
        words += part
    return words


def _is_needed_by_ranks(name: str) -> bool:
    return is_setting(name) or roles().get(name) in ("master_addr", "master_port")


def _per_host(branches: list[_Branch], totals: Counter[str]) -> int | None:
    """Return the ranks on each host, if there are several hosts and all have the same number."""
    counts = set(totals.values())
    return counts.pop() if len(branches) == 1 and len(totals) > 1 and len(counts) == 1 else None


def _may_oversubscribe(launcher: MpiLauncher, totals: Counter[str], named: bool) -> bool:
    """Return whether Open MPI may find too few slots. Without a host list it counts cores, which are not known."""
    if launcher.in_slurm:
        slots = {host.name: host.slots or 0 for host in slurm_hosts(launcher.launcher_env.env)}
        return any(count > slots.get(host, 0) for host, count in totals.items())
    return not named and max(totals.values(), default=0) > 1
