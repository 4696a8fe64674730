"""`numactl` and `taskset`. They run for real, since a CPU or node that a host lacks stops the job."""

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
        masks = name_of(words[0]) == "taskset"
        self._own = [*self.kept(), *self.options.rest[:masks]]
        # Where a model stands in for the ranks' hosts, this one's CPUs say nothing.
        self._applies = not any(launcher.modelled for launcher, _ in point.path) and not any(
            UNKNOWN in w for w in self._own
        )
        if command := self.options.rest[masks:]:
            self.inner = [command]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*frozen(self.words[:1]), *self._own, *inner] if self._applies else inner
