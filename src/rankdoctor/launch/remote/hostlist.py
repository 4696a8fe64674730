"""The hosts of `--hosts`, which are reached through ClusterShell and the site's own ssh."""

import re
import shlex
import sys
from math import prod

from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.launcher import Launcher, LaunchPoint, run_in_directory
from rankdoctor.text.words import Argv

MAX_HOSTS = 16384


class HostList(Launcher):
    """Wraps the user's command, so that it is checked on every host. `words` may be empty."""

    is_remote = True

    def __init__(self, words: Argv, point: LaunchPoint, hosts: list[str], directory: str, seconds: float) -> None:
        super().__init__(words, point)
        self.hosts = hosts
        """The hosts that are still probed. An unreachable one is removed, so that it is waited for only once."""
        self.inner = [words]
        self.workdir = directory if words else None
        self._seconds = seconds

    @property
    def label(self) -> str:
        return "ssh"

    def rebuild(self, inner: list[Argv]) -> Argv:
        return inner[0]

    def probe(self, branch: int, inner: Argv) -> Argv:
        from ClusterShell.NodeSet import NodeSet

        fan_out = [sys.executable, "-I", "-c", _FAN_OUT.format(path=sys.path)]
        return [
            *fan_out,
            str(NodeSet.fromlist(self.hosts)),
            str(self._seconds),
            shlex.join(run_in_directory(self.workdir, inner)),
        ]

    def count(self, branch: int) -> int | None:
        return len(self.hosts)


_FAN_OUT = "import sys; sys.path[:] = {path!a}; from rankdoctor.launch.remote.fanout import main; main(*sys.argv[1:])"


def read_nodeset(text: str) -> list[str]:
    """Return the hosts of a ClusterShell node set, such as `gpu[01-64]` or `@gpus`, or raise UsageError."""
    from ClusterShell.NodeSet import NodeSet, NodeSetException
    from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError

    too_many = UsageError(f"--hosts takes at most {MAX_HOSTS} hosts")
    if count_hosts(text) > MAX_HOSTS:
        raise too_many
    try:
        hosts = list(NodeSet(text))
    except (NodeSetException, GroupResolverError, GroupSourceError) as error:
        raise UsageError(f"--hosts is not a valid node set: {error}") from None
    if len(hosts) > MAX_HOSTS:
        raise too_many
    if bad := next((host for host in hosts if not re.fullmatch(r"\w[\w.:-]*", host, re.A)), None):
        raise UsageError(f"--hosts contains {bad!r}, which is not a valid host name")
    if not hosts:
        raise UsageError("--hosts names no host")
    return hosts


def count_hosts(text: str) -> int:
    """Return an upper bound on a node set's size. ClusterShell would expand it, which takes minutes for millions."""
    terms = re.findall(r"(?:[^\[,!&^]|\[[^\]]*\]?)+", text)
    return sum(prod(map(_size, re.findall(r"\[([^\]]*)", term))) for term in terms)


def _size(ranges: str) -> int:
    bounds = re.findall(r"(\d+)(?:\s*-\s*(\d+))?(?:/\d+)?", ranges)
    return sum(MAX_HOSTS + 1 if len(low + high) > 40 else abs(int(high or low) - int(low)) + 1 for low, high in bounds)
