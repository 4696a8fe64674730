"""Finds a caller's registers from its callee's, with the call frame information in `.eh_frame`.

The format is in section 6.4 of DWARF 5 and in the Linux Standard Base, "Exception Frames". Stripping keeps it.
"""

import bisect
import operator
from array import array
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from ..objectfile import ObjectFile
from .cursor import Cursor

Registers = Dict[int, int]  # by DWARF number; one whose value is unknown is absent
ReadWord = Callable[[int], int]
Rule = Tuple[str, Any]

_PT_GNU_EH_FRAME = 0x6474E550
_WORD = (1 << 64) - 1
_OPERATORS: Dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, bits: value << min(bits, 64),
    0x2A: operator.ge,
}


class Row(NamedTuple):
    """How to leave a function from one of its instructions. The CFA is the caller's stack pointer."""

    start: int
    cfa: Tuple[Optional[int], Any]  # a register and an offset, or None and an expression
    rules: Dict[int, Rule]
    return_register: int
    is_signal_frame: bool


class _Cie(NamedTuple):
    code_factor: int
    data_factor: int
    return_register: int
    encoding: int
    augmentation: str
    program: bytes


def _pointer(cursor: Cursor, encoding: int, base: int) -> int:
    """Read an encoded pointer. `base` is the address of the cursor's data."""
    origin = base + cursor.at if encoding & 0x70 == 0x10 else 0
    signed = bool(encoding & 8)
    if encoding & 7 == 1:
        return origin + cursor.leb(signed)
    return origin + cursor.number({0: 8, 2: 2, 3: 4, 4: 8}[encoding & 7], signed)


class CallFrames:
    """The unwind tables of one file."""

    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        self._cies: Dict[int, _Cie] = {}
        self._base = 0
        self._starts: Sequence[int] = ()
        self._entries: Sequence[int] = ()
        for kind, offset, address, size in file.segments:
            if kind == _PT_GNU_EH_FRAME and file.read(offset, 4) == b"\1\x1b\3\x3b":
                data = file.read(offset, size)
                table = array("i", data[12 : 12 + 8 * Cursor(data, 8).number(4)])
                self._base, self._starts, self._entries = address, table[::2], table[1::2]
        if not self._starts and b".eh_frame" in file.sections:
            self._index_entries()

    def _index_entries(self) -> None:
        """Make the sorted index that a statically linked program lacks."""
        section = self._file.sections[b".eh_frame"]
        address, found = section.address, []
        while address < section.address + section.size:
            record = self._record(address)
            if len(record) > 4 and record[:4] != bytes(4):
                found.append((self._fde(address)[1], address))
            address += 4 + len(record)
        found.sort()
        self._starts, self._entries = [start for start, _ in found], [entry for _, entry in found]

    def _record(self, address: int) -> bytes:
        offset = self._file.offset_of(address)
        return self._file.read(offset + 4, Cursor(self._file.read(offset, 4)).number(4))

    def _cie(self, address: int) -> _Cie:
        if address not in self._cies:
            cursor = Cursor(self._record(address), 5)
            augmentation = cursor.string()
            factors, encoding = (cursor.leb(), cursor.leb(True), cursor.leb()), 0
            extra = Cursor(cursor.take(cursor.leb()) if augmentation[:1] == "z" else b"")
            for letter in augmentation:
                if letter == "R":
                    encoding = extra.number(1)
                elif letter == "P":
                    _pointer(extra, extra.number(1), 0)
                elif letter == "L":
                    extra.take(1)
            self._cies[address] = _Cie(*factors, encoding, augmentation, cursor.data[cursor.at :])
        return self._cies[address]

    def _fde(self, address: int) -> Tuple[_Cie, int, int, bytes]:
        """Return an entry's CIE, the start and size of its function, and its instructions."""
        cursor = Cursor(self._record(address))
        cie = self._cie(address + 4 - cursor.number(4))
        start, size = _pointer(cursor, cie.encoding, address + 4), _pointer(cursor, cie.encoding & 15, 0)
        if cie.augmentation[:1] == "z":
            cursor.take(cursor.leb())
        return cie, start, size, cursor.data[cursor.at :]

    def row(self, address: int) -> Optional[Row]:
        index = bisect.bisect(self._starts, address - self._base) - 1
        if index < 0:
            return None
        cie, start, size, program = self._fde(self._base + self._entries[index])
        if address >= start + size:
            return None
        cfa, initial = _run(cie, cie.program, 0, (None, b""), {})
        cfa, rules = _run(cie, program, address - start, cfa, initial)
        return Row(start, cfa, rules, cie.return_register, "S" in cie.augmentation)


def _run(cie: _Cie, program: bytes, distance: int, cfa: Any, initial: Dict[int, Rule]) -> Tuple[Any, Dict[int, Rule]]:
    """Run DW_CFA instructions as far as `distance` bytes into the function."""
    cursor, rules = Cursor(program), dict(initial)
    remembered: List[Tuple[Any, Dict[int, Rule]]] = []
    leb = cursor.leb
    while cursor.at < len(program) and distance >= 0:
        code = program[cursor.at]
        cursor.at += 1
        if code >> 6 == 1:  # advance_loc
            distance -= (code & 63) * cie.code_factor
        elif code >> 6 == 2:  # offset
            rules[code & 63] = ("at", leb() * cie.data_factor)
        elif code >> 6 == 3 or code == 6:  # restore
            register = leb() if code == 6 else code & 63
            rules[register] = initial.get(register, ("register", register))
        elif code in (2, 3, 4):  # advance_loc1, 2 and 4
            distance -= cursor.number(1 << code - 2) * cie.code_factor
        elif code in (5, 17, 20, 21):  # offset_extended and val_offset, unsigned and signed
            register = leb()
            rules[register] = ("at" if code < 20 else "is", leb(code in (17, 21)) * cie.data_factor)
        elif code == 7:
            rules[leb()] = ("undefined", None)
        elif code in (8, 9):  # same_value, register
            register = leb()
            rules[register] = ("register", leb() if code == 9 else register)
        elif code == 10:
            remembered.append((cfa, dict(rules)))
        elif code == 11:
            cfa, rules = remembered.pop()
        elif code in (12, 18):  # def_cfa
            cfa = (leb(), leb() if code == 12 else leb(True) * cie.data_factor)
        elif code == 13:  # def_cfa_register
            cfa = (leb(), cfa[1])
        elif code in (14, 19):  # def_cfa_offset
            cfa = (cfa[0], leb() if code == 14 else leb(True) * cie.data_factor)
        elif code == 15:  # def_cfa_expression
            cfa = (None, cursor.take(leb()))
        elif code in (16, 22):  # expression, val_expression
            register = leb()
            rules[register] = ("at" if code == 16 else "is", cursor.take(leb()))
        elif code == 46:  # GNU_args_size
            leb()
        elif code not in (0, 45):  # nop, and AARCH64_negate_ra_state: signatures are masked off every address
            raise ValueError("an unwind instruction is unknown")
    if (cfa[0] is None) != isinstance(cfa[1], bytes):
        raise ValueError("an unwind table is corrupt")
    return cfa, rules


def _evaluate(expression: bytes, stack: List[int], registers: Registers, read: ReadWord) -> int:
    """Evaluate the DW_OP operations that signal frames, PLT entries and realigned stacks are described with."""
    cursor = Cursor(expression)
    while cursor.at < len(expression):
        code = cursor.number(1)
        if 0x70 <= code < 0x90:  # breg
            value = registers[code - 0x70] + cursor.leb(True)
        elif 0x30 <= code < 0x50:  # lit
            value = code - 0x30
        elif 8 <= code < 16:  # const1u to const8s
            value = cursor.number(1 << (code - 8) // 2, bool(code & 1))
        elif code == 6:  # deref
            value = read(stack.pop())
        elif code == 0x13:  # drop
            stack.pop()
            continue
        elif code == 0x23:  # plus_uconst
            value = stack.pop() + cursor.leb()
        else:
            value = _OPERATORS[code](stack.pop(-2), stack.pop())
        stack.append(value & _WORD)
    return stack[-1]


def caller_registers(row: Row, registers: Registers, stack_pointer: int, read: ReadWord) -> Registers:
    """Apply a row. Raises KeyError if the frame cannot be found without a register or a word that is unknown."""
    base, offset = row.cfa
    cfa = _evaluate(offset, [], registers, read) if base is None else registers[base] + offset
    caller = {**registers, stack_pointer: cfa}
    for register, (how, operand) in row.rules.items():
        try:
            if how == "register":
                caller[register] = registers[operand]
            elif how == "undefined":
                del caller[register]
            else:
                value = _evaluate(operand, [cfa], registers, read) if isinstance(operand, bytes) else cfa + operand
                caller[register] = read(value) if how == "at" else value
        except KeyError:
            caller.pop(register, None)
    return caller
