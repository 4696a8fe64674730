"""A command that is written over several lines ends before its last line.

You will have seen:

    train.sh: line 14: --batch-size: command not found
    train.py: error: unrecognized arguments:

A backslash joins two lines only if it is the very last character. A space or a comment after it, a blank or comment
line below it, or a missing backslash ends the command there. The launch runs without the rest of its arguments.
With no space before the backslash and none at the start of the next line, two words become one.

In a YAML block that starts with `>`, lines are joined with a space, so a backslash before it makes a word that starts
with a space. Use `|`, or leave the backslashes out.

It is an error on a launch line. It is a warning elsewhere; in an array, whose stray words a program may pass over;
and for options that a blank line or a comment sets apart from a command that ends with no backslash.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from msgspec.structs import replace

from rankdoctor.analysis.job_files.text import launch_at, model_of, readings
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.model.report import Fix
from rankdoctor.shell.interpret.results import Command, Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import shown, spans
from rankdoctor.text.words import Argv

STAGE = Stage.REACH
READS = "files"

_MOST = 100
_TRAILING = re.compile(r"(?<!\\)\\[ \t]+(#[^\r\n]*)?(?=\r?$)", re.M)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:\w+ +(?:-\w+ +)*)?\w+\+?=([("'])""", re.M)
_FOLDED = re.compile(r"\\(?=\r?\n)")
_OPTION_BELOW = re.compile(r"\r?\n[ \t]*--?[A-Za-z]")
_APART = re.compile(r"(?:[ \t]*(?:#.*|\r)?\n)+[ \t]*")
_PASSED_OVER = re.compile(r"[ \t]*(\\\r?\n)((?:[ \t]*(?:#.*|\r)?\n)+)[ \t]*")


def judge(context: JobContext) -> Iterator[Outcome]:
    for reading in readings(context):
        for command, (title, span, fix) in islice(_faults(reading, model_of(context).misread), _MOST):
            launches = any(line.span == command.span for line in reading.lines) and not _is_in_array(command, span)
            # Only options that stand apart are blamed as a whole command. They may have been put aside on purpose.
            finding = build_finding(
                "job-file",
                "error" if launches and span not in reading.commands else "warning",
                title,
                fixes=[fix],
                at=span,
            )
            group = launch_at(context, command.span)
            yield replace(finding, launch=group.launch if group else None)


def _faults(reading: Reading, misread: list[tuple[Argv, str]]) -> Iterator[tuple[Command, tuple[str, Span, Fix]]]:
    """A script's name starts a command of its own, unless the launcher above it has been left without one."""
    ordered = sorted(reading.commands.values(), key=lambda each: each.span.start)
    first = None
    for command, following in pairwise([*ordered, None]):
        assert command
        # The pieces of a broken command are as serious as its start.
        first = first if first and command.words[0].startswith("-") else command
        found = list(_escaped_spaces(command))
        is_bare = any(command.words[0] is words[0] for words, _ in misread)
        if not found and following and re.match(r"--?\w" + r"|\S+\.py$" * is_bare, following.words[0]):
            found = list(_cut_off(command.span, following))
        found += _glued(command)
        yield from ((first, each) for each in found)


def _escaped_spaces(command: Command) -> Iterator[tuple[str, Span, Fix]]:
    folded: list[Span] = []
    trailing: list[Span] = []
    for word in (each for each in command.words if each.startswith((" ", "\t"))):
        if place := next(spans(word), None):
            for pattern, places in ((_TRAILING, trailing), (_FOLDED, folded)):
                found = pattern.match(place.source.text, place.start - 1)
                places += [Span(place.source, *found.span())] if found else []
    if trailing:
        has_comment = any("#" in each.text for each in trailing)
        in_array = _is_in_array(command, trailing[0])
        # Only an option is sure to belong to this command. Any other line may run well as a command of its own.
        cuts_off_option = all(_OPTION_BELOW.match(each.source.text, each.end) for each in trailing)
        edits = safe_if(
            cuts_off_option and not has_comment and not in_array,
            (each.edit(each.text[1:].lstrip() if in_array else "\\") for each in trailing),
        )
        what, advice = ("a comment", "move the comment elsewhere") if has_comment else ("a space", "take it out")
        then = "so it is taken for words of the array" if in_array else "so the command does not go on to the next line"
        fix = Fix("leave the backslash out, which an array has no need of" if in_array else advice, edits=edits)
        yield f"{what} follows the backslash, {then}", trailing[0], fix
    if folded:
        edits = safe_if(
            any(_OPTION_BELOW.match(each.source.text, each.end) for each in folded),
            (each._replace(start=each.start - (each.source.text[each.start - 1] == " ")).edit("") for each in folded),
        )
        title = "YAML joins these lines with a space, which the backslash makes the start of a word"
        yield title, folded[0], Fix("leave the backslashes out", edits=edits)


def _glued(command: Command) -> Iterator[tuple[str, Span, Fix]]:
    for word in (each for each in command.words if "--" in each[1:] and not re.search(r"\s", each)):
        for left, right in pairwise(spans(word)):
            gap = Span(left.source, left.end, right.start)
            if right.source is left.source and gap.text in ("\\\n", "\\\r\n") and re.match(r"--[a-z]", right.text):
                fix = Fix("put a space before it", edits=(gap._replace(end=gap.start).edit(" "),))
                yield f"the backslash joins two lines with no space, which makes `{shown(word)}` one word", gap, fix


def _is_in_array(command: Command, place: Span) -> bool:
    """Words that are written outside their command come from an array, or from a string that a shell reads again."""
    is_outside = not command.span.start <= place.start < command.span.end
    return is_outside and _ASSIGNMENT.findall(place.source.text, max(0, place.start - 20_000), place.start)[-1:] == [
        "("
    ]


def _cut_off(before: Span, rest: Command) -> Iterator[tuple[str, Span, Fix]]:
    source, name = before.source, rest.words[0].partition("=")[0]
    start = rest.span.start - (source.text[rest.span.start - 1] in "\"'")
    end = before.end + (source.text[before.end : before.end + 1] in ("'", '"'))
    if rest.span.source is not source:
        return
    if found := _PASSED_OVER.fullmatch(source.text, end, start):
        lines = Span(source, *found.span(2))
        what = "comment" if "#" in lines.text else "blank line"
        fix = Fix(f"take the {what} out of the command", edits=(lines.edit(""),))
        yield f"a {what} ends the command, so `{name}` is run as a command of its own", lines, fix
    elif re.fullmatch(r"[ \t]*(#.*)?\r?\n[ \t]*", gap := source.text[end:start]):
        place = Span(source, end, end + len(gap.splitlines()[0]))
        fix = Fix("end the line with a backslash", edits=(place.edit(" \\"),))
        yield f"a backslash is missing, so `{name}` is run as a command of its own", place, fix
    elif name.startswith("--") and _APART.fullmatch(gap):
        fix = Fix("join it to the command above, or comment it out")
        yield f"`{name}` is run as a command of its own", rest.span, fix
