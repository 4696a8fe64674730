"""The script for `sh -c` is split over several words, or several items of a pod's command, and only the first is run.

The later items become `$0`, `$1` and so on. If the first is `python`, the container exits at once with success.

    command: ["bash", "-c", "python", "train.py"]    # before
    command: ["bash", "-c", "python train.py"]       # after

    srun bash -c $COMMAND      # before
    srun bash -c "$COMMAND"    # after

It is an error if the first item is a launcher with no arguments or an unfinished line, and a warning otherwise. A
script that uses its arguments (`"$@"`, `$1`) is not reported.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.pods.manifests import containers, groups_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.launchers import Pod
from rankdoctor.launch.discovery import starts_ranks
from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.shell.shells import Shell
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.traced import Loose, is_known, shown
from rankdoctor.text.wording import brief

STAGE = Stage.ENTER
READS = "files"

_USES_ARGUMENTS = re.compile(r"\$\{?[\d@*#]|\b(?:getopts|shift)\b|\bfor \w+\s*(?:;|do\b)|(?:^|\s)(?:source|\.) ")
_SHELL_NAMES = ("--", "-", "_", "", "sh", "bash")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from _in_containers(context)
    for group in context.job.groups:
        for shell, _ in group.each(Shell):
            is_pods_command = isinstance(group.launchers[group.launchers.index(shell) - 1], Pod)
            if not is_pods_command and (finding := _on_launch_line(shell)):
                yield attach_to_line(context, group, finding)


def _on_launch_line(shell: Shell) -> Finding | None:
    text, *rest = grammar("shell").read(shell.words[1:]).rest
    # Unknown text may use its arguments, and unknown words may be none.
    if not is_known(text) or _USES_ARGUMENTS.search(text):
        return None
    lost = next((each for each in rest if each not in _SHELL_NAMES and not isinstance(each, Loose)), None)
    if lost is None or lost == ":":
        return None
    return build_finding(
        "job-file",
        "error" if " " not in text and starts_ranks(text) else "warning",
        f"{shell.label} runs only `{brief(text, 40)}`",
        [f"`-c` takes one word; `{brief(shown(lost), 40)}` and what follows it only become `$0`, `$1`, ..."],
        [Fix("put the whole command in one pair of quotes")],
        at=shell.words[0],
    )


def _in_containers(context: JobContext) -> Iterator[Finding]:
    for _, container in containers(context):
        if container.script is None or container.command is None or container.by_shell:
            continue
        script = container.items[container.script]
        rest = list(takewhile(lambda each: each.value != ":", container.items[container.script + 1 :]))
        text = script.value.strip()
        if all(each.value in _SHELL_NAMES for each in rest) or _USES_ARGUMENTS.search(text):
            continue
        from rankdoctor.jobfiles.kubernetes.edits import as_items

        is_unfinished = text.endswith(("&&", "|", "\\")) or (" " not in text and starts_ranks(text))
        severity: Severity = "error" if is_unfinished else "warning"
        # If every item looks like a command, join them with `&&`. Otherwise they are arguments of the first one.
        are_commands = all(re.match(r"[\w./]\S* ", each.value) for each in (script, *rest))
        whole = text
        for each in rest:
            whole += " && " if are_commands and not whole.endswith(("&", "|", ";", "\\")) else " "
            whole += each.value.strip()
        finding = build_finding(
            "job-file",
            severity,
            f"the shell of {container.name} runs only `{brief(text, 40)}`",
            [f"`-c` takes one item; `{brief(rest[0].value, 40)}` and what follows it only become `$0`, `$1`, ..."],
            [Fix("join the items into one", edits=as_items([script, *rest], [whole]))],
            at=rest[0].span,
        )
        groups = groups_of(context, container)
        yield replace(finding, launch=groups[0].launch if groups else None)
