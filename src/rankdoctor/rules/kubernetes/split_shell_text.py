"""The script for `sh -c` is split over several items of `command` or `args`, and the shell runs only the first.

The later items become `$0`, `$1` and so on. If the first is `python`, the container exits at once with success.

    command: ["bash", "-c", "python", "train.py"]    # before
    command: ["bash", "-c", "python train.py"]       # after

It is an error if the first item is a launcher with no arguments or an unfinished line, and a warning otherwise. A
script that uses its arguments (`"$@"`, `$1`) is not reported.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from rankdoctor.analysis.pods.manifests import containers, groups_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.discovery import starts_ranks
from rankdoctor.model.report import Fix, Severity
from rankdoctor.text.wording import brief

STAGE = Stage.ENTER
READS = "files"

_USES_ARGUMENTS = re.compile(r"\$\{?[\d@*#]|\b(?:getopts|shift)\b|\bfor \w+\s*(?:;|do\b)|(?:^|\s)(?:source|\.) ")
_SHELL_NAMES = ("--", "-", "_", "", "sh", "bash")


def judge(context: JobContext) -> Iterator[Outcome]:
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
