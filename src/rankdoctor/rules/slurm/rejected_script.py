"""A script is saved in a form that `sbatch` or the shell rejects.

You will have seen one of:

    sbatch: error: Batch script contains DOS line breaks (\\r\\n)
    sbatch: error: This does not look like a batch script.  The first line must start with #!
    train.sh: line 2: $'\\r': command not found

An editor on Windows, or git's `core.autocrlf`, ends each line with a carriage return or puts a byte-order mark in
front. The rest of the file is judged as it would be without them.

If only some lines end that way, `--fix` changes nothing. A carriage return in a here-document or in quotes is then
treated as data, unless `sbatch` reads the script.

A byte-order mark in a script that `sbatch` does not read is a warning: bash reports the first line, and continues.
So is a missing `#!` line in a file that has no directives, and is named `.sbatch` or `.slurm`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from rankdoctor.analysis.job_files.text import directives_of, is_template, model_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.jobfiles.workload import Script
from rankdoctor.model.report import Edit, Fix
from rankdoctor.text.source import Source, Span

STAGE = Stage.REACH
READS = "files"

# A path that is relative, or has bash's usual directories in the wrong form.
_WRONG_INTERPRETER = re.compile(
    r"#! *((?:usr/)?bin/(?:ba)?sh|/(?:usr/|user/bin/|user/)?bash|/bash/bin|/bin/bash/|/bin/bash[A-Za-z:;]+)(?=\s)"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    script, directives = model_of(context).workload, directives_of(context)
    if not isinstance(script, Script):
        return
    source = script.source
    start = Span(source, 0, 0)
    returns = [Span(source, *found.span()) for found in re.finditer("\r(?=\n)", source.text)]
    is_dos_file = len(returns) == source.text.count("\n")
    if returns and not is_dos_file and not directives:
        returns = _outside_data(source, returns)
    # To a shell, a carriage return at the end of a comment is part of the comment.
    harmful = [each for each in returns if directives or not re.match(r"\s*#(?!!)", each.lines.text)]
    if harmful:
        why = "`sbatch` rejects such a script" if directives else "the shell reads it as part of the line's last word"
        count = f"{len(returns)} of its lines end" if len(returns) > 1 else "one of its lines ends"
        fix = Fix("save it with Unix line ends", edits=safe_if(is_dos_file, (each.edit("") for each in returns)))
        yield build_finding(
            "job-file",
            "error",
            "the script has DOS line ends",
            [f"{count} with a carriage return: {why}"],
            [fix],
            at=harmful[0],
        )
    if source.bom:
        why = "`sbatch` finds no `#!`, and rejects it" if directives else "the first line is then run as a command"
        removal = Edit(source.path, None, 1, 1, "\ufeff", "", safe=False)
        fix = Fix("save it as UTF-8 without the mark", edits=safe_if(True, [removal]))
        yield build_finding(
            "job-file",
            "error" if directives else "warning",
            "the script starts with a byte-order mark",
            [why],
            [fix],
            at=start,
        )
    if found := _WRONG_INTERPRETER.match(source.text):
        span = Span(source, *found.span(1))
        fix = Fix("write `/bin/bash`", edits=(span.edit("/bin/bash"),))
        why = "the job starts, and fails with `execve(): No such file or directory`"
        if not directives:
            why = "the script then runs only as `bash SCRIPT`"
        title = f"the `#!` line names `{span.text}`, which is not the path of a shell"
        yield build_finding("job-file", "error" if directives else "warning", title, [why], [fix], at=span)
    if directives and directives.header.directives and not source.text.startswith("#!") and not is_template(context):
        late = re.match(r"\s+(?=#!)", source.text)
        edit = Span(source, *late.span()).edit("") if late else start.edit(f"#!/bin/bash{source.newline}")
        fix = Fix(
            "make the `#!` line the first" if late else "start it with `#!/bin/bash`", edits=safe_if(bool(late), [edit])
        )
        yield build_finding(
            "job-file", "error", "the batch script does not start with `#!`", ["`sbatch` rejects it"], [fix], at=start
        )
    elif (
        source.path.endswith((".sbatch", ".slurm"))
        and not source.text.lstrip().startswith("#!")
        and context.job.groups
        and not is_template(context)
    ):
        why = "its name suggests that it is given to `sbatch`, which rejects such a script"
        fix = Fix("start it with `#!/bin/bash`", edits=(start.edit(f"#!/bin/bash{source.newline}"),))
        yield build_finding("job-file", "warning", "the script does not start with `#!`", [why], [fix], at=start)


def _outside_data(source: Source, returns: list[Span]) -> list[Span]:
    """Leave out the carriage returns that are in a here-document or inside a quoted word."""
    from rankdoctor.shell.interpret.run import MAX_TEXT
    from rankdoctor.shell.interpret.text import NotUnderstood, Text
    from rankdoctor.shell.interpret.tokens import tokens

    in_data: set[int] = set()
    with suppress(NotUnderstood, RecursionError):
        for kind, start, end in tokens(Text(source.text[:MAX_TEXT])):
            if kind == "marker" and source.text.startswith("\r", end):
                break  # The here-document is itself among the lines from Windows.
            if kind == "document" or (kind == "word" and source.text[end - 1] in "\"'"):
                in_data.update(range(start, end))
    return [each for each in returns if each.start not in in_data]
