"""A command that is written over several lines ends before its last line.

You will have seen:

    train.sh: line 14: --batch-size: command not found
    train.py: error: unrecognized arguments:

A backslash joins two lines only if it is the very last character. The command ends early if a space or a comment
follows the backslash, if a blank line or a comment line comes next, or if the backslash is missing. The launch then
runs without the rest of its arguments. If there is no space before the backslash and none at the start of the next
line, two words become one.

In a YAML block that starts with `>`, lines are joined with a space. A backslash then escapes that space, so the next
word starts with it. Use `|`, or remove the backslashes.

It is an error on a launch line. It is a warning in these cases:

- The command is not a launch.
- The backslash is in an array, and the program may ignore the stray words.
- The command ends with no backslash, and a blank line or a comment separates it from further options.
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

_MAX_FINDINGS = 100
_TRAILING = re.compile(r"(?<!\\)\\[ \t]+(#[^\r\n]*)?(?=\r?$)", re.M)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:\w+ +(?:-\w+ +)*)?\w+\+?=([("'])""", re.M)
_ARGUMENT = re.compile(r""""?\$\{?[@*]|"?\$\{?\w*(?i:args|opt|flags)|\S+\.(py|ya?ml|json)\b|[+\w]+\.[\w.]+=""")
_FOLDED = re.compile(r"\\(?=\r?\n)")
_OPTION_BELOW = re.compile(r"\r?\n[ \t]*--?[A-Za-z]")
_BLANK_OR_COMMENT_LINES = re.compile(r"(?:[ \t]*(?:#.*|\r)?\n)+[ \t]*")
_BACKSLASH_THEN_GAP = re.compile(r"[ \t]*(\\\r?\n)((?:[ \t]*(?:#.*|\r)?\n)+)[ \t]*")


def judge(context: JobContext) -> Iterator[Outcome]:
    for reading in readings(context):
        for command, (title, span, fix) in islice(_find_breaks(reading, model_of(context).rejected), _MAX_FINDINGS):
            launches = any(line.span == command.span for line in reading.lines) and not _is_in_array(command, span)
            # The span is a whole command only for options that are set apart, which may have been done on purpose.
            finding = build_finding(
                "job-file",
                "error" if launches and span not in reading.commands else "warning",
                title,
                fixes=[fix],
                at=span,
            )
            group = launch_at(context, command.span)
            yield replace(finding, launch=group.launch if group else None)


def _find_breaks(reading: Reading, misread: list[tuple[Argv, str]]) -> Iterator[tuple[Command, tuple[str, Span, Fix]]]:
    """Yield each broken continuation as (title, place, fix), with the command that it belongs to."""
    ordered = sorted(reading.commands.values(), key=lambda each: each.span.start)
    first = None
    for command, following in pairwise([*ordered, None]):
        assert command
        # Every piece of a broken command gets the severity of its first line.
        first = first if first and command.words[0].startswith("-") else command
        found = list(_find_escaped_spaces(command))
        # A line that starts with a script's name is a command of its own, unless the launcher above has no program.
        lacks_program = any(command.words[0] is words[0] for words, _ in misread)
        argument = r"--?\w|\S+\.py$" if lacks_program else r"--?\w"
        if not found and following and (re.match(argument, following.words[0]) or _looks_continued(command, following)):
            found = list(_find_cut_off_arguments(command.span, following))
        found += _find_joined_words(command)
        yield from ((first, each) for each in found)


def _looks_continued(command: Command, following: Command) -> bool:
    """Return whether the next line is laid out as one more argument of a command that spans several lines."""
    lines, span = command.span.text.split("\n"), following.span
    if len(lines) < 2 or not lines[-2].rstrip().endswith("\\") or span.lines.start != command.span.lines.end:
        return False
    margin, indent = command.span.start - command.span.lines.start, span.start - span.lines.start
    is_aligned = indent > margin and indent == len(lines[-1]) - len(lines[-1].lstrip())
    continues_with_options = "/" in following.words[0] and re.match(r".*\\\r?\n\s*--", span.text)
    is_like_options = lines[-1].lstrip().startswith("--")
    return is_aligned and bool(_ARGUMENT.match(span.text) or (is_like_options and continues_with_options))


def _find_escaped_spaces(command: Command) -> Iterator[tuple[str, Span, Fix]]:
    """Find backslashes that escape a space instead of the end of the line."""
    folded: list[Span] = []
    trailing: list[Span] = []
    for word in (each for each in command.words if each.startswith((" ", "\t"))):
        if place := next(spans(word), None):
            for pattern, places in ((_TRAILING, trailing), (_FOLDED, folded)):
                if found := pattern.match(place.source.text, place.start - 1):
                    places.append(Span(place.source, *found.span()))
    if trailing:
        has_comment = any("#" in each.text for each in trailing)
        in_array = _is_in_array(command, trailing[0])
        # Only an option is certain to belong to this command. Any other line may work as a command of its own.
        cuts_off_option = all(_OPTION_BELOW.match(each.source.text, each.end) for each in trailing)
        edits = safe_if(
            cuts_off_option and not has_comment and not in_array,
            (each.edit(each.text[1:].lstrip() if in_array else "\\") for each in trailing),
        )
        what, advice = ("a comment", "move the comment elsewhere") if has_comment else ("a space", "remove the space")
        then = "so it becomes part of the array" if in_array else "so the command does not continue on the next line"
        fix = Fix("remove the backslash, which an array does not need" if in_array else advice, edits=edits)
        yield f"{what} follows the backslash, {then}", trailing[0], fix
    if folded:
        edits = safe_if(
            any(_OPTION_BELOW.match(each.source.text, each.end) for each in folded),
            (each._replace(start=each.start - (each.source.text[each.start - 1] == " ")).edit("") for each in folded),
        )
        title = "YAML joins these lines with a space, which the backslash turns into the start of a word"
        yield title, folded[0], Fix("remove the backslashes", edits=edits)


def _find_joined_words(command: Command) -> Iterator[tuple[str, Span, Fix]]:
    """Find continuations that join two words because neither line has a space."""
    for word in (each for each in command.words if each.find("--", 1) > 0 and not re.search(r"\s", each)):
        for left, right in pairwise(spans(word)):
            gap = Span(left.source, left.end, right.start)
            if right.source is left.source and gap.text in ("\\\n", "\\\r\n") and re.match(r"--[a-z]", right.text):
                fix = Fix("put a space before it", edits=(gap._replace(end=gap.start).edit(" "),))
                yield f"the backslash joins two lines with no space, which makes `{shown(word)}` one word", gap, fix


def _is_in_array(command: Command, place: Span) -> bool:
    """Return whether the text at `place` reaches the command through an array.

    Words that are written outside their command come from an array, or from a string that a shell reads again.
    """
    if command.span.start <= place.start < command.span.end:
        return False
    openers = _ASSIGNMENT.findall(place.source.text, max(0, place.start - 20_000), place.start)
    return openers[-1:] == ["("]


def _find_cut_off_arguments(before: Span, rest: Command) -> Iterator[tuple[str, Span, Fix]]:
    """Explain why the arguments in `rest` are cut off from the command before them."""
    source, name = before.source, shown(rest.words[0].partition("=")[0])
    start = rest.span.start - (source.text[rest.span.start - 1] in "\"'")
    end = before.end + (source.text[before.end : before.end + 1] in ("'", '"'))
    if rest.span.source is not source:
        return
    if found := _BACKSLASH_THEN_GAP.fullmatch(source.text, end, start):
        lines = Span(source, *found.span(2))
        what = "comment" if "#" in lines.text else "blank line"
        fix = Fix(f"remove the {what} from the command", edits=(lines.edit(""),))
        yield f"a {what} ends the command, so `{name}` is run as a command of its own", lines, fix
    elif re.fullmatch(r"[ \t]*(#.*)?\r?\n[ \t]*", gap := source.text[end:start]):
        place = Span(source, end, end + len(gap.splitlines()[0]))
        fix = Fix("end the line with a backslash", edits=(place.edit(" \\"),))
        yield f"a backslash is missing, so `{name}` is run as a command of its own", place, fix
    elif name.startswith("--") and _BLANK_OR_COMMENT_LINES.fullmatch(gap):
        fix = Fix("join it to the command above, or comment it out")
        yield f"`{name}` is run as a command of its own", rest.span, fix
