"""ssh cannot reach a host, or cannot log in to it without a prompt.

You will have seen ssh's message, often buried in the launcher's output:

    ssh: connect to host gpu02 port 22: Connection refused
    ORTE was unable to reliably start one or more daemons

When a launch fails, the check logs in to each host separately. It uses the launcher's own ssh command, from the host
where the launcher runs. The hosts that can be reached are then examined over plain ssh.

A host that does not answer within the check's time limit is not reported as a fault, because it may only be slow. It
makes the check incomplete, and so does a host that asks a plain `ssh` command for a password.
"""

import re
from collections.abc import Iterator

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.remote.ssh import Ssh
from rankdoctor.model.report import Evidence, Fix, Passed, Unchecked
from rankdoctor.model.views import SshLogin
from rankdoctor.text.wording import brief

STAGE = Stage.REACH

_KINDS = (
    (
        "Could not resolve",
        "a host's name does not resolve",
        "correct the name, or add it to DNS or /etc/hosts",
    ),
    (
        "Host key|HOST IDENTIFICATION",
        "ssh does not trust a host's key",
        "verify the key, then log in once by hand to store it",
    ),
    (
        "Permission denied|Too many authentication",
        "ssh cannot log in without a prompt",
        "install your key with `ssh-copy-id`",
    ),
    (
        "connect to host|Connection|kex_exchange",
        "ssh cannot connect",
        "bring the host and its sshd up, or launch without it",
    ),
    ("", "ssh cannot run a command", "make `ssh HOST true` succeed, or launch without the host"),
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for group, probe_result in context.probe_results.items():
        if probe_result.breakdown:
            yield from (_failure(group, each) for each in probe_result.breakdown.logins if each.ran.status != 0)
        elif hosts := tuple(login.host for launcher in group.launchers for login in launcher.logins()):
            yield Passed("logins over ssh", hosts)


def _failure(group: Group, attempt: SshLogin) -> Outcome:
    output = attempt.ran.said
    if attempt.ran.status is None:
        return Unchecked("the ranks", "ssh got no answer within the time allowed", (attempt.host,), required=True)
    is_plain_ssh = any(launcher.host == attempt.host for launcher, _ in group.each(Ssh))
    if is_plain_ssh and re.search(r"Permission denied \(.*(password|keyboard)", output):
        return Unchecked(
            "the ranks", "ssh would ask for a password, which a check cannot enter", (attempt.host,), required=True
        )
    pattern, title, advice = next(kind for kind in _KINDS if re.search(kind[0], output))
    line = next((line for line in reversed(output.splitlines()) if re.search(pattern, line)), "")
    return build_finding(
        "ssh",
        "error",
        title,
        [Evidence(f"a login ended with status {attempt.ran.status}: {brief(line, 200)}", attempt.host)],
        [Fix(advice)],
        subject=attempt.host,
        launch=group.launch,
        hosts=[attempt.host],
        retry="no" if is_plain_ssh else "without-hosts",
    )
