"""Shell text in a manifest has `$$`, which reaches the shell as one `$`.

Kubernetes takes every `$$` in `command` and `args` for an escaped dollar. The shell's process id becomes a plain `$`,
so `kill $$` fails and `/tmp/run.$$` is the same name every time.

    kill -TERM $$      # before
    kill -TERM $$$$    # after

A `$$` before a name or a bracket is taken to be meant as an escape.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.pods.manifests import containers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.text.traced import verbatim

STAGE = Stage.START
READS = "files"

_ALONE = re.compile(r"(?<![$\\])\$\$(?![\w${(@*#?!'])")


def judge(context: JobContext) -> Iterator[Outcome]:
    for _, container in containers(context):
        for reference in container.references:
            span = verbatim(reference.text) if reference.in_shell and not reference.name else None
            if span and _ALONE.match(span.source.text, span.start):
                title = f"`$$` reaches the shell of {container.name} as `$`"
                why = "Kubernetes takes it for an escaped dollar, and not for the process id"
                fix = Fix("double it", edits=(span.edit("$$$$"),))
                yield build_finding("job-file", "warning", title, [why], [fix], subject="$$", at=span)
