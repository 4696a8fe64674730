"""Finds the file and line of an address in `.debug_line`, DWARF versions 2 to 5 (section 6.2 of DWARF 5).

Code that was inlined gets its own file and line, under the name of the function that it was inlined into.
Decoding takes about 0.3 s for each megabyte of a compilation unit's table, once on a node.
"""

import bisect
import os
import re
import struct
from typing import Any, Dict, Iterator, List, Optional, Tuple

from ..objectfile import ObjectFile
from .cursor import Cursor

_Rows = Tuple[List[int], List[Tuple[str, int]]]  # the addresses of a run of code, and the place of all but the last

_SET_ADDRESS = re.compile(b"\0\x09\x02(.{8})", re.S)
_AT_STMT_LIST, _AT_COMP_DIR = 0x10, 0x1B
# The DW_FORM codes that headers use, by how they are read.
_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 0x0B: 1, 0x0C: 1, 0x19: 0, 0x1E: 16}
_STRING_FORMS = {0x0E: b".debug_str", 0x1F: b".debug_line_str"}
_FORM_STRING, _FORM_UDATA, _FORM_SEC_OFFSET = 8, 0x0F, 0x17


def _unit_length(cursor: Cursor) -> Tuple[int, int]:
    """Return where a unit ends, and the size of the offsets in it."""
    length, width = cursor.number(4), 4
    if length == 0xFFFFFFFF:
        length, width = cursor.number(8), 8
    return cursor.at + length, width


class LineTable:
    """The lines of one file. A unit is decoded only when an address in it is asked for, and only that far."""

    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        self._sections: Dict[bytes, bytes] = {}
        self._directories: Optional[Dict[int, str]] = None
        self._decoded: Dict[int, Tuple[List[_Rows], Iterator[_Rows]]] = {}
        self._data = file.contents(b".debug_line")
        self._units = []
        cursor = Cursor(self._data)
        while cursor.at < len(self._data):
            self._units.append(cursor.at)
            cursor.at = _unit_length(cursor)[0]
        # Every run of code starts by setting its address, so those instructions are an index of the units. It is
        # used instead of `.debug_aranges`, which clang does not write. Discarded code has the address 0.
        starts = ((struct.unpack("<Q", found[1])[0], found.start()) for found in _SET_ADDRESS.finditer(self._data))
        self._starts = sorted(start for start in starts if start[0])

    def place(self, address: int) -> Optional[Tuple[str, int]]:
        index = bisect.bisect(self._starts, (address + 1,)) - 1
        if index < 0:
            return None
        # Several units may describe one copy of an inline function; the linker kept the first one's.
        start, at = self._starts[bisect.bisect(self._starts, self._starts[index][:1])]
        unit = self._units[bisect.bisect(self._units, at) - 1]
        done, remaining = self._decoded.setdefault(unit, ([], self._decode(unit)))
        rows = next((rows for rows in done if 0 < rows[0][0] <= start < rows[0][-1]), None)
        while rows is None:
            rows = next(remaining, None)
            if rows is None:
                return None
            done.append(rows)
            if not 0 < rows[0][0] <= start < rows[0][-1]:
                rows = None
        if address >= rows[0][-1]:
            return None
        path, line = rows[1][bisect.bisect(rows[0], address) - 1]
        return (os.path.normpath(path), line) if line else None

    def _section(self, name: bytes) -> bytes:
        if name not in self._sections:
            self._sections[name] = self._file.contents(name)
        return self._sections[name]

    def _value(self, cursor: Cursor, form: int, width: int) -> Any:
        if form in _STRING_FORMS:
            return Cursor(self._section(_STRING_FORMS[form]), cursor.number(width)).string()
        if form == _FORM_STRING:
            return cursor.string()
        if form == _FORM_UDATA:
            return cursor.leb()
        return cursor.number(width if form == _FORM_SEC_OFFSET else _FIXED_FORMS[form])

    def _compilation_directory(self, unit: int) -> str:
        """Find the directory that paths are relative to. Before DWARF 5, only `.debug_info` has it."""
        if self._directories is None:
            self._directories = {}
            cursor = Cursor(self._section(b".debug_info"))
            while cursor.at < len(cursor.data):
                end, width = _unit_length(cursor)
                if cursor.number(2) < 5:
                    attributes = self._first_entry(cursor, width)
                    self._directories[attributes.get(_AT_STMT_LIST, -1)] = str(attributes.get(_AT_COMP_DIR, ""))
                cursor.at = end
        return self._directories.get(unit, "")

    def _first_entry(self, cursor: Cursor, width: int) -> Dict[int, Any]:
        """Read the attributes of a compilation unit, as far as the first with an unknown form."""
        abbreviations = Cursor(self._section(b".debug_abbrev"), cursor.number(width))
        cursor.take(1)
        wanted, code = cursor.leb(), None
        while code != wanted:
            code, _, _ = abbreviations.leb(), abbreviations.leb(), abbreviations.take(1)
            forms = list(iter(lambda: (abbreviations.leb(), abbreviations.leb()), (0, 0)))
        attributes = {}
        for name, form in forms:
            try:
                attributes[name] = self._value(cursor, form, width)
            except KeyError:
                break
        return attributes

    def _entries(self, cursor: Cursor, width: int) -> List[Dict[int, Any]]:
        """Read a DWARF 5 list of directories or files. Key 1 is the path, and key 2 a file's directory."""
        forms = [(cursor.leb(), cursor.leb()) for _ in range(cursor.number(1))]
        count = min(cursor.leb(), 1 << 16)
        return [{key: self._value(cursor, form, width) for key, form in forms} for _ in range(count)]

    def _paths(self, cursor: Cursor, unit: int, version: int, width: int) -> List[str]:
        if version >= 5:
            directories = [str(entry[1]) for entry in self._entries(cursor, width)]
            files = [(str(entry[1]), int(entry.get(2, 0))) for entry in self._entries(cursor, width)]
        else:
            directories = [self._compilation_directory(unit), *iter(cursor.string, "")]
            files = [("", 0)]
            for name in iter(cursor.string, ""):
                files.append((name, cursor.leb()))
                cursor.leb()  # the file's time
                cursor.leb()  # its size
        directories[1:] = [os.path.join(directories[0], directory) for directory in directories[1:]]
        return [os.path.join(directories[directory], name) for name, directory in files]

    def _decode(self, unit: int) -> Iterator[_Rows]:
        data, cursor = self._data, Cursor(self._data, unit)
        end, width = _unit_length(cursor)
        version = cursor.number(2)
        cursor.take(2 if version >= 5 else 0)
        program = cursor.number(width) + cursor.at
        step = cursor.take(3 if version >= 4 else 2)[0]
        line_base, line_range, first_special = struct.unpack("bBB", cursor.take(3))
        operand_counts = cursor.take(first_special - 1)
        paths = self._paths(cursor, unit, version, width)
        at, address, file, line = program, 0, 1, 1
        addresses: List[int] = []
        places: List[Tuple[str, int]] = []
        while at < end:
            code = data[at]
            at += 1
            if code >= first_special or code == 1:  # a special opcode, or copy
                if code != 1:
                    address += (code - first_special) // line_range * step
                    line += line_base + (code - first_special) % line_range
                addresses.append(address)
                places.append((paths[file], line))
            elif code == 5 and data[at] < 128:  # set_column, which is a third of all instructions
                at += 1
            elif code == 8:  # const_add_pc
                address += (255 - first_special) // line_range * step
            elif code != 6:  # negate_stmt
                cursor.at = at
                if code == 0:
                    extended = cursor.take(cursor.leb())
                    if extended[0] == 2:  # set_address
                        address = int.from_bytes(extended[1:], "little")
                    elif extended[0] == 1:  # end_sequence
                        yield [*addresses, address], places
                        addresses, places, address, file, line = [], [], 0, 1, 1
                elif code == 2:
                    address += cursor.leb() * step
                elif code == 3:
                    line += cursor.leb(True)
                elif code == 4:
                    file = cursor.leb()
                elif code == 9:
                    address += cursor.number(2)
                else:
                    for _ in range(operand_counts[code - 1]):
                        cursor.leb()
                at = cursor.at
