"""Tells from the lines around a traceback that the program caught the exception and went on.

The frames do not show that: a handler may exit, and one at the top level of a script prints the same frames as a crash.
Nor does ordinary output below, which may have sat in a buffer. So only a logger's records count, which are written at
once.
"""

import re
from collections.abc import Iterable
from itertools import dropwhile, pairwise

from rankdoctor.logs import progress, tracebacks
from rankdoctor.logs.speakers import Line, time_of
from rankdoctor.logs.tracebacks import Trace
from rankdoctor.logs.window import Window

_GOES_ON = re.compile(
    r"(?i)(?<!not )(?<!n't )"
    r"\b(?:skipping|ignoring|continuing|falling back|will retry|non-?fatal|using (?:the )?default)"
)
_COMPLAINT = re.compile(r"\b(?:ERROR|WARNING)\b")
_RECORD = re.compile(r".{0,60}\bINFO\b")
_WINDS_UP = re.compile(r"(?i)shut|clean|exit|abort|stopp|terminat|kill|fail|error|clos(?:ing|ed)|giving up")
_NUMBER = re.compile(r"\d[\d.]*")
_MIN_RECORDS = 3


def was_handled(window: Window, start: int, end: int, trace: Trace) -> bool:
    """Return whether the process that printed the exception on this line is seen to work on."""
    if not trace.frames or window.data.find(b"INFO", end, end + progress.REACH) < 0:
        return False
    above, below = _lines_above_chain(window, start, end), _lines_below_chain(window, start, end)
    records = [line for line in below if _RECORD.match(line.text)]
    if len(records) < _MIN_RECORDS or not above:
        return False
    says_so = _GOES_ON.search(f"{above[0].message}\n{below[0].message}") is not None
    if says_so and trace.caught:
        work = below[1 : below.index(records[_MIN_RECORDS - 1]) + 2]
        if not any(_WINDS_UP.search(line.message) and not _GOES_ON.search(line.message) for line in work):
            return True
    is_logged = says_so or _COMPLAINT.search(above[0].text) is not None
    return is_logged and _is_one_series(_steps(reversed(above)), _steps(records))


def _lines_above_chain(window: Window, start: int, end: int) -> list[Line]:
    """Return the process's lines above this exception's traceback and those that led to it, nearest first."""
    lines = [line for _, _, line in window.neighbours(start, end, False)]
    for index, (line, above) in enumerate(pairwise(lines), 1):
        if tracebacks.is_header(line.message) and not tracebacks.CHAINED.match(above.message):
            return lines[index:]
    return []


def _lines_below_chain(window: Window, start: int, end: int) -> list[Line]:
    """Return the process's lines below this exception and those that it led to."""
    lines = [line for _, _, line in window.neighbours(start, end, True)]
    while lines and tracebacks.CHAINED.match(lines[0].message):
        lines = [*dropwhile(lambda line: line.message.startswith(" "), lines[2:])][1:]
    return lines


def _steps(lines: Iterable[Line]) -> list[Line]:
    return [line for line in lines if _RECORD.match(line.text) and progress.COUNTER.search(line.message.encode())]


def _is_one_series(before: list[Line], after: list[Line]) -> bool:
    """Return whether one process wrote these steps, over some time. Several would repeat each other's numbers."""
    after = after[:_MIN_RECORDS]
    if len(before) < 2 or len(after) < _MIN_RECORDS:
        return False
    # The two output streams of a process may overtake each other, but only for a moment.
    seconds = {(*time[:2], time[2][:8]) for line in after if (time := time_of(line.text))}
    steps = [*before[-_MIN_RECORDS:], *after]
    if len(seconds) < _MIN_RECORDS or len({_NUMBER.sub("", line.message) for line in steps}) > 1:
        return False
    counts = [progress.counts_in(line.message.encode()) for line in steps]
    return all(earlier < later for earlier, later in pairwise(counts))
