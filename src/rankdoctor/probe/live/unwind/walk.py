"""Turns registers and a stack into named frames."""

import os
import re
from typing import Callable, Dict, List, Optional, Tuple

from ... import Json
from ..objectfile import MALFORMED, Descriptor, ObjectFile
from .capture import Architecture
from .cfi import CallFrames, ReadWord, Registers, Row, caller_registers
from .lines import LineTable

_MOST_FRAMES = 256


def _separate_debug_file(file: ObjectFile) -> Optional[ObjectFile]:
    """Open the file that `objcopy --add-gnu-debuglink` named, if it is beside this one and from the same build.

    /usr/lib/debug is not searched: the lines of the system's libraries would cost more than all the rest.
    """
    name = os.path.basename(os.fsdecode(file.contents(b".gnu_debuglink").partition(b"\0")[0]))
    build = file.contents(b".note.gnu.build-id")
    for directory in ("", ".debug"):
        path = os.path.join(os.path.dirname(file.path), directory, name)
        if build and os.path.isfile(path):
            debug = ObjectFile(Descriptor(path).read, path)
            if debug.contents(b".note.gnu.build-id") == build:
                return debug
    return None


class Module:
    """A program or library, with all that has been looked up in it. Ranks and samples share it."""

    def __init__(self, file: ObjectFile, path: str) -> None:
        self.file, self._path = file, path
        self._call_frames = CallFrames(file)
        self._known: Dict[int, Tuple[Optional[Row], Json]] = {}
        self._names: Dict[int, str] = {}
        self._debug = file
        self._lines: Optional[LineTable] = None
        # conda's Python has line tables that take 0.4 s to decode, and the interpreter's own lines help nobody.
        if re.match(r"(lib)?python\d", os.path.basename(path)):
            return
        try:
            self._debug = _separate_debug_file(file) or file
            self._lines = LineTable(self._debug)
        except (OSError, *MALFORMED):
            pass  # Frames are still worth having without lines.

    def look_up(self, address: int) -> Tuple[Optional[Row], Json]:
        """Return the unwind rules and the frame for an address.

        A function with no symbol is named by where it starts, as `app+0x1a40`, which is the same in every rank.
        Without an unwind table its start is unknown too, and it is `??`.
        """
        if address not in self._known:
            row = self._call_frames.row(address)
            start = row.start if row else address
            if start not in self._names:
                name = self.file.function_at(start) or self._debug.function_at(start)
                self._names[start] = name or (f"{os.path.basename(self._path)}+{start:#x}" if row else "??")
            try:
                place = self._lines.place(address) if self._lines else None
            except (OSError, *MALFORMED):
                place = None
            path, line = place or (None, None)
            self._known[address] = (
                row,
                {"function": self._names[start], "path": path, "line": line, "library": self._path},
            )
        return self._known[address]


def walk(
    architecture: Architecture, registers: Registers, read: ReadWord, locate: Callable[[int], Tuple[Module, int]]
) -> Tuple[List[Json], bool]:
    """Return the frames, innermost first, and whether they reach the start of the thread.

    `locate` gives the module that holds an address, and the address within it. The walk ends at code with no
    unwind table, such as a JIT compiler's; the stack is never searched for what looks like a return address.
    """
    frames: List[Json] = []
    address = registers[architecture.program_counter]
    try:
        while len(frames) < _MOST_FRAMES:
            module, inside = locate(address)
            row, frame = module.look_up(inside)
            frames.append(dict(frame))
            if not row:
                break
            if row.rules.get(row.return_register, ("",))[0] == "undefined":
                return frames, True
            caller = caller_registers(row, registers, architecture.stack_pointer, read)
            caller[architecture.program_counter] = address = caller[row.return_register] & architecture.address_mask
            if caller == registers:
                break
            registers = caller
            if row.is_signal_frame:
                frames[-1]["function"] = "<signal handler called>"
            else:
                # A return address is just past the call, and may be on the next line or in the next function.
                address -= 1
    except (OSError, *MALFORMED):
        pass
    return frames, False
