"""An assignment or an expansion is one character away from what was meant.

| Written | What the shell does | Intended |
|---|---|---|
| `${PORT:-=29500}` | gives `=29500` | `${PORT:=29500}` |
| `${PORT:29500}` | takes a substring of the value | `${PORT:-29500}` |
| `${PORT:=29500}`, alone on a line | runs `29500` as a command | `: "${PORT:=29500}"` |
| `PORT = 29500` | runs `PORT` as a command | `PORT=29500` |
| `export PORT= 29500` | sets nothing, or an empty value | `export PORT=29500` |
| `export GPUS=0, 1` | sets it to `0,` | `export GPUS=0,1` |
| `$(PORT)` | runs `PORT` as a command | `${PORT}` |
| `mpirun -x $PATH` | passes the value instead of the name | `mpirun -x PATH` |
| `DEBUG=“INFO”` | keeps typographic quotes in the value | `DEBUG="INFO"` |
| `$((1 + ${JOB_ID: -4}))` | reads `0089` as octal, and stops | `$((1 + 10#${JOB_ID: -4}))` |
| `$((N * 0.5))` | stops, since it has only whole numbers | `$((N / 2))` |
| `${ PORT}`, `${$PORT}` | stops with "bad substitution" | `${PORT}` |
| `TOTAL=$NODES*$GPUS`, `$(NODES*GPUS)` | keeps the text, or runs it | `$((NODES*GPUS))` |
| `SIZES=(1, 2)` | keeps the commas in the values | `SIZES=(1 2)` |
| `for $size in` | rejects the loop | `for size in` |
| `${N:numa}` | takes a substring of the value | `${N}:numa` |
| `OPTIONS+="--quiet"` | joins it to the last word | `OPTIONS+=" --quiet"` |

Each is a warning, because most scripts continue with a wrong or empty value.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from rankdoctor.analysis.job_files.text import is_template, model_of, readings
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.jobfiles.workload import Script
from rankdoctor.model.report import Finding, Fix
from rankdoctor.shell.interpret.results import Command, Expansion, Reading, Setting
from rankdoctor.text.source import Source, Span
from rankdoctor.text.traced import spans
from rankdoctor.text.wording import brief

STAGE = Stage.REACH
READS = "files"

_SPACE_BEFORE_EQUALS = re.compile(r"(?:(?:export|local|readonly)[ \t]+)?([A-Za-z_]\w*)([ \t]+=[ \t]*)(?!=)\S", re.A)
_SPACE_AFTER_EQUALS = re.compile(r"""export[ \t]+([A-Za-z_]\w*)(=[ \t]+)(?:[\d"'$/^.]|[a-z]+\d)""", re.A)
_SPACE_IN_LIST = re.compile(r"(?:export[ \t]+)?([A-Za-z_]\w*)=(\d+(?:,\d+)*,[ \t]+\d+(?:,[ \t]*\d+)*)(?!\S)", re.A)
# `export` rejects a lone `=` and a number as names. With further words, where the value ends is a guess.
_REJECTED_EXPORT = re.compile(r"export +[A-Za-z_]\w*(?: += +[\w.,:/-]+|= +\d+|=\d+(?:, *\d+)+)", re.A)
_OPERANDS = r"(?:\$?\{?\w+\}?[*+])+\$?\{?\w+\}?"
_SUM = re.compile(rf"(?:export +)?\w+=(\$\(({_OPERANDS})\)|({_OPERANDS}))")
_LOOP_OVER_VALUE = re.compile(r"(?m)^[ \t]*(for \$\{?(\w+)\}? in)\b")
_LIST_WITH_COMMAS = re.compile(
    r"""(?m)^[ \t]*((\w+)=\((?:["']?[\w./-]+["']?, +)+["']?[\w./-]+["']?\))[ \t]*(?:#.*)?$"""
)
_FORWARDED = re.compile(r"(?<!\S)-x +(\$\{?((?:LD_LIBRARY_|PYTHON)?PATH|LD_PRELOAD)\}?)(?!\S)")
_TYPOGRAPHIC_QUOTES = re.compile("export +(\\w+)=([\u201c\u2018\u201e](.*)[\u201d\u2019\u201c])")


def judge(context: JobContext) -> Iterator[Outcome]:
    for reading in readings(context):
        found = [_judge_expansion(span, each) for span, each in reading.expansions.items() if each.operator]
        found += map(_octal_operand, reading.octal_operands)
        found += (_fraction(span, number) for span, number in reading.fractions.items())
        found += map(_judge_appended_option, reading.settings)
        found += (_judge_sum(each, reading) for each in reading.settings)
        found += map(_judge_command, reading.commands.values())
        if isinstance(model_of(context).workload, Script):
            found += (_judge_substitution(span, reading) for span in reading.substitutions)
        if reading is readings(context)[0] and isinstance(model_of(context).workload, Script):
            found += _judge_lines(model_of(context).workload.source)
        yield from (finding for span, finding in filter(None, found) if not is_template(context, span))


def _finding(
    span: Span, title: str, name: str, part: tuple[int, int], new: str, *, is_rejected: bool = False
) -> tuple[Span, Finding]:
    """Build a finding whose fix replaces `part` of the span with `new`.

    Text that the shell accepts may be deliberate, so the edit counts as safe only if the shell rejects it.
    """
    start, end = part
    intended = span.text[:start] + new + span.text[end:]
    edit = Span(span.source, span.start + start, span.start + end).edit(new)
    fix = Fix(f"write `{brief(intended)}`", edits=safe_if(is_rejected, [edit]))
    return span, build_finding(
        "job-file", "warning", f"`{brief(span.text)}` {title}", fixes=[fix], subject=name, at=span
    )


def _judge_expansion(span: Span, expansion: Expansion) -> tuple[Span, Finding] | None:
    text, name = span.text, expansion.name
    if (found := re.match(r"\$\{\w+:(-=|==)[\w/$]", text)) and not _follows_word(span):
        intended = "=" if found[1] == "==" or re.match(r"""\s*:\s+["']?$""", _line_before(span)) else "-"
        return _finding(span, "has a default that starts with `=`", name, found.span(1), intended)
    found = re.fullmatch(r"\$\{\w+:()(\d{3,}|/.*|\w+[./][\w./-]*)\}", text)
    if found and not expansion.given:
        return _finding(span, "takes a substring of the value instead of giving a default", name, found.span(1), "-")
    if expansion.operator == "bad" and (found := re.fullmatch(r"\$\{( +(\w+) *|(\w+) +)\}", text)):
        name = found[2] or found[3]
        return _finding(span, "is a bad substitution to the shell", name, found.span(1), name)
    if expansion.operator == "bad" and not _may_be_for_another_program(span):
        if found := re.fullmatch(r"\$(\{\$\{?(\w+)\}?\})", text):
            return _finding(span, "is a bad substitution to the shell", found[2], found.span(1), f"{{{found[2]}}}")
        title = f"`{brief(text)}` is a bad substitution to the shell"
        fix = Fix("correct it, or put it in single quotes if it is meant for the program")
        return span, build_finding("job-file", "warning", title, fixes=[fix], at=span)
    found = re.fullmatch(r"\$\{\w+(:([A-Za-z]{3,})\})", text)
    if found and span.source.text.count(found[2] + "=") + span.source.text.count(f"for {found[2]}") == 0:
        intended = f"}}:{found[2]}" if expansion.given else f":-{found[2]}}}"
        return _finding(span, "takes a substring of the value", name, found.span(1), intended)
    if expansion.operator == ":=" and span.lines.text.partition(" #")[0].strip() == text and _starts_command(span):
        return (
            _finding(span, "is run as a command", name, (0, len(text)), f': "{text}"')
            if _has_numeric_default(text)
            else None
        )
    return None


def _octal_operand(span: Span) -> tuple[Span, Finding]:
    before = _line_before(span)
    is_inside = before.count("((") > before.count("))")
    edits = (span._replace(end=span.start).edit("10#"),) if is_inside else ()
    return span, build_finding(
        "job-file",
        "warning",
        f"`{brief(span.text)}` can start with 0, and arithmetic then reads it as octal",
        ['for a value such as 0089, the shell stops the line with "value too great for base"'],
        [Fix("put `10#` in front of it in the sum", edits=edits)],
        at=span,
    )


def _fraction(span: Span, number: str) -> tuple[Span, Finding]:
    title = f"`{brief(span.text)}` is rejected, since the shell cannot compute with `{number}`"
    fix = Fix("use whole numbers, or compute it with `awk` or `bc`")
    return span, build_finding("job-file", "warning", title, fixes=[fix], at=span)


def _judge_sum(setting: Setting, reading: Reading) -> tuple[Span, Finding] | None:
    """Report a sum or a product of numbers that is assigned as text, and is not evaluated later."""
    found = _SUM.fullmatch(setting.entry.text.partition(" #")[0].strip()) if setting.entry else None
    if not found or not setting.entry:
        return None
    numbers = {each.name for each in reading.settings if each.value.isdigit()}
    names = re.findall(r"[A-Za-z_]\w*", found[2] or found[3])
    is_evaluated = re.search(
        rf"(\(\(|\b(let|bc|expr|declare -i)\b|-(eq|ne|[lg][te]) ).*\b{setting.name}\b", setting.entry.source.text
    )
    if not names or (is_evaluated and not found[2]) or not all(each in numbers or "SLURM_" in each for each in names):
        return None
    start = setting.entry.start + setting.entry.text.index(found[0])
    span = Span(setting.entry.source, start, start + len(found[0]))
    return _finding(span, "does not compute the number", setting.name, found.span(1), f"$(({found[2] or found[3]}))")


def _judge_lines(source: Source) -> Iterator[tuple[Span, Finding]]:
    """Yield the slips that show in a line's text. A script with a here-document may hold another language."""
    if "<<" in source.text:
        return
    for found in _LOOP_OVER_VALUE.finditer(source.text):
        span = Span(source, *found.span(1))
        yield _finding(span, "is rejected, since a loop's variable takes no `$`", found[2], (4, 5), "")
    for found in _LIST_WITH_COMMAS.finditer(source.text):
        span = Span(source, *found.span(1))
        yield _finding(span, "keeps the commas in its values", found[2], (0, len(found[1])), found[1].replace(",", ""))


def _judge_appended_option(setting: Setting) -> tuple[Span, Finding] | None:
    """Report an option that `+=` joins to the end of another one."""
    parts = [*spans(setting.value)]
    for before, span in pairwise(parts if setting.value.startswith("-") else ()):
        is_appended = re.search(rf"""\b{setting.name}\+=["']?$""", _line_before(span))
        if is_appended and re.match(r"--?[A-Za-z]", span.text) and before.text[-1:].isalnum():
            return _finding(span, "is joined to the word before it", setting.name, (0, 0), " ")
    return None


def _line_before(span: Span) -> str:
    return span.source.text[span.lines.start : span.start]


def _may_be_for_another_program(span: Span) -> bool:
    """Return whether zsh runs the text, or something may fill it in before bash sees it."""
    return bool(re.match(r"#!.*zsh", span.source.text)) or span.text.startswith(("${{", "${("))


def _follows_word(span: Span) -> bool:
    """Return whether the expansion continues a word, as in `torch${PIN:-==2.4}`, where the `=` is intended."""
    return bool(re.search(r"""[\w\]}]["']?$""", _line_before(span)))


def _starts_command(span: Span) -> bool:
    """Return whether the span's line starts a command, rather than continuing a line, an array or a string."""
    before = span.source.text[: span.lines.start]
    return not before.rstrip().endswith("\\") and before.count("(") == before.count(")") and before.count('"') % 2 == 0


def _has_numeric_default(text: str) -> bool:
    return bool(re.search(r":=[\d.]+\}", text))


def _judge_command(command: Command) -> tuple[Span, Finding] | None:
    span = command.span
    if "-x" in command.words and "mpi" in command.words[0] and (found := _FORWARDED.search(span.text)):
        option = Span(span.source, span.start + found.start(), span.start + found.end())
        start, end = (at - found.start() for at in found.span(1))
        return _finding(option, "passes the variable's value instead of its name", found[2], (start, end), found[2])
    if found := _TYPOGRAPHIC_QUOTES.fullmatch(span.text):
        return _finding(
            span, "has typographic quotes, which stay in the value", found[1], found.span(2), f'"{found[3]}"'
        )
    is_rejected = bool(_REJECTED_EXPORT.fullmatch(span.text))
    if found := _SPACE_IN_LIST.match(span.text):
        whole_list = re.sub(r"\s", "", found[2])
        return _finding(
            span,
            f"gives `{found[1]}` only what is before the space",
            found[1],
            found.span(2),
            whole_list,
            is_rejected=is_rejected,
        )
    found = _SPACE_BEFORE_EQUALS.match(command.span.text) or _SPACE_AFTER_EQUALS.match(command.span.text)
    if found is None or not (found[1].isupper() or found.start(1) or (len(command.words) == 3 and "_" in found[1])):
        return None
    return _finding(
        command.span, f"does not give `{found[1]}` that value", found[1], found.span(2), "=", is_rejected=is_rejected
    )


def _judge_substitution(span: Span, reading: Reading) -> tuple[Span, Finding] | None:
    found = re.fullmatch(r"\$(\(([A-Z][A-Z0-9_]*)\))", span.text)
    if not found or re.search(rf"\b{found[2]}\s*\(\s*\)|\bfunction\s+{found[2]}\b", span.source.text):
        return None
    if found[2].startswith("SLURM_") or any(each.name == found[2] for each in reading.settings):
        return _finding(span, f"runs `{found[2]}` as a command", found[2], found.span(1), f"{{{found[2]}}}")
    return None
