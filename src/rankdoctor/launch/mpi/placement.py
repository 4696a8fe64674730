"""The model of where an MPI launcher puts its ranks."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from rankdoctor.data.conventions import Role, conventions
from rankdoctor.launch.grammar import Options
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.launch.mpi.hosts import MOST_RANKS, Host, HostfileError, Rank, number_ranks, slurm_hosts
from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv

MAX_STAND_INS = 8
MAX_MODELLED_RANKS = 1 << 18
OTHER_MANAGERS = ("PBS_ENVIRONMENT", "LSB_JOBID", "PE_HOSTFILE", "LOADL_STEP_ID", "COBALT_JOBID")


class BadHostfile(NamedTuple):
    path: str
    line: int | None
    why: str
    """The words that follow the path in a sentence."""


class RankMapper(Launcher):
    """The part of an MPI launcher that maps ranks to hosts."""

    launcher_env: LauncherEnv
    branches: list[Options]

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.named_hosts: list[list[Host]] = []
        """For each branch, the hosts that an option, a variable or a file names."""
        self.bad_hostfiles: list[BadHostfile] = []

    def hosts(self, branch: int) -> list[Host]:
        """Return the hosts that the branch may use, or none if they cannot be known."""
        if self.bad_hostfiles:
            return []
        if self.named_hosts[branch] or self.in_slurm:
            return self.named_hosts[branch] or slurm_hosts(self.launcher_env.env)
        return [] if self.managed else [Host(self.launcher_env.host)]

    @property
    def in_slurm(self) -> bool:
        return bool(self.launcher_env.env.get("SLURM_JOBID") or self.launcher_env.env.get("SLURM_JOB_ID"))

    @property
    def managed(self) -> bool:
        """Return whether it runs in a resource manager's allocation."""
        return self.in_slurm or any(name in self.launcher_env.env for name in OTHER_MANAGERS)

    def is_local(self, host: str) -> bool:
        own = {self.launcher_env.host, *self.launcher_env.addresses, "localhost", "::1"}
        if host in own or re.fullmatch(r"[\d.]+", host):
            return host in own or host.startswith("127.")
        return host.partition(".")[0] == self.launcher_env.host.partition(".")[0]

    @cached_property
    def ranks(self) -> list[list[Rank]]:
        """Return each branch's modelled ranks. Where the launcher would count cores, they are spread evenly."""
        return number_ranks(self._place())

    def _place(self) -> list[list[str]]:
        """Return, for each branch, the host of each rank."""
        raise NotImplementedError

    def _size(self, branch: int) -> int | None:
        """Return the number of ranks, if it is certain. `-np 0` leaves it to the launcher."""
        return parse_count(self.branches[branch].value("--np", "-np")) or None

    def _daemon_hosts(self) -> list[Host]:
        """Return the hosts on which it starts a daemon."""
        return [host for branch in range(len(self.branches)) for host in self.hosts(branch)]

    def _hostfile(self, path: str, read: Callable[[str], list[Host]]) -> list[Host]:
        try:
            if path not in self.launcher_env.texts:
                raise HostfileError("cannot be read")
            return read(self.launcher_env.texts[path])
        except HostfileError as error:
            if (bad := BadHostfile(path, error.line, error.why)) not in self.bad_hostfiles:
                self.bad_hostfiles.append(bad)
            return []

    def _modelled_size(self, branch: int) -> int:
        """Return how many ranks the model starts."""
        size = self._size(branch) or sum(host.slots or 1 for host in self.hosts(branch))
        return min(size or 1, MAX_MODELLED_RANKS)

    def _stand_in_ranks(self, branch: int) -> list[Rank]:
        placed = self.ranks
        if not all(placed):
            counts = (min(self._modelled_size(at), MOST_RANKS) for at in range(len(self.branches)))
            placed = number_ranks([[self.launcher_env.host] * count for count in counts])
        return placed[branch][:MAX_STAND_INS]

    def _rank_variables(self, rank: Rank) -> dict[str, str]:
        names = conventions()[self.convention or ""].names
        values: dict[Role, int] = {
            "rank": rank.number,
            "size": rank.size,
            "local_rank": rank.local_rank,
            "local_size": rank.local_size,
        }
        return {names(role)[0]: str(value) for role, value in values.items()}
