"""Minimal changes to a job file: of a word, of an entry of a search path, of a launch line."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from msgspec.structs import replace

from rankdoctor.model.report import Edit
from rankdoctor.text.source import Source, Span
from rankdoctor.text.traced import Traced, verbatim
from rankdoctor.text.words import Argv, written


def safe_if(cannot_work: bool, edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """Let `--fix` apply the edits if the text cannot have been doing what its author wanted.

    That it is probably a mistake is not enough. Either Slurm, Kubernetes, the shell or the launcher rejects the text,
    or the job's image shows that it has no effect there; and the correction has only one reading.
    """
    return tuple(replace(edit, safe=cannot_work) for edit in edits)


def applied(source: Source, edits: Sequence[Edit]) -> Source | None:
    """The file with these edits; None if they overlap or do not fit it."""
    text, limit = source.text, len(source.text)
    marks = [each for each in edits if source.bom and (each.line, each.column, each.old) == (1, 1, "\ufeff")]
    for edit in sorted(
        (each for each in edits if each not in marks), key=lambda each: (each.line, each.column), reverse=True
    ):
        start = source.offset(edit.line, edit.column)
        if start + len(edit.old) > limit or not text.startswith(edit.old, start):
            return None
        text, limit = text[:start] + edit.new + text[start + len(edit.old) :], start
    return Source(source.path, "\ufeff" * (source.bom and not marks) + text)


def is_bare(text: str) -> bool:
    """Whether it needs no quotes, in shell text or in YAML."""
    return bool(re.fullmatch(r"[\w@%+=:,./^-]*", text))


def replaced(old: str, new: str) -> tuple[Edit, ...]:
    """Nothing where the text is not written in one piece, or the new text would need quotes."""
    span = verbatim(old)
    return (span.edit(new),) if span and is_bare(new) else ()


def without_entry(value: str, start: int, end: int) -> tuple[Edit, ...]:
    """Takes `value[start:end]` out of a search path, with one of its colons."""
    pieces = (Traced(value).cut(start, end + 1), Traced(value).cut(max(start - 1, 0), end))
    span = next(filter(None, (verbatim(piece) for piece in pieces if len(piece) > end - start)), None)
    return (span.edit(""),) if span else ()


def without_export(name: str, value: str) -> tuple[Edit, ...]:
    """Takes `-x NAME=value` out of shell text, or its two lines out of a YAML list."""
    span = verbatim(value)
    if span is None:
        return ()
    text, start = span.source.text, max(0, span.start - 200)
    forms = (
        rf"^ *- +([\"']?)-x\1\r?\n *- +([\"']?){name}={re.escape(value)}\2\r?\n",
        rf"-x +{name}={re.escape(value)} +",
    )
    found = (match for form in forms for match in re.compile(form, re.M).finditer(text, start, span.end + 8))
    return tuple(Span(span.source, *m.span()).edit("") for m in found if m.start() < span.start < m.end())


def respelt(old: Argv, new: Argv) -> tuple[Edit, ...]:
    """The edits that give a launch line other words, in shell text or in a YAML list."""
    edits = []
    for tag, start, end, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        if tag == "insert":
            edit = _inserted(old, start, new[first:last])
        elif end - start == last - first == 1:
            edit = next(iter(replaced(old[start], new[first])), None)
        else:
            edit = None
        if edit is None:
            return ()
        edits.append(edit)
    return tuple(edits)


def _inserted(old: Argv, at: int, words: Argv) -> Edit | None:
    """Before the word at `at`, or else after the one before it."""
    for index in (at, at - 1):
        span = verbatim(old[index]) if 0 <= index < len(old) else None
        if span is None:
            continue
        text = span.source.text
        quote = text[span.start - 1 : span.start]
        quoted = quote in "\"'" and quote != "" and text[span.end : span.end + 1] == quote
        start, end = span.start - quoted, span.end + quoted
        ahead, behind = text[span.lines.start : start], text[end : span.lines.end]
        items = ['"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"')) for word in words]
        if re.fullmatch(r" *- +", ahead) and re.fullmatch(r"\s*(#.*\s*)?", behind):
            parts, between = items, span.source.newline + ahead
        elif re.search(r"(?:^|[\[,])\s*$", ahead) and re.match(r"\s*[,\]]", behind):
            parts, between = items, ", "
        else:
            parts, between = [written(words)], " "
        if index == at:
            return Span(span.source, start, start).edit("".join(part + between for part in parts))
        return Span(span.source, end, end).edit("".join(between + part for part in parts))
    return None
