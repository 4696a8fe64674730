"""Sessions for a check that starts no process, whatever its command says."""

import base64
import json
import zlib

from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.messages import Answer, Hello
from rankdoctor.collect.live.plans import Analysis
from rankdoctor.collect.live.session import Session
from rankdoctor.launch.launcher import probe_launch
from rankdoctor.model.launcher_env import Executable, LauncherEnv, MpiLauncherInfo
from rankdoctor.model.questions import Basics
from rankdoctor.model.views import CommandResult

MPI_KINDS = {"mpirun": "openmpi4", "prterun": "openmpi5", "mpiexec": "mpich", "mpiexec.hydra": "intelmpi"}


def use(monkeypatch, kind, **attributes):
    """Make the next checks use a session of this kind."""
    monkeypatch.setattr("rankdoctor.commands.check.Session", type(kind.__name__, (kind,), attributes))


class Imagined(Session):
    """On a host that has every launcher, with `env` and `files`. Two ranks answer if `answers`, and none otherwise."""

    env: dict
    files: dict
    answers: bool

    def admission(self, path, submission):
        return None

    def launcher_env(self, path, word, files, queries):
        python = Executable("python", "/venv/bin/python", "python")
        launcher = MpiLauncherInfo(MPI_KINDS[word]) if word in MPI_KINDS else None
        kind = "native" if launcher or word in ("srun", "ssh", "docker") else "python-script"
        executable = Executable(word, f"/venv/bin/{word}", kind, f"/venv/bin/{word}", launcher, python)
        texts = {name: self.files[name] for name in files if name in self.files}
        return LauncherEnv("gpu01", "/work", self.env, executable, ("10.0.0.1",), texts)

    def expand(self, path, words):
        return [[str(word)] for word in words]

    def run(self, argv, *_):
        assert all(isinstance(word, str) for word in argv)
        return CommandResult(1, "it did not start"), Inbox()

    def launch(self, path, inner, done=None):
        ran, inbox = self.run(probe_launch(path, inner(10)))
        if not self.answers:
            return ran, inbox
        for host in ("gpu01", "gpu02"):
            facts = {"program": {"word": "solver", "path": "/work/solver", "kind": "native"}}
            inbox.messages.append(Hello(host, "/work", "0", self.env))
            values = {Analysis.by: None, Basics.by: facts}
            for question in (each for each in _needs(inner(10)) if each["by"] in values):
                inbox.messages.append(Answer(host, "0", question["id"], f"{host} 0", values[question["by"]]))
        return CommandResult(0), inbox

    def _allocate(self, path):
        pass


def _needs(probe):
    return json.loads(zlib.decompress(base64.b64decode(probe[7]))).get("questions", []) if len(probe) > 8 else []


class Replayed(Session):
    """Each command prints the next of `outputs`, a list of lines. Those after the last print nothing."""

    outputs: list

    def run(self, argv, seconds, done=lambda _: False, hang_pattern=()):
        inbox = Inbox()
        for line in self.outputs.pop(0) if self.outputs else []:
            inbox.take(line)
        done(inbox)
        return CommandResult(0, inbox.said), inbox


def framed(message, name):
    """The lines in which the probe sends a message."""
    text = base64.b64encode(zlib.compress(json.dumps(message).encode()))
    chunks = [*(text[at : at + 468] for at in range(0, len(text), 468)), b""]
    return [b"@rankdoctor:j%d:%d:%s@" % (name, number, chunk) for number, chunk in enumerate(chunks)]
