"""JobContexts of several hosts, judged in this process.

The launch line is really read, its stand-in really run and the script really walked. Only the hosts' answers on
their network are made up, in the shapes that `test_cluster.py` has from real ones.
"""

import os
import shlex
import subprocess
import sys
from types import MappingProxyType

from msgspec.structs import replace

from rankdoctor.data.frameworks import table
from rankdoctor.engine.context import JobContext, Shell
from rankdoctor.engine.discovery import rules
from rankdoctor.engine.judge import judge
from rankdoctor.launch.job import read_job
from rankdoctor.model.interfaces import Address, Devices, Interface, Interfaces
from rankdoctor.model.launcher_env import Executable, LauncherEnv
from rankdoctor.model.python import PythonFacts
from rankdoctor.model.questions import Basics, Facts
from rankdoctor.model.rendezvous import Bind, Bound, FileContains, Lookup, Names, Resolved
from rankdoctor.model.views import HostView, ProbeResult, Rank
from rankdoctor.probe.python.job import PythonJob
from tests.probe.python.conftest import as_model
from tests.rules.rendezvous.support import script

RULES = {
    "unresolved-master-address", "loopback-master-address", "wrong-master-address", "invalid-port", "unavailable-port",
    "mismatched-port", "loopback-host-name", "unresolved-host-name", "scarce-shared-memory", "low-memlock",
    "low-file-limit", "full-disk",
}  # fmt: skip


class EnvResolver:
    submit = False
    grants = MappingProxyType({})

    def launcher_env(self, path, word, files, queries):
        return LauncherEnv("login", "/job", {"SLURM_JOB_ID": "1"}, Executable(word, f"/bin/{word}", kind="native"))


class Hosts:
    """n1, n2 and so on under `srun`, at 10.0.0.1 and onward."""

    def __init__(self, count=2, subnet="10.0"):
        self.addresses = {f"n{at}": f"{subnet}.{at // 256}.{at % 256}" for at in range(1, count + 1)}
        self.names = {}
        """By (host, name): what differs from `addresses`. None for nothing."""
        self.busy = set()
        self.silent = ()
        """The kinds of Question that get no answer."""
        self.torch, self.source_holds, self.rdma = "2.13.0", False, ()
        self.facts = Facts()

    def judged(self, command="python train.py", text=None, each=1, **env):
        """`$N` in a variable is the host's number, from 0."""
        job = read_job(["srun", *shlex.split(command)], EnvResolver())
        group, views, size = job.groups[0], [], len(self.addresses) * each
        for node, host in enumerate(self.addresses):
            given = {name: value.replace("$N", str(node)) for name, value in env.items()}
            numbers = range(node * each, (node + 1) * each)
            envs = [given | {"SLURM_PROCID": str(at), "SLURM_NTASKS": str(size)} for at in numbers]
            if len(group.launchers) > 1:
                envs = _started(group.launchers[1], envs[0])
            elif env.get("RANK") == "$R":
                envs = [own | {"RANK": own["SLURM_PROCID"]} for own in envs]
            common = dict(set.intersection(*(set(own.items()) for own in envs)))
            ranks = [
                Rank(int(own.get("RANK", own["SLURM_PROCID"])), dict(own.items() - common.items())) for own in envs
            ]
            python = views[0].facts.python if views else self._walked(text or script(), envs[0])
            views.append(HostView(host, "key", "/job", common, ranks, {Basics(): replace(self.facts, python=python)}))
        for _ in range(3):
            context = JobContext(job, Shell("login", "/job", {}), {group: ProbeResult(views)})
            judgement = judge(context, rules().keys() - RULES)
            for _, view, question in judgement.asks:
                if isinstance(question, self.silent):
                    view.refusals[question] = "no answer came in time"
                else:
                    view.answers[question] = self._answer(view.host, question)
        assert not judgement.asks
        return judgement

    def found(self, *args, **options):
        return [(each.rule, each.severity, *each.hosts) for each in self.judged(*args, **options).findings]

    def _walked(self, text, env):
        facts = as_model(PythonJob(sys.executable, ["-I", "-c", text], env, "/", [], table(), 30).facts(), PythonFacts)
        return replace(facts, versions={"torch": self.torch}, packages={"torch": "/site", **facts.packages})

    def _look_up(self, host, name):
        address = self.names.get(
            (host, name), {"localhost": "127.0.0.1", "login": "10.9.9.9"}.get(name) or self.addresses.get(name)
        )
        return Lookup((address,)) if address else Lookup(error="Name or service not known")

    def _answer(self, host, question):
        if isinstance(question, Names):
            own = self._look_up(host, host)
            others = {name: self._look_up(host, name) for name in question.names}
            return Resolved(own, next(iter(own.addresses), None), host, others)
        if isinstance(question, Interfaces):
            pairs = (("lo", "127.0.0.1"), ("docker0", "172.17.0.1"), ("eth0", self.addresses[host]))
            return Devices(
                tuple(Interface(name, ("up", "running"), (Address(at, 16),)) for name, at in pairs), self.rdma
            )
        if isinstance(question, Bind):
            state = "denied" if question.port < 1024 else "busy" if (host, question.port) in self.busy else "free"
            return Bound(state, spare=29501)
        assert isinstance(question, FileContains)
        return self.source_holds


def _started(launcher, env):
    """The environments of the ranks that an agent's stand-in starts."""
    argv = launcher.probe(0, ["/bin/sh", "-c", 'echo "$(env | tr "\\n" " ")"'])
    lines = subprocess.run(argv, env=env | {"PATH": os.defpath}, capture_output=True, text=True, check=True).stdout
    return [dict(word.split("=", 1) for word in line.split()) for line in sorted(lines.splitlines())]
