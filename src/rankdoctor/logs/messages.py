"""Finds where a message that spans several lines ends, and whether it says anything beyond "it failed"."""

import re
from itertools import islice

from rankdoctor.logs import tracebacks
from rankdoctor.logs.window import Window

_MAX_LINES = 8
_MIN_WRAPPED = 55
"""Prose is not wrapped at fewer columns than this."""
_MAX_BOX = 30
_FIELD = re.compile(r" *[A-Z][a-z][A-Za-z ]{1,18}: +\S")
OPEN_MPI_RULER = "-" * 74
RULER = re.compile(r"\s*(?:([-=*#%!~_+─━]) ?)\1?(?: ?\1){7,}\s*$")
BACKTRACE = re.compile(
    r"\s*(?:\[[^]]*\] *)*(?:(?:frame )?# ?\d+\b|\[ ?\d+\] \S*[/(]|\d+: +(?:0x|\S+::)|@ +0x|at \S+:\d+|0x[\da-f]{6}"
    r"|\S+\(\S*\) ?\[0x|\S+ +[\dA-F]{16} |Image +PC |goroutine \d"
    r"|(?:\*\*\* )?(?i:(?:c\+\+ |stack )?(?:back|stack|call) ?(?:trace|stack))"
    r"|Exception raised from |Calls: )"
)
_ANOTHER_MESSAGE = re.compile(
    r"\s*(?:Traceback |Original Traceback|During handling|The above exception|\[?[EWIF]\d{3,4} |\[?(?:INFO|WARN|DEBUG)"
    r"|(?:srun|slurmstepd|wandb|mpirun|mpiexec|prterun)\b|MPI_ABORT|Abort\(\d|application called "
    r"|\[(?![\w-]+\.\w{1,3}:)[\w.-]+:\d+\]"
    r"|\S+: line \d+: |\S+:\d+: \w+Warning|\++ [a-z]|\d+%\||Aborted|Execution halted|real\s+\d|terminate called"
    r"|usage: |ERROR: )"
)
_FRAME_OF_BOX = re.compile(r"^[\s*|#!%│]*[*|#!%│](?: +[\\/_|O]{1,8}(?: [\\/_|]{1,3})?(?= {2}))?|\s+[*|#!%│]+\s*$")
_WORDS_OF_ANY_FAILURE = """
    a abnormal abnormally abort aborted aborting above active after all an and application at be been below bye by call
    called calling check code critical detected details due during encountered end ended error errorcode errors
    exception exit exited exiting execution failed failure fatal finished following for found from halted has have in
    info information instance is job log logs main message more mpi mpi_abort non now occured occurred of on one or
    output panic petsc please previous problem proc process processes program rank recursively return run script see
    severe signal simulation something status stop stopped stopping task terminate terminated terminating termination
    the there this throwing to training unexpectedly unknown was went were will with without wrong zero
    executing overrides
"""
_EMPTY_WORDS = frozenset(_WORDS_OF_ANY_FAILURE.split())
_CODE = re.compile(
    r"(?:return|raise|with|for|if|yield|assert|import|from|await) |[\w.,\[\] ]+ [-+*]?= |[\w.\[\]]+\(|[~^]{3}"
)
_ORNAMENT = re.compile(r"[-=*#]{5,}")
_VALUE = re.compile(r"\w+ ?= ?[-+\d.eE]+")
_LABEL = re.compile(r".{0,20}?[A-Z]{3} ERROR: ")
_SHELL_TRACE = re.compile(r"\++ (?:[a-z./]|\w+=)")
"""This matches a command as `set -x` prints it. Its arguments are not messages."""
_OWN_REPORT = re.compile(
    r"(?:warning|note)\[[a-z\d-]+\]: |(?:fail|pass|incomplete): (?:\d+ [a-z]+|no fault found|job \d)"
    r"| +(?:note|help|maybe|check|retry|could not check): |The logs? (?:does not show how|hold \d)"
)
"""A job's log may hold rankdoctor's own report, of which only the headline of an error says anything new."""


def is_quotation(text: str) -> bool:
    """Return whether a line only quotes a command or another log."""
    return bool(_SHELL_TRACE.match(text) or _OWN_REPORT.match(text))


def says_something(text: str) -> bool:
    """Return whether the text has a word that is not in every message about a failure."""
    return not _EMPTY_WORDS.issuperset(re.findall(r"[^\W\d]{2,}", text.lower()))


def unboxed(text: str) -> str:
    """Return the text without its indentation, the sides of a box around it, or runs of spaces."""
    return " ".join(_ORNAMENT.sub(" ", _FRAME_OF_BOX.sub("", text)).split())


def continuation(window: Window, start: int, end: int) -> list[tuple[int, str]]:
    """Return the offset and text of each further line of the message that starts on this line."""
    first = window.line(start, end)
    above, lines = first.message, list[tuple[int, str]]()
    is_heading = above.rstrip().endswith(":") or not says_something(above)
    label = _label(above)
    for low, high, line in islice(window.neighbours(start, end, True), 2 * _MAX_LINES):
        text, has_gap = unboxed(line.message), _has_blank_line(window.data[end:low], first.tag)
        end = high
        if RULER.match(line.message) or BACKTRACE.match(line.message) or tracebacks.is_frame(line.message):
            break
        if _ANOTHER_MESSAGE.match(line.message) or _shape(line.message) == _shape(first.message):
            break
        # Ranks that fail together mix the source lines of their tracebacks into each other's messages.
        if (
            line.message.startswith("    ")
            and _CODE.match(text)
            and window.data.rfind(b'File "', max(start - 4096, 0), high) >= 0
        ):
            break
        if not any(map(str.isalnum, text)):
            if lines:
                break
            continue
        is_promised = above.rstrip().endswith(":") or (is_heading and not lines)
        is_wrapped = len(above) >= _MIN_WRAPPED and above.rstrip()[-1] not in ".!?)]'\"" and _is_prose(above, text)
        is_indented = _indentation(line.message) > _indentation(first.message) and not _VALUE.fullmatch(text)
        is_labelled = bool(label) and _label(line.message) == label
        if not is_promised and (has_gap or not (is_heading or is_wrapped or is_indented or is_labelled)):
            break
        is_heading |= is_promised
        above = line.message
        lines.append((low, text[len(unboxed(label)) :].strip() if text.startswith(unboxed(label)) else text))
        if len(lines) == _MAX_LINES:
            break
    return lines + [field for field in _fields_of_box(window, start) if not lines or field[0] > lines[-1][0]]


def _fields_of_box(window: Window, start: int) -> list[tuple[int, str]]:
    """Return the lines such as `Executable: ./solver` in the box of Open MPI's that starts on this line."""
    bounds = window.bounds(start)
    if not any(line.message == OPEN_MPI_RULER for _, _, line in islice(window.neighbours(*bounds, False), 1)):
        return []
    fields: list[tuple[int, str]] = []
    for low, _, line in islice(window.neighbours(*bounds, True), _MAX_BOX):
        if line.message == OPEN_MPI_RULER:
            return fields
        if _FIELD.match(line.message):
            fields.append((low, unboxed(line.message)))
    return []


def _is_prose(above: str, below: str) -> bool:
    """Return whether a sentence runs on from one line to the next."""
    return (
        len(above) <= 100 and above.rsplit(None, 1)[-1].rstrip(",").isalpha() and bool(re.match(r"[a-z]+[ .,:]", below))
    )


def _has_blank_line(between: bytes, tag: str) -> bool:
    return any(line.strip() == tag.encode() for line in between.split(b"\n")[1:-1])


def _label(text: str) -> str:
    """Return the start of a line up to its level, which some programs repeat on each line of a message."""
    found = _LABEL.match(text)
    return found[0] if found else ""


def _indentation(text: str) -> int:
    return len(text) - len(text.lstrip())


def _shape(text: str) -> str:
    return re.sub(r"\d+", "", text).strip()
