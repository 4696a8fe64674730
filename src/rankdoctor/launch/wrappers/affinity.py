"""`numactl` and `taskset`. A check runs them, since naming a CPU or NUMA node that a host lacks stops the job."""

from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv, frozen, name_of


class Affinity(Wrapper):
    names = ("numactl", "taskset")
    error_pattern = r"(?m)^(taskset|numactl|libnuma|sched_setaffinity|set_mempolicy): |^<.*> is invalid"

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read(name_of(words[0]), point)
        mask_words = 1 if name_of(words[0]) == "taskset" else 0
        self._own = [*self.kept(), *self.options.rest[:mask_words]]
        # If the ranks' hosts are only modelled, this host's CPUs prove nothing about them.
        is_modelled = any(launcher.modelled for launcher, _ in point.path)
        self._applies = not is_modelled and not any(UNKNOWN in word for word in self._own)
        if command := self.options.rest[mask_words:]:
            self.inner = [command]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*frozen(self.words[:1]), *self._own, *inner] if self._applies else inner
