"""A single item of a container's `command` or `args` contains several words.

You will have seen one of:

    exec: "python train.py": executable file not found in $PATH
    python: can't open file '/workspace/train.py --epochs 3': [Errno 2] No such file or directory

No shell splits the items, so each item is exactly one argument.

    command: ["torchrun --nnodes 2", "train.py"]          # before
    command: ["torchrun", "--nnodes", "2", "train.py"]    # after

It is an error in the name of the program or its script, or in a launcher's option. In any other option it is a warning.
"""

import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rankdoctor.analysis.pods.manifests import containers, groups_of, launcher_words, pod_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.launch.discovery import starts_ranks
from rankdoctor.model.report import Fix, Severity
from rankdoctor.text.wording import brief
from rankdoctor.text.words import name_of

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Container

STAGE = Stage.ENTER
READS = "files"
EXPLAINS = ("missing-program", "missing-script", "mistyped-option")

_SPACED_PATH = re.compile(r"/\S*(?: [^\s/-]\S*)+/\S+")
_OPTION_AND_MORE = re.compile(r"--?[A-Za-z][\w-]*(?: +\S|=\S+ +--\w)")
_SHELL_SYNTAX = re.compile(r"[|&;<>`*\n#]|\$(?!\(\w+\))|^\w+=|^(?:cd|source|export) ")


def judge(context: JobContext) -> Iterator[Outcome]:
    for _, container in containers(context):
        if not container.by_shell and (found := next(_find_unsplit_items(context, container), None)):
            at, severity, treated_as = found
            item = container.items[at]
            title = f"`{brief(item.value)}` is one word in the command of {container.name}"
            why = f"no shell splits an item, so all of it is treated as {treated_as}"
            finding = build_finding(
                "job-file",
                severity,
                title,
                [why],
                [_fix(container, item, at)],
                subject=item.value.split()[0],
                at=item.span,
            )
            groups = groups_of(context, container)
            yield replace(finding, launch=groups[0].launch if groups else None)


def _find_unsplit_items(context: JobContext, container: "Container") -> Iterator[tuple[int, Severity, str]]:
    """Yield the index of each item that should have been split, with the severity and what it is treated as."""
    from rankdoctor.jobfiles.kubernetes.expansion import PLACEHOLDER, SHELLS

    pod = pod_of(context, container)
    image = pod and pod.image
    if container.command is None and not (image and image.configured and not image.entrypoint):
        return
    words = [PLACEHOLDER.sub("x", each.value).strip() for each in container.items]
    program_at = launcher_words(context, container)
    for at, word in enumerate(words[: container.script]):
        first, before = (word.split() or [""])[0], words[at - 1] if at else ""
        is_runner = starts_ranks(first) or name_of(first) in SHELLS
        is_value = (before.startswith("-") and "=" not in before) or (at > 1 and words[at - 2].endswith("mca"))
        if first == word or (_SPACED_PATH.fullmatch(word) and not is_runner):
            continue
        if at == 0:
            yield at, "error", "the program's name"
        elif at == 1 and (name_of(before) in SHELLS or ("python" in name_of(before) and word[:2] != "-c")):
            yield at, "error", "one option" if word.startswith("-") else "a file's name"
        elif _OPTION_AND_MORE.match(word) and not is_value:
            yield at, "error" if at <= program_at else "warning", "one option"
        elif at == program_at:
            yield at, "error", "a file's name"


def _fix(container: "Container", item: "Node", at: int) -> Fix:
    from rankdoctor.jobfiles.kubernetes.edits import as_items

    text = item.value.strip()
    if not item.composed.style and re.search(r"\n\s*- ", item.span.text):
        return Fix("indent the items equally: YAML reads the deeper lines as part of this item")
    try:
        words = shlex.split(text)
    except ValueError:
        return Fix("give each word its own item")
    if not _SHELL_SYNTAX.search(text):
        return Fix("give each word its own item", edits=safe_if(at == 0, as_items([item], words)))
    shell = []
    if len(container.items) == at + 1:
        if at == 0:
            shell = ["/bin/sh", "-c"]
        elif at == 1 and container.items[0].value.endswith("sh"):
            shell = ["-c"]
    return Fix("pass it to a shell with `-c`", edits=as_items([item], [*shell, text]) if shell else ())
