"""EnvResolvers for the MPI launchers: one that is told its answers, and one that asks a test cluster."""

import shlex

from rankdoctor.launch.job import read_job
from rankdoctor.model.launcher_env import Executable, LauncherEnv, MpiLauncherInfo

PROBE = ["/bin/probe", "payload"]


class Told:
    """The host `gpu01`, on which the first word of the command is a launcher of this kind."""

    submit = False

    def __init__(self, kind, env, files):
        self.kind, self.env, self.files = kind, env, files
        self.requests = 0

    def launcher_env(self, path, word, files, queries):
        self.requests += 1
        launcher = None if path else MpiLauncherInfo(self.kind)
        executable = Executable(word, "/opt/mpi/bin/x", "native", "/opt/mpi/bin/x", launcher)
        texts = {name: self.files[name] for name in files if name in self.files}
        return LauncherEnv("gpu01", "/work", self.env, executable, ("10.0.0.1",), texts)


def told(kind, command, env=None, files=None):
    return read_job(shlex.split(command), Told(kind, env or {}, files or {})).root


class OnCluster:
    """The first host of a cluster, as a command that is run with `where` finds it."""

    submit = False

    def __init__(self, cluster, kind, **where):
        self.cluster, self.kind, self.where = cluster, kind, where
        listing = cluster.must(["env", "-0"], **where)
        self.env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)

    def launcher_env(self, path, word, files, queries):
        found = self.cluster.must(f"realpath -m $(command -v {word} || echo {word})", **self.where).strip()
        executable = Executable(word, found, "native", found, None if path else MpiLauncherInfo(self.kind))
        places = {name: self.cluster.path(name.replace("~", self.env["HOME"])) for name in files}
        texts = {name: place.read_bytes().decode() for name, place in places.items() if place.is_file()}
        return LauncherEnv(self.cluster.hosts[0], self.where.get("cwd", "/shared"), self.env, executable, (), texts)
