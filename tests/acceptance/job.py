"""A launch on the test cluster, which a test can both run for real and have checked."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace

from tests.cluster.hosts import Cluster, wait_until

VERDICTS = {0: "pass", 1: "fail", 3: "incomplete"}


@dataclass(frozen=True)
class Job:
    """`prints` holds the text of each `started(...)` that the ranks print when all is well, in any order."""

    cluster: Cluster
    command: str
    prints: list = field(default_factory=lambda: [""])
    env: dict = field(default_factory=dict)
    cwd: str = "/shared"
    inside: str | None = None
    options: tuple = ()

    def as_fixed(self, argv):
        """Another command, from the same shell and directory."""
        return replace(self, command=shlex.join(argv))

    def run(self):
        return self.cluster.run(shlex.split(self.command), env=self.env, cwd=self.cwd, inside=self.inside)

    def worked(self, result):
        return result.status == 0 and sorted(re.findall(r"started\((.*?)\)", result.stdout)) == sorted(self.prints)

    def check(self, **how):
        """The report of `rankdoctor check`, once it is seen to have cleaned up after itself."""
        before = set(self.cluster.processes())
        fields, status = self.cluster.check(
            *shlex.split(self.command),
            options=self.options,
            env=self.env,
            cwd=self.cwd,
            inside=self.inside,
            **how,
        )
        report = Report(fields)
        assert report["verdict"] == VERDICTS[status], report
        wait_until(lambda: set(self.cluster.processes()) <= before, "the check left no process", patience=15)
        return report


class Report(dict):
    """A JSON report, which a failed assertion prints whole."""

    @property
    def problems(self):
        return [finding for finding in self["findings"] if finding["severity"] != "note"]

    @property
    def unexamined_hosts(self):
        return {host for entry in self["unchecked"] if entry["required"] for host in entry["hosts"]}

    def __str__(self):
        return json.dumps(self, indent=1)


def started(ranks):
    """What that many ranks print, if they know nothing of each other."""
    return [""] * ranks


def world(size):
    """What ranks print that have formed one job of that size."""
    return [f"{rank} of {size}" for rank in range(size)]
