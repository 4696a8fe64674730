"""A variable's name is written without its `$`, so the name is used in place of the value.

The script then works on a file that does not exist, or makes a test whose result is always the same.

    OUT={RUN_DIR}/out          # before
    OUT=${RUN_DIR}/out         # after

    mpirun -np RANKS ./solver     # before
    mpirun -np $RANKS ./solver    # after

Only a name that the script assigns is reported: in braces, at the start of a path, as a side of a comparison, or as an
argument if the script never expands it. So is one in single quotes among a Python script's arguments.
It is a warning, since a file or a keyword may have the same name.

A program may fill in a field such as `run_{seed}` itself. So a name in braces that is not in capitals is only a note,
unless the script has no other use for the variable, or gives the word to an everyday command such as `mkdir`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from rankdoctor.analysis.job_files.text import is_template, model_of, readings
from rankdoctor.analysis.job_files.unassigned import Names, names_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.workload import Script
from rankdoctor.model.report import Fix, Severity
from rankdoctor.shell.interpret.results import Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Traced, verbatim

STAGE = Stage.REACH
READS = "files"
EXPLAINS = ("unset-variable",)

_IN_BRACES = re.compile(r"(?<![$%{#@\\])\{(\w+)\}(?!\})")
_STARTS_PATH = re.compile(r"(?:^|=)([A-Z]\w*_\w+|[a-z]\w*_(?:dir|path))/")
_WHOLE_VALUE = re.compile(r"(?:^|^-[\w.-]+=)([A-Za-z]\w+)$")
_UNEXPANDED = re.compile(r"(?:^|=)(\$([A-Za-z_]\w*)|\$\{([A-Z_]+)\})(?:/|$)")
_COMPARED = re.compile(
    r"""\[\[? +"?([A-Za-z_]\w+)"? +[!=]?= +"?[\w.-]+"? +\]|(?<!\[)\[ +"?([A-Za-z_]\w+)"? +-\w\w +|"""
    r"""\[ +(?:! +)?-[defnz] +"?([A-Z]\w*)"? +\]"""
)
_TAKES_NAMES = re.compile(
    r"echo|printf|export|unset|read|local|declare|readonly|let|eval|sed|e?grep|[gm]?awk|printenv|"
    r"xargs|parallel|snakemake"  # These fill in braces themselves.
)
_TAKES_PATHS = (
    ".",
    "cat",
    "cd",
    "cp",
    "ln",
    "ls",
    "mkdir",
    "mv",
    "pushd",
    "rm",
    "rsync",
    "source",
    "tar",
    "tee",
    "touch",
)


def judge(context: JobContext) -> Iterator[Outcome]:
    script = model_of(context).workload
    if not isinstance(script, Script) or is_template(context) or not readings(context):
        return
    names, reading = names_of(context), readings(context)[0]
    taken_literally = {*_in_words(names, [], [each for each in _commands(reading) if each[0] in _TAKES_PATHS])}
    in_words = _in_words(names, [each.value for each in reading.settings], _commands(reading))
    for span in dict.fromkeys([*in_words, *_in_tests(names, script)]):
        name = span.text.strip("{}")
        may_be_field = name != span.text and not name.isupper() and span not in taken_literally
        severity: Severity = "note" if may_be_field and names.is_used(name) else "warning"
        fix = Fix(f"write `${span.text}`", edits=(span._replace(end=span.start).edit("$"),))
        title = f"`{span.text}` has no `$`, so it is not replaced by the variable's value"
        yield build_finding("job-file", severity, title, fixes=[fix], subject=name, at=span)
    for span in _in_single_quotes(names, reading):
        title = f"`{span.text}` is in single quotes, so it is not replaced by the variable's value"
        fix = Fix("use double quotes")
        yield build_finding("job-file", "warning", title, fixes=[fix], subject=span.text.strip("${}"), at=span)


def _in_single_quotes(names: Names, reading: Reading) -> Iterator[Span]:
    """Yield the variables that reach a Python script unexpanded, as a whole argument or the start of a path."""
    for words in (each.words for each in reading.commands.values()):
        script = next((at for at, word in enumerate(words) if word.endswith(".py")), len(words))
        # A shell on the way, or the one that ssh starts, expands them after all.
        if any(re.search(r"sh$|^eval$|^echo$", word) for word in words[:script]):
            continue
        for word in map(Traced, words[script + 1 :]):
            found = _UNEXPANDED.search(word)
            span = verbatim(word.cut(*found.span(1))) if found else None
            if found and span and _is_in_single_quotes(span) and names.is_assigned_above(found[2] or found[3], span):
                yield span


def _commands(reading: Reading) -> list[Sequence[str]]:
    return [each.words for each in reading.commands.values() if not _TAKES_NAMES.fullmatch(each.words[0])]


def _in_words(names: Names, values: list[str], commands: list[Sequence[str]]) -> Iterator[Span]:
    # With a space in it, a word may be a program's text or a format string.
    for word in (Traced(each) for each in chain(values, *commands)):
        if " " in word or ("{" not in word and "/" not in word):
            continue
        for found in (*_IN_BRACES.finditer(word), *_STARTS_PATH.finditer(word)):
            span = verbatim(word.cut(*found.span(0 if found.re is _IN_BRACES else 1)))
            if span and names.is_assigned_above(found[1], span) and not _is_in_single_quotes(span):
                yield span
    for word in (Traced(each) for words in commands for each in words[1:] if "=" in each or str(each)[:1].isalpha()):
        found_value = _WHOLE_VALUE.search(word)
        if found_value and names.is_only_named(found_value[1]):
            span = verbatim(word.cut(*found_value.span(1)))
            if span and names.is_assigned_above(found_value[1], span):
                yield span


def _is_in_single_quotes(span: Span) -> bool:
    return span.source.text.count("'", span.lines.start, span.start) % 2 == 1


def _in_tests(names: Names, script: Script) -> Iterator[Span]:
    for found in _COMPARED.finditer(script.source.text) if "[ " in script.source.text else ():
        span = Span(script.source, *found.span(found.lastindex or 0))
        if names.is_assigned_above(span.text, span) and not span.lines.text.lstrip().startswith("#"):
            yield span
