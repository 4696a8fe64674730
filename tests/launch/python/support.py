"""EnvResolvers for the Python launchers, and a way to see what each rank gets from a launch or its stand-in."""

import json
import shlex
import subprocess
from pathlib import Path
from types import MappingProxyType

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.job import read_job
from rankdoctor.launch.launcher import probe_launch
from rankdoctor.model.launcher_env import Executable, LauncherEnv, MpiLauncherInfo

SHOW = """\
import json, os, socket, sys
answer = {"host": socket.gethostname(), "cwd": os.getcwd(), "argv": sys.argv[1:], "env": dict(os.environ)}
with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "seen.jsonl"), "a") as file:
    file.write(json.dumps(answer) + "\\n")
"""

PARSERS_OPTIONS = """\
import argparse, json, os
def show(parser, *_, **__):
    counts = {name: 1 if a.nargs is None else a.nargs for a in parser._actions for name in a.option_strings}
    print(json.dumps(counts), flush=True)
    os._exit(0)
argparse.ArgumentParser.parse_args = show
"""


class Told:
    """The host `gpu01`, on which every command is a script of the environment /venv."""

    submit = False
    grants = MappingProxyType({})

    def __init__(self, env=None, files=None, printed="", mpi="openmpi4", absent=()):
        self.env = {"PATH": "/venv/bin:/usr/bin", **(env or {})}
        self.files, self.printed, self.mpi, self.absent = files or {}, printed, mpi, absent

    def launcher_env(self, path, word, files, queries):
        python = Executable("/venv/bin/python", "/venv/bin/python", "python")
        executable = Executable(word, f"/venv/bin/{word}", "python-script", interpreter=python)
        if word in self.absent:
            executable = Executable(word)
        elif word == "mpirun":
            executable = Executable(word, "/usr/bin/mpirun", "native", "/usr/bin/mpirun", MpiLauncherInfo(self.mpi))
        texts = {name: self.files[name] for name in files if name in self.files}
        return LauncherEnv("gpu01", "/work", self.env, executable, (), texts, {"": self.printed} if queries else {})

    def expand(self, path, words):
        script = "".join(f"printf '%s\\n' {word.replayed};" for word in words)
        shown = subprocess.run(["sh", "-c", script], env=self.env, capture_output=True, text=True, check=True)
        return [[field] for field in shown.stdout.splitlines()]

    def notes(self, path):
        return []

    def admission(self, path, submission):
        return None


class OnCluster(Told):
    """A cluster's first host, with the environment `directory` first on PATH."""

    def __init__(self, cluster, directory, mpi="openmpi4", **env):
        self.cluster, self.directory, self.mpi = cluster, directory, mpi
        self.given = {"PATH": f"{directory}/bin:/usr/local/bin:/usr/bin:/bin", **env}
        listing = self.must(["env", "-0"])
        self.env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
        cluster.write("show.py", SHOW)

    def must(self, command):
        return self.cluster.must(command, env=self.given)

    def launcher_env(self, path, word, files, queries):
        found = self.cluster.run(f"command -v {word}", env=self.given).stdout.strip()
        python = Executable("python", f"{self.directory}/bin/python", "python")
        mpi = MpiLauncherInfo(self.mpi) if word == "mpirun" else None
        executable = Executable(word, found, "python-script" if found else "absent", found, mpi, python)
        places = {name: self.cluster.path(name.replace("~", self.env["HOME"])) for name in files}
        texts = {name: place.read_text() for name, place in places.items() if place.is_file()}
        outputs = {shlex.join(query): self.must(query) for query in queries}
        return LauncherEnv(self.cluster.hosts[0], "/shared", self.env, executable, (), texts, outputs)

    def ranks(self, command, by="RANK"):
        """Run a command whose ranks are show.py, and return what each saw, in order."""
        self.must(command)
        seen = self.cluster.path("seen.jsonl")
        answers = [json.loads(line) for line in seen.read_text().splitlines()]
        seen.unlink()
        return sorted(answers, key=lambda each: each["env"].get(by))

    def modelled(self, command, by="RANK"):
        """The launch's group, and what its ranks see behind the stand-in."""
        (group,) = read_job(command, self).groups
        assert group.modelled is None, group.modelled.modelled
        return group, self.ranks(probe_launch(group.path, ["/usr/bin/python3", "/shared/show.py"]), by)


def told(command, **answers):
    return read_job(shlex.split(command), Told(**answers))


def started(command, *names, on_node=None, **answers):
    """Run a launch's stand-in here, and return these variables for each rank."""
    (group,) = told(command, **answers).groups
    show = ["/bin/sh", "-c", "echo " + " ".join(f"${{{name}-unset}}" for name in names)]
    env = {"PATH": "/usr/bin:/bin", **answers.get("env", {}), **(on_node or {})}
    done = subprocess.run(probe_launch(group.path, show), env=env, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return sorted(done.stdout.splitlines())


def assert_table_covers(table, directory, statement):
    """Every option of the parser that `statement` uses is in the table, and takes as many values."""
    python = Path(directory, "bin/python")
    shown = subprocess.run([python, "-c", PARSERS_OPTIONS + statement], capture_output=True, text=True, cwd="/")
    real = json.loads(shown.stdout.splitlines()[-1])
    ours = {name: option.values for option in grammar(table).options for name in option.names.split()}
    assert len(real) > 20
    assert {name: ours.get(name) for name in real} == real
