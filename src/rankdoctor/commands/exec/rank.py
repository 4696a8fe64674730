"""Finds a process's rank and its job's size from the innermost launcher.

Outer launchers leave their variables behind, with values that are wrong for this process. The nearest ancestor that is
a launcher's process decides whose variables count. If none is visible, as in a container, the usual order of nesting
decides.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rankdoctor.data.conventions import ROLES, Role, conventions
from rankdoctor.launch.slurm.values import expand_node_counts, is_step

Env = dict[str, str]


class RankInfo(NamedTuple):
    launcher: str | None
    """The launcher's convention for rank variables, or None if no launcher numbered this process."""
    numbers: dict[Role, int]
    daemon: int | None = None
    """The launcher's process on this host."""

    @property
    def on_one_host(self) -> bool:
        return self.numbers.get("local_size") == self.numbers.get("size", 0)


def find_rank_info(env: Env, ancestors: Iterator[tuple[int, str]]) -> RankInfo:
    """Return this process's rank numbers. `ancestors` yields each ancestor's pid and command, nearest first."""
    present = [name for name, each in conventions().items() if each.starter and _is_present(name, env)]
    for pid, command in ancestors if present else ():
        for name in present:
            if re.match(conventions()[name].starter or "", command):
                return RankInfo(name, _numbers(name, env), pid)
    # Slurm's own PMI plugins set these names too, but only Hydra numbers the local ranks in its way.
    if "pmi" in present and "MPI_LOCALRANKID" not in env and present[-1] != "pmi":
        present.remove("pmi")
    if "pals" in present and "slurm" in present:
        present.remove("pals")
    if present:
        return RankInfo(present[0], _numbers(present[0], env))
    if "PMIX_RANK" in env:
        return RankInfo("pmix", _numbers("pmix", env))
    by_hand = _numbers("torch", env)
    if "rank" in by_hand and "size" in by_hand:
        return RankInfo("torch", by_hand)
    return RankInfo(None, {"rank": 0, "size": 1, "local_rank": 0, "local_size": 1, "node_rank": 0})


def own_ancestors() -> Iterator[tuple[int, str]]:
    pid = "self"
    try:
        while (pid := Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1].decode()) != "0":
            name = Path("/proc", pid, "comm").read_text(errors="replace").strip()
            words = Path("/proc", pid, "cmdline").read_text(errors="replace").split("\0")
            yield int(pid), " ".join([name, *words[1:5]])
    except OSError:
        # A site may hide other users' processes, such as Slurm's.
        return


def _is_present(name: str, env: Env) -> bool:
    step = env.get("SLURM_STEP_ID", "")
    if name == "slurm" and step.isdecimal() and not is_step(step):
        return False
    if (mark := conventions()[name].mark) and mark not in env:
        return False
    return "rank" in _numbers(name, env)


def _numbers(name: str, env: Env) -> dict[Role, int]:
    found = {role: conventions()[name].number(role, env) for role in ROLES if not role.startswith("master")}
    if name == "slurm":
        # A step inherits the allocation's counts even if its own differ, so the step's variables are used.
        size = env.get("SLURM_STEP_NUM_TASKS", "")
        found["size"] = int(size) if size.isdecimal() else None
        counts = list(expand_node_counts(env.get("SLURM_STEP_TASKS_PER_NODE", "")))
        node = found["node_rank"]
        found["local_size"] = counts[node] if node is not None and node < len(counts) else None
    elif name == "horovod":
        # Its cross rank counts only the hosts that have this local rank.
        found["node_rank"] = None
    elif name == "pmi" and found["rank"] is None and env.get("PMI_ID", "").isdecimal():
        found["rank"] = int(env["PMI_ID"])
    numbers = {role: value for role, value in found.items() if value is not None}
    if numbers.get("local_size") == numbers.get("size", 0):
        numbers["node_rank"] = 0
    return numbers
