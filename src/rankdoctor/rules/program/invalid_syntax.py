"""The ranks' Python cannot compile one of the job's files.

You will have seen:

    SyntaxError: Missing parentheses in call to 'print'

Unless it is a typo, the cause is that a rank runs a different Python than the code was written for: Python 2 code under
Python 3, or new syntax under a node's old system Python. The job's own interpreter compiles the files, not
rankdoctor's. Every Python rejects a file in UTF-16. It also rejects a script that has bytes that are not UTF-8, even in
a comment, unless the script declares its encoding.

In a job file, the shell text is checked for the few errors that are certain to stop bash: an unclosed quote or `${`, a
missing or stray `then`, `fi`, `do`, `done`, `esac` or `}`, a stray bracket, `|` or `&&`, and a branch or loop that
contains only comments.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_forwarding
from rankdoctor.analysis.job_files.text import is_template, readings
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.START
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _judge_shell_text(context)
        return
    for host in context.hosts:
        python = host.view.facts.python
        if python is None or python.syntax_error is None:
            continue
        place, message = python.syntax_error
        version = ".".join(map(str, python.version[:2]))
        is_encoding = bool(re.search(r"(?i)utf-(8|16)", message))
        fixes = [
            *fix_by_forwarding(host, "PATH"),
            Fix("correct the line, or run the Python that the code was written for"),
        ]
        finding = build_finding(
            "application",
            "error",
            f"`{place.path}` is not " + ("saved as UTF-8" if is_encoding else f"valid Python {version}"),
            [
                host.evidence(f"fails to compile: {message}", place),
                host.evidence(f"the ranks run `{python.executable}`"),
            ],
            (Fix("convert it to UTF-8, in your editor or with `iconv`"),) if is_encoding else tuple(fixes),
            subject=place.path,
            at=place,
        )
        yield host.report_missing(host.report(finding), "file", place.path, "PATH")


def _judge_shell_text(context: JobContext) -> Iterator[Outcome]:
    for found in filter(None, (reading.fault for reading in readings(context))):
        if not is_template(context):
            why = "the shell stops with a syntax error when it reaches this command"
            yield build_finding(
                "job-file",
                "error",
                found.what,
                [why],
                [Fix("run `bash -n` on the script to see bash's own message")],
                at=found.span,
            )
