"""Turns the bytes of a flight-recorder dump, pickle or JSON, into plain data.

A pickle is a program, and a dump may come from anyone. Its opcodes are therefore checked before any of them runs:
only those that build numbers, strings, lists and dictionaries pass, and every size must fit in the file.
"""

import functools
import io
import json
import pickle
import re

RECENT = 64
MOST_BYTES = 128 << 20
_BATCH, _MOST_BATCHES = 4096, 4096

_TUPLES = b"t\x85\x86\x87"
# The opcodes that are followed by a length, and that length's own size: strings, bytes and long integers.
_LENGTH_BYTES = {0x58: 4, 0x8C: 1, 0x42: 4, 0x43: 1, 0x8A: 1}
_FRAME, _STOP = pickle.FRAME[0], pickle.STOP[0]
_LONGEST_FIXED_OPCODE = 10
_CUT_SHORT = "is cut short"

# Numbers, lists and references to earlier values. The longer alternatives only save time.
_VALUES = rb"(?:h.(?:h.h.h.|[hK].|M..|\]\(|N|)|K.|[\]e(Na]|M..|[jJ]....|\x8a\x08.{8}){0,1024}"
# An entry as torch writes it, which defines no value for later ones: its one tuple is the process group, and its two
# booleans are `retired`, here true, and `is_p2p`. A lookahead and its reference keep the search from backtracking.
_FINISHED_ENTRY = re.compile(
    rb"\}\((?<=u\}\()(?=(%s))\1\x86(?=(%s))\2\x88(?=(%s))\3([\x88\x89])u" % (_VALUES, _VALUES, _VALUES), re.DOTALL
)
_GROUP_BYTES = 10


class DamagedDump(Exception):
    """The message completes a sentence that starts with the file's name."""


def decode(data: bytes) -> object:
    """Return a dump's content, with lists in place of tuples. Raises DamagedDump.

    Finished entries may be left out, unless they are among the last RECENT or are the newest of their group.
    """
    if not data:
        raise DamagedDump("is empty")
    if data[0] == 0x80:
        try:
            return _Unpickler(io.BytesIO(_checked(_thinned(data), len(data)))).load()
        except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, TypeError, ValueError) as error:
            raise DamagedDump(f"is damaged: {error}") from None
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedDump(f"is cut short or is not valid JSON: {error}") from None


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        raise pickle.UnpicklingError("it names a Python object")

    def persistent_load(self, items: tuple[object, ...]) -> list[object]:
        return list(items)


def _thinned(data: bytes) -> bytes:
    """Cut out the finished entries that nobody needs, since building them would take most of the time."""
    found = list(_FINISHED_ENTRY.finditer(data))
    newest = {(entry[1][-_GROUP_BYTES:], entry[4]): entry for entry in found}
    kept = set(newest.values())
    pieces, copied = [], 0
    for entry in found[:-RECENT]:
        if entry not in kept:
            start, end = entry.span()
            if start > copied:
                pieces.append(data[copied:start])
            copied = end
    return b"".join([*pieces, data[copied:]])


@functools.cache
def _plain_opcodes(memo_limit: int) -> re.Pattern[bytes]:
    """Return a pattern for a run of harmless opcodes of fixed size, with memo indexes up to `memo_limit` * 65,536.

    The unpickler allocates a table as long as the highest index. The first alternatives are frequent pairs of the
    later ones, and only save time.
    """
    put = rb"r..[\x00-\x%02x]\x00" % memo_limit
    pairs = rb"h.[hK].|h.M..|\]" + put
    singles = rb"[hKq].|[\]}()aesuN\x88\x89\x94]|M..|[jJ]....|G.{8}|\x8a\x08.{8}|\x80[\x02-\x05]"
    return re.compile(rb"(?:%s|%s|%s){0,%d}" % (pairs, singles, put, _BATCH), re.DOTALL)


def _checked(data: bytes, file_size: int) -> bytes:
    """Check every opcode and size, and return the pickle with each tuple marked to become a list.

    Tuples can be dictionary keys, and hashing a deeply nested one overflows the C stack or never ends.
    """
    skip_plain = _plain_opcodes(min(file_size >> 18, 255)).match
    pieces: list[bytes] = []
    at = copied = batches = 0
    while True:
        run = skip_plain(data, at)
        assert run is not None
        start, at = at, run.end()
        if at >= len(data):
            raise DamagedDump(_CUT_SHORT)
        opcode = data[at]
        if opcode in _TUPLES:
            at += 1
            pieces.append(data[copied:at] + pickle.BINPERSID)
            copied = at
        elif opcode in _LENGTH_BYTES:
            text = at + 1 + _LENGTH_BYTES[opcode]
            at = text + int.from_bytes(data[at + 1 : text], "little")
        elif opcode == _FRAME:
            # Frames are optional, and their lengths no longer hold once tuples are marked.
            pieces.append(data[copied:at])
            at = copied = at + 9
        elif opcode == _STOP:
            return b"".join([*pieces, data[copied : at + 1]])
        elif at > start:
            batches += 1
            if batches > _MOST_BATCHES:
                raise DamagedDump("holds too many values to be read")
        elif len(data) - at < _LONGEST_FIXED_OPCODE:
            raise DamagedDump(_CUT_SHORT)
        else:
            raise DamagedDump(f"was not loaded: byte {at} is an instruction that no dump holds")
