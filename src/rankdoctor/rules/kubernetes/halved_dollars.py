"""Shell text in a manifest has `$$`, which reaches the shell as one `$`.

Kubernetes treats every `$$` in `command` and `args` as an escaped dollar sign. The shell's process id becomes a plain
`$`, so `kill $$` fails and `/tmp/run.$$` is the same name every time.

    kill -TERM $$      # before
    kill -TERM $$$$    # after

A `$$` before a name or a bracket is assumed to be a deliberate escape, and is not reported.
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

_PROCESS_ID = re.compile(r"(?<![$\\])\$\$(?![\w${(@*#?!'])")


def judge(context: JobContext) -> Iterator[Outcome]:
    for _, container in containers(context):
        for reference in container.references:
            span = verbatim(reference.text) if reference.in_shell and not reference.name else None
            if span and _PROCESS_ID.match(span.source.text, span.start):
                title = f"`$$` reaches the shell of {container.name} as `$`"
                why = "Kubernetes treats it as an escaped dollar sign, so the shell does not see its process id"
                fix = Fix("double it", edits=(span.edit("$$$$"),))
                yield build_finding("job-file", "warning", title, [why], [fix], subject="$$", at=span)
