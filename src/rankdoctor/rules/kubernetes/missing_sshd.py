"""An MPI job's workers have their own command, so they run no sshd.

You will have seen the launcher fail and restart with:

    ssh: connect to host train-worker-0.train port 22: Connection refused

The operator starts sshd only in a worker that has no `command` and no `args`. Manifests for MPIJob v1, whose workers
are reached through `kubectl exec`, often set the command to `sleep`.

    command: [sleep, infinity]        # before
    command: [/usr/sbin/sshd, -De]    # after

It is an error if the command only waits. It is a warning for a Python program, which might start sshd itself. A script,
a second container or a `postStart` hook is assumed to start sshd.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.placement.pods import mpi_launches
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix, Severity
from rankdoctor.text.wording import brief
from rankdoctor.text.words import name_of

STAGE = Stage.REACH
READS = "files"

_WAITS = re.compile(r"(\S*sh -c )?(\S*/)?(sleep \w+|tail -f /dev/null)[\s;]*")


def judge(context: JobContext) -> Iterator[Outcome]:
    for resource, group, launcher in mpi_launches(context):
        worker = next(each for each in resource.containers if each is resource.workers)
        by_ssh = resource.reached_by == "sshd" and launcher.starter == "ssh" and name_of(launcher.agent[0]) == "ssh"
        if not by_ssh or not worker.command or not worker.items or worker.replicas == 0 or resource.partial:
            continue
        if worker.node["lifecycle"] or len([*worker.pod["containers"], *worker.pod["initContainers"]]) > 1:
            continue
        command = " ".join([*worker.command, *(worker.args or ())])
        if "ssh" not in command and (_WAITS.fullmatch(command) or name_of(worker.command[0]).startswith("python")):
            severity: Severity = "error" if _WAITS.fullmatch(command) else "warning"
            title = f"{worker.name} runs `{brief(command, 40)}`, so there is no sshd for {launcher.label} to log in to"
            fix = Fix("start `/usr/sbin/sshd -De` there; an MPIJob does so when `command` and `args` are left out")
            finding = build_finding("ssh", severity, title, fixes=[fix], subject="sshd", at=worker.items[0].span)
            yield attach_to_line(context, group, finding)
