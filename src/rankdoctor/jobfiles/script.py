"""Reads a batch script or a plain shell script."""

import re
from functools import cache

from rankdoctor.jobfiles.batch import Batch, Directives, OtherBatch
from rankdoctor.jobfiles.workload import Invocation, Script
from rankdoctor.launch import grammar
from rankdoctor.launch.discovery import numbering_names
from rankdoctor.launch.schedulers import directives as schedulers
from rankdoctor.launch.slurm.directives import Word, read_directives
from rankdoctor.text.source import Source, Span
from rankdoctor.text.traced import Traced, joined, written

_SHEBANG = re.compile(r"\s*#!.*\b(ba|da|z|k|a)?sh\b|#!/bin/bash")
_ENDING = re.compile(r"\.(sh|bash|sbatch|slurm|sl|job|sub|run|batch|srun)([.-](template|tmpl|in))?$")
_DIRECTIVE = re.compile(r"^[ \t]*#SBATCH\b", re.M)
_FOREIGN_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\n)*?#(?:PBS|BSUB)\b")
_OTHER_SIGNS = (
    r"\b(?:mpirun|mpiexec|orterun|prterun|accelerate\s+launch|(?<=--)wrap[= ]|"
    r"(?:torch|paddle)\.distributed\.(?:run|launch)|MASTER_(?:ADDR|PORT)|NCCL_[A-Z_]+=)"
)
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)


def claims(source: Source) -> bool:
    """Return whether the file is a batch script, or a shell script that may start ranks."""
    text = source.text
    if "#SBATCH" in text and (first := _DIRECTIVE.search(text)):
        return is_shell(source) or not _COMMENT.sub("", text[: first.start()]).strip()
    if schedulers.scheduler_of(text):
        return is_shell(source) or not text.startswith("#!")
    return is_shell(source) and bool(_launch_pattern().search(_COMMENT.sub("", text)))


def is_shell(source: Source) -> bool:
    """Return whether the file's `#!` line, or its name if it has none, is that of a shell script."""
    return bool(_SHEBANG.match(source.text) or (_ENDING.search(source.path) and not source.text.startswith("#!")))


@cache
def _launch_pattern() -> re.Pattern[str]:
    """Build the pattern that finds a launch in a script.

    A launcher's name counts only as a whole word, not as the end of a variable, an option or a file name.
    """
    names = "|".join(map(re.escape, numbering_names()))
    return re.compile(rf"""(?<![\w$.])(?<!\w-)(?<!--)(?<!for )(?:{names})[\s"')}};]|{_OTHER_SIGNS}""")


def read(source: Source, invocation: Invocation | None = None) -> Script:
    invocation = invocation or Invocation()
    whole = written(source)
    text = joined(_split_at_carriage_returns(source)) if "\r\n" in whole else whole
    span = Span(source, 0, 0).lines
    if invocation.is_submitted is not False and not invocation.options and (scheduler := schedulers.scheduler_of(text)):
        options = [schedulers.read_directives(scheduler, Traced(text)), *filter(None, [invocation.request_options])]
        request = scheduler.read_request(grammar.joined(options))
        return OtherBatch(
            source=source, span=span, text=text, invocation=invocation, scheduler=scheduler, request=request
        )
    header = read_directives(str(text))
    # A script that only writes batch scripts has `#SBATCH` lines in a here-document or a string.
    ignored = _comments(text, header.ignored) if header.ignored else []
    has_request = header.directives or header.problems or ignored or invocation.options or _is_foreign_batch(text)
    if not has_request or invocation.is_submitted is False:
        return Script(source=source, span=span, text=text, invocation=invocation)
    directives = Directives(source, text, header._replace(ignored=ignored), invocation)
    if text.startswith("#!") and not _SHEBANG.match(text):
        text = whole.cut(0, 0)
    return Batch(source=source, span=span, text=text, invocation=invocation, directives=directives)


def _is_foreign_batch(text: str) -> bool:
    """Return whether the script is meant for Slurm but has only another scheduler's directives."""
    if not _FOREIGN_HEADER.match(text):
        return False
    commands = _COMMENT.sub("", text)
    return bool(re.search(r"\bsrun\b", commands)) and not re.search(r"\b(PBS|LSB)_", commands)


def _split_at_carriage_returns(source: Source) -> list[str]:
    """Split the text at the carriage returns of DOS line endings, and drop them."""
    cuts = [found.start() for found in re.finditer("\r\n", source.text)]
    return [written(source, start + 1, end) for start, end in zip([-1, *cuts], [*cuts, None], strict=True)]


def _comments(text: str, lines: list[Word]) -> list[Word]:
    """Return those of the lines that the shell treats as comments."""
    from rankdoctor.shell.interpret.run import MAX_TEXT
    from rankdoctor.shell.interpret.tokens import parsed

    if len(text) > MAX_TEXT:
        return []
    root = parsed(text).root
    starts = map(Source("", text).offset, (each.line for each in lines), (each.column for each in lines))
    nodes = (root.descendant_for_byte_range(at, at + 1) for at in starts)
    return [each for each, node in zip(lines, nodes, strict=True) if node and node.type == "comment"]
