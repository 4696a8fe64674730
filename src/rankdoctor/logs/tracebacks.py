"""Reads Python's tracebacks: the interpreter's own, and those of IPython, rich and pytest."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from rankdoctor.logs.speakers import NOBODY, Speaker, speaker_of
from rankdoctor.logs.window import Window

_NAME = r"(?:[A-Za-z_]\w{0,60}\.){0,9}[A-Z_a-z]\w{0,80}"
_RAISED = re.compile(rf"(?<![\w.])(?P<name>{_NAME}(?:Error|\.?Exception)|Exception)(?::+ *(?P<text>.*)|$)")
_ANY_RAISED = re.compile(rf"(?P<name>{_NAME})(?:: (?P<text>.*)|$)")
_FRAME = re.compile(
    r'File "(?P<path>[^"]{1,500})", line (?P<line>\d{1,9})(?:, in (?P<function>\S+))?'
    r"|^\s*(?:File )?(?P<path_>[^\s:]{1,500}\.py):(?P<line_>\d{1,9})[,:]? +in (?P<function_>[^\s(]+)"
    r"|^\s*(?:Input |Cell )(?P<path__>In ?\[\d+\]), (?:line |in <cell line: )(?P<line__>\d{1,9})"
)
_SOURCE = re.compile(
    r"\s*(?:(?:-+>|❱) *\d+ |\d+ +│|raise [\w.]+\(|\++ (?:echo|grep) )| +\d+ {2,}[a-z\"'#]| {2,}\d+ (?:if|raise) "
)
_INSTALLED = re.compile(
    r"(?:site|dist)-packages\b|\\[Ll]ib\\|/lib(?:64)?/python\d|^<frozen |\.pyx$|/bin/[\w-]+$|\.egg/"
)
_PACKAGE = re.compile(
    r"(?:site|dist)-packages[/\\](?:[^/\\]+\.egg/)?(?P<installed>\w+)"
    r"|^(?:/opt|/usr|/(?:\w+-)?workspace|/?\.\.\.)/(?:[\w.-]+/){0,3}?"
    r"(?P<in_image>sglang(?=/srt/)|vllm(?=/(?:v1|engine|worker|entrypoints|model_executor|distributed)/)"
    r"|megatron(?=/(?:core|training)/)|nemo(?=/(?:collections|core|lightning|utils)/))"
)
"""The images of some frameworks run them from a source tree, and people shorten a path's start to `...`."""
_HEADER = b"Traceback (most recent call last)"
CHAINED = re.compile(r"During handling of the above|The above exception was|Original exception was")
"""These words join two tracebacks of one chain of exceptions."""
_MAX_TRACEBACK = 32 * 1024
_NOT_INDENTED = re.compile(rb"\n[^ ]")
_LOGGED_ERROR = re.compile(r"\b(?:ERROR|CRITICAL)\b")
_PLAIN_ERRORS = re.compile(
    r"(?:Key|Index|Name|UnboundLocal|Attribute|Type|ZeroDivision|Syntax|Indentation|Tab|FileNotFound|FileExists"
    r"|IsADirectory|NotADirectory|Unicode\w+|Recursion|Overflow|JSONDecode|Unpickling|Pickling|ModuleNotFound)Error$"
)
_SURVIVABLE = re.compile(r"Exception ignored|--- Logging error|Error in atexit|Error processing line|(?i:\bretrying\b)")
_PRINTS_AND_CONTINUES = re.compile(
    r"(?:multiprocess(?:ing)?/util\.py _run_finalizers|resource_tracker\.py main|/weakref\.py _exitfunc"
    r"|/socketserver\.py (?:process_request_thread|_handle_request_noblock))$"
)
"""These standard library handlers print an exception and continue. They appear as the outermost frame."""


class Frame(NamedTuple):
    path: str
    line: int
    function: str
    code: str

    @property
    def own(self) -> bool:
        """Return whether the frame is in the user's code and not in an installed package."""
        is_generated = self.path == "<string>" and self.function != "<module>"
        return not (is_generated or _is_installed(self.path))

    @property
    def package(self) -> str | None:
        """Return the package that the frame is in, unless that is the standard library."""
        return _package_of(self.path)


class Raised(NamedTuple):
    name: str
    text: str


class Trace(NamedTuple):
    frames: tuple[Frame, ...] = ()
    """The innermost frame comes first."""
    ignored: bool = False
    """Python reported the exception and continued."""
    handled: Raised | None = None
    """This is the exception that was being handled when this one was raised."""

    @property
    def uncaught(self) -> bool:
        """Return whether the traceback starts at the top level. A caught one starts at the frame that caught it."""
        return bool(self.frames) and self.frames[-1].function in ("<module>", "_run_module_as_main")

    @property
    def caught(self) -> bool:
        return bool(self.frames) and not self.uncaught

    @property
    def raiser(self) -> Frame | None:
        """Return the frame that raised the exception. The standard library raises on behalf of its caller."""
        return next((frame for frame in self.frames if frame.own or frame.package), None)


@lru_cache(1024)
def _package_of(path: str) -> str | None:
    found = _PACKAGE.search(path)
    return found[found.lastgroup or 0] if found else None


@lru_cache(1024)
def _is_installed(path: str) -> bool:
    return bool(_package_of(path) or _INSTALLED.search(path))


def is_plain_error(name: str) -> bool:
    """Return whether this type of exception is about the program's own logic or data, whatever its message."""
    return _PLAIN_ERRORS.search(name) is not None


def is_frame(message: str) -> bool:
    return _frame_in(message) is not None


@lru_cache(1024)
def _frame_in(message: str) -> Frame | None:
    """Return the frame on this line, without its code. The ranks of a job print the same ones."""
    if not (found := _FRAME.search(message)):
        return None
    fields = {name.rstrip("_"): value for name, value in found.groupdict().items() if value}
    return Frame(fields["path"], int(fields["line"]), fields.get("function", ""), "")


def is_source(window: Window, start: int, end: int) -> bool:
    """Return whether the line quotes source code, whose strings may never have been printed."""
    message = window.line(start, end).message
    if _SOURCE.match(message):
        return True
    if not message.startswith("    ") or _RAISED.match(message.lstrip()):
        return False
    return any(is_frame(line.message) for _, _, line in islice(window.neighbours(start, end, False), 1))


@lru_cache(1)
def raised_at(window: Window, start: int, end: int) -> Raised | None:
    """Return the exception that this line reports, or None. A mere mention of one has no frames above it."""
    message = window.line(start, end).message
    if not (found := _RAISED.search(message)):
        return None
    lead = message[: found.start()].strip()
    if lead and not lead.endswith(("it/s]", "s/it]")):
        above = islice(window.neighbours(start, end, False), 3)
        if not any((frame := _FRAME.search(line.message)) and frame.start() >= len(lead) for _, _, line in above):
            return None
    return Raised(found["name"], found["text"] or "")


def end_of_traceback(window: Window, start: int, end: int) -> tuple[int, int, Raised] | None:
    """Return the bounds and exception of the last line of the traceback that starts here, if its name is unusual."""
    block = window.indented_below(start, end)
    framed = any(map(is_frame, block.messages))
    for first, last, line in window.neighbours(start, end, True, below=block.end):
        if framed and not line.message.startswith(" "):
            found = None if _RAISED.search(line.message) else _ANY_RAISED.match(line.message)
            if found and re.search(r"(?:^|\.)[A-Z][a-z]+[A-Z]\w+$|\w\.[A-Za-z]\w+$", found["name"]):
                return first, last, Raised(found["name"], found["text"] or "")
            return None
        framed = framed or is_frame(line.message)
    return None


@lru_cache(1)
def trace_above(window: Window, start: int, end: int) -> Trace:
    """Parse the traceback that ends at this line or a few lines before it."""
    frames: list[Frame] = []
    below, others = "", 0
    above = messages_above(window, start, end)
    for message in above:
        if found := _frame_in(message):
            frames.append(Frame(found.path, found.line, found.function, below))
            others = 0
        elif "Traceback (most recent call last)" in message:
            before = [each.strip() for each in islice(above, 2)]
            chained = len(before) == 2 and before[0].startswith("During handling") and _RAISED.match(before[1])
            handled = Raised(chained["name"], chained["text"] or "") if chained else None
            printed = any(_PRINTS_AND_CONTINUES.search(f"{each.path} {each.function}") for each in frames[-1:])
            return Trace(tuple(frames), printed or any(map(_SURVIVABLE.search, before[:1])), handled)
        elif (others := others + 1) > 25 or (frames and _RAISED.match(message)):
            break
        below = message.strip() if message.startswith("   ") and not found else ""
    return Trace(tuple(frames))


def messages_above(window: Window, start: int, end: int) -> Iterator[str]:
    """Yield the messages of the same process's lines above this one, nearest first."""
    if (at := window.data.rfind(_HEADER, max(start - _MAX_TRACEBACK, 0), start)) >= 0:
        header = window.bounds(at)
        first, block = window.line(*header), window.indented_below(*header)
        if block.end + 1 == start and first.label == window.line(start, end).label:
            yield from filter(None, reversed(block.messages))
            yield first.message
            start, end = header
    yield from (line.message for _, _, line in window.neighbours(start, end, False))


def frames_above(window: Window, start: int, end: int) -> list[Frame]:
    """Return the frames, outermost first and without their code, of a plain traceback that ends at this line.

    This is run for every rank of a large job, so it searches bytes and does not split lines.
    """
    line, data = window.line(start, end), window.data
    prefix = line.text[: len(line.text) - len(line.message)]
    lead = prefix[prefix.rfind(line.tag) :].encode() if line.tag else b""
    at = data.rfind(lead + _HEADER, max(start - _MAX_TRACEBACK, 0), start)
    if at < 0 or not _RAISED.match(line.message):
        return []
    frames = []
    while (at := data.find(lead + b'  File "', at + 1, start)) >= 0:
        text = data[at + len(lead) : data.find(b"\n", at)].decode(errors="replace")
        if not data[at - 1 : at].isdigit() and (frame := _frame_in(text)):
            frames.append(frame)
    return frames


def reads_from_child(frames: Sequence[Frame]) -> bool:
    """Return whether these frames read from a data loader's worker, which is on the same host and is not a peer."""
    paths = [frame.path for frame in frames]
    in_pipe = any(path.endswith("multiprocessing/connection.py") for path in paths)
    return in_pipe and any(path.endswith("utils/data/dataloader.py") for path in paths)


def speaker_of_traceback(window: Window, start: int) -> Speaker:
    """Return who logged the traceback that ends at this line. A logger names the rank only on its first line."""
    data = window.data
    header = data.rfind(_HEADER, max(start - _MAX_TRACEBACK, 0), start)
    if header < 0 or (first := data.find(b"\n", header, start)) < 0 or _NOT_INDENTED.search(data, first, start - 1):
        return NOBODY
    low, high = window.bounds(header)
    if data.startswith(_HEADER, low) and low:
        # `logging.exception` prints its message on the line above.
        above = window.line(*window.bounds(low - 1))
        is_logged = above.label == NOBODY and _LOGGED_ERROR.search(above.text)
        return speaker_of(above) if is_logged else NOBODY
    return speaker_of(window.line(low, high))
