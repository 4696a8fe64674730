"""Minimal edits to a job file: to a word, an entry of a search path or a launch line."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from msgspec.structs import replace

from rankdoctor.model.report import Edit
from rankdoctor.text.source import Source, Span
from rankdoctor.text.traced import Traced, verbatim
from rankdoctor.text.words import Argv, written


def safe_if(cannot_work: bool, edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """Mark the edits as safe for `--fix` if the original text cannot have worked.

    A probable mistake is not enough. Either Slurm, Kubernetes, the shell or the launcher must reject the text, or the
    job's image must show that it has no effect. There must also be only one possible correction.
    """
    return tuple(replace(edit, safe=cannot_work) for edit in edits)


def applied(source: Source, edits: Sequence[Edit]) -> Source | None:
    """Return the file with the edits applied, or None if they overlap or do not match its text."""
    text, limit = source.text, len(source.text)
    bom_edits = [each for each in edits if source.bom and (each.line, each.column, each.old) == (1, 1, "\ufeff")]
    for edit in sorted(
        (each for each in edits if each not in bom_edits), key=lambda each: (each.line, each.column), reverse=True
    ):
        start = source.offset(edit.line, edit.column)
        if start + len(edit.old) > limit or not text.startswith(edit.old, start):
            return None
        text, limit = text[:start] + edit.new + text[start + len(edit.old) :], start
    bom = "\ufeff" if source.bom and not bom_edits else ""
    return Source(source.path, bom + text)


def is_bare(text: str) -> bool:
    """Return whether the text needs no quotes, either in shell text or in YAML."""
    return bool(re.fullmatch(r"[\w@%+=:,./^-]*", text))


def replaced(old: str, new: str) -> tuple[Edit, ...]:
    """Return the edit that replaces `old` with `new`.

    There is none if `old` is not written in one piece in the file, or if `new` would need quotes.
    """
    span = verbatim(old)
    return (span.edit(new),) if span and is_bare(new) else ()


def without_entry(value: str, start: int, end: int) -> tuple[Edit, ...]:
    """Return the edit that removes `value[start:end]` and one adjacent colon from a search path."""
    pieces = (Traced(value).cut(start, end + 1), Traced(value).cut(max(start - 1, 0), end))
    span = next(filter(None, (verbatim(piece) for piece in pieces if len(piece) > end - start)), None)
    return (span.edit(""),) if span else ()


def without_export(name: str, value: str) -> tuple[Edit, ...]:
    """Return the edit that removes `-x NAME=value` from shell text, or its two lines from a YAML list."""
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


def word_edits(old: Argv, new: Argv) -> tuple[Edit, ...]:
    """Return the edits that change a launch line's words from `old` to `new`, in shell text or a YAML list."""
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
    """Return the edit that inserts the words before `old[at]`, or failing that after `old[at - 1]`."""
    for index in (at, at - 1):
        span = verbatim(old[index]) if 0 <= index < len(old) else None
        if span is None:
            continue
        text = span.source.text
        quote = text[span.start - 1 : span.start]
        quoted = quote in "\"'" and quote != "" and text[span.end : span.end + 1] == quote
        start, end = span.start - quoted, span.end + quoted
        before, after = text[span.lines.start : start], text[end : span.lines.end]
        items = ['"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"')) for word in words]
        if re.fullmatch(r" *- +", before) and re.fullmatch(r"\s*(#.*\s*)?", after):
            parts, separator = items, span.source.newline + before
        elif re.search(r"(?:^|[\[,])\s*$", before) and re.match(r"\s*[,\]]", after):
            parts, separator = items, ", "
        else:
            parts, separator = [written(words)], " "
        if index == at:
            return Span(span.source, start, start).edit("".join(part + separator for part in parts))
        return Span(span.source, end, end).edit("".join(separator + part for part in parts))
    return None
