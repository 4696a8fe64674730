"""One file's dynamic symbols: what it needs, what it defines, and how its relocations bind them.

Matching follows `check_match` in glibc's elf/dl-lookup.c.
"""

import re
import struct
import sys
from array import array
from collections import defaultdict
from functools import lru_cache
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    Dict,
    FrozenSet,
    Iterable,
    List,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)

if TYPE_CHECKING:
    from .elf import Elf, VersionNeed

_PLTRELSZ, _HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ, _JMPREL = 2, 4, 5, 6, 7, 8, 10, 23
_GNU_HASH, _VERSYM, _RELACOUNT = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9
_WEAK, _TLS, _ABSOLUTE = 2, 6, 0xFFF1
_EXPORTED = {binding << 4 | kind for binding in (1, 2, 10) for kind in (0, 1, 2, 5, 6, 10)}

# Bounds on the work that a corrupt table can cause.
_LONGEST_NAME, _LONGEST_CHAIN, _MAX_TEXT = 1 << 18, 1 << 12, 1 << 28

_POWERS = [pow(33, length, 1 << 32) for length in range(601)]
_DIGITS = b"0123456789abcdef"
_HIGH = bytes(_DIGITS[byte >> 4] for byte in range(256))
_LOW = _DIGITS * 16


@lru_cache(maxsize=None)
def gnu_hash(name: bytes) -> int:
    """Return the GNU hash of a name: h = h * 33 + byte, starting from 5381."""
    value = 5381
    # That is a number in base 33, which `int` reads far faster than a loop: once for the high halves
    # of the bytes and once for the low. Python may refuse more than 640 digits at a time.
    while name:
        part, name = name[:600], name[600:]
        value = value * _POWERS[len(part)] + 16 * int(part.translate(_HIGH), 33) + int(part.translate(_LOW), 33)
        value &= 0xFFFFFFFF
    return value


class Reference(NamedTuple):
    name: bytes
    version: Optional["VersionNeed"]
    weak: bool
    number: int


Wanted = Dict[Optional["VersionNeed"], Set[bytes]]  # names that must be defined, by version


class Symbols:
    def __init__(self, elf: "Elf", file: IO[bytes]) -> None:
        self._elf = elf
        tags = elf.tags
        self._layout = struct.Struct(elf.order + ("IBxHQQ" if elf.bits == 64 else "IIIBxH"))
        self._by_name: Optional[Dict[bytes, List[int]]] = None
        self._references: Optional[List[Reference]] = None
        # Each earlier binding: the files that supplied symbols, and the names that were left.
        self.bindings: List[Tuple[FrozenSet["Elf"], Wanted]] = []
        self._known: Wanted = {}
        self._is_split = False
        self._buckets: Sequence[int] = ()
        count = 0
        if _SYMTAB in tags and _STRTAB in tags:
            count = self._read_gnu_hash(file) if _GNU_HASH in tags else 0
            if not count and _HASH in tags:
                count = self._numbers(file, "I", tags[_HASH], 2)[1]
            elif not count:
                # An empty GNU hash table does not tell how many undefined symbols there are.
                count = 1 + max((number for number, _ in self.relocations()), default=0)
        self.count = count
        self._table = elf.read(file, tags.get(_SYMTAB, 0), count * self._layout.size)
        self._strings = elf.read(file, tags.get(_STRTAB, 0), tags.get(_STRSZ, 0))
        self.is_versioned = _VERSYM in tags and bool(elf.versions or elf.version_needs)
        self._versions = self._numbers(file, "H", tags[_VERSYM], count) if self.is_versioned else ()
        # Index 1 names the file itself. A program's copy of a variable keeps the version that it needs.
        self._version_names = {index: name for index, name in elf.versions.items() if index > 1}
        self._version_names.update((index, need.name) for index, need in elf.version_needs.items())
        self._read_undefined()

    def _numbers(self, file: IO[bytes], code: str, address: int, count: int) -> Sequence[int]:
        return self._array(code, self._elf.read(file, address, count * struct.calcsize(code)))

    def _array(self, code: str, data: bytes) -> Sequence[int]:
        numbers: "array[int]" = array(code, data)
        if (self._elf.order == "<") != (sys.byteorder == "little"):
            numbers.byteswap()
        return numbers

    def _read_gnu_hash(self, file: IO[bytes]) -> int:
        elf = self._elf
        address = elf.tags[_GNU_HASH]
        size, self._first, words, self._shift = self._numbers(file, "I", address, 4)
        if not words or words & (words - 1) or not self._first:
            raise elf.corrupt("hash table")
        self._bloom = self._numbers(file, "Q" if elf.bits == 64 else "I", address + 16, words)
        address += 16 + words * elf.bits // 8
        buckets = self._numbers(file, "I", address, size)
        last = max(buckets, default=0)
        if not last:
            return 0
        address += 4 * size
        known = last - self._first
        data = elf.read(file, address, 4 * known + 4096, True) if known >= 0 else b""
        self._chain = self._array("I", data[: len(data) & ~3])
        for end in range(max(known, 0), len(self._chain)):
            if self._chain[end] & 1:
                self._buckets = buckets
                return self._first + end + 1
        raise elf.corrupt("hash table")

    def entry(self, number: int) -> Tuple[Any, ...]:
        """Return a symbol's name offset, binding and type, section, value and size."""
        if number >= self.count:
            raise self._elf.corrupt("symbol table")
        fields = self._layout.unpack_from(self._table, number * self._layout.size)
        return fields if self._elf.bits == 64 else (fields[0], *fields[3:], *fields[1:3])

    def _names(self, numbers: List[int]) -> List[bytes]:
        step = self._layout.size
        offsets = self._array("I", self._table[: step * max(numbers, default=0) + step])[:: step // 4]
        starts = [offsets[number] for number in numbers]
        strings = self._strings
        ends = [strings.find(b"\0", start, start + _LONGEST_NAME) for start in starts]
        if -1 in ends or sum(ends) - sum(starts) > _MAX_TEXT:
            raise self._elf.corrupt("symbol table")
        return [strings[start:end] for start, end in zip(starts, ends)]

    def references_at(self, numbers: List[int]) -> List[Reference]:
        weak = [self.entry(number)[1] >> 4 == _WEAK for number in numbers]
        needs = self._elf.version_needs
        versions = [needs.get(self._versions[each] & 0x7FFF) if self.is_versioned else None for each in numbers]
        return [Reference(*each) for each in zip(self._names(numbers), versions, weak, numbers) if each[0]]

    def _read_undefined(self) -> None:
        """Read the undefined symbols. This works column by column for speed, since torch alone has 16,000 of them."""
        step, wide = self._layout.size, self._elf.bits == 64
        low, high = (self._table[column::step] for column in ((6, 7) if wide else (14, 15)))
        sections = (int.from_bytes(low, "big") | int.from_bytes(high, "big")).to_bytes(self.count, "big")
        self._undefined = [match.start() for match in re.finditer(b"\0", sections)]
        names = self._names(self._undefined)
        self.imported = set(names)
        kinds, needs = self._table[4 if wide else 12 :: step], self._elf.version_needs
        marks = self._versions or bytes(self.count)
        groups: Dict[int, Set[bytes]] = defaultdict(set)
        for number, name in zip(self._undefined, names):
            if name and kinds[number] >> 4 != _WEAK:
                groups[marks[number]].add(name)
        self.wanted: Wanted = {}
        for mark, group in groups.items():
            self.wanted.setdefault(needs.get(mark & 0x7FFF), set()).update(group)

    @property
    def references(self) -> List[Reference]:
        """Return the undefined symbols."""
        if self._references is None:
            self._references = self.references_at(self._undefined)
        return self._references

    def definitions(self, name: bytes) -> List[int]:
        """Return the indexes of the exported symbols called `name`."""
        if not self._buckets:
            if self._by_name is None:
                self._by_name = {}
                for number, each in enumerate(self._names(list(range(self.count)))):
                    self._by_name.setdefault(each, []).append(number)
            return [number for number in self._by_name.get(name, ()) if self._exports(number, name)]
        value, bits = gnu_hash(name), self._elf.bits
        word = self._bloom[value // bits % len(self._bloom)]
        if not word >> value % bits & word >> (value >> self._shift) % bits & 1:
            return []
        found = []
        number = self._buckets[value % len(self._buckets)]
        chain, first = self._chain, self._first
        value |= 1  # a chain holds hashes, and the low bit marks its last
        for index in range(number - first, number - first + _LONGEST_CHAIN) if number >= first else ():
            link = chain[index]
            if link | 1 == value and self._exports(first + index, name):
                found.append(first + index)
            if link & 1:
                break
        return found

    def _exports(self, number: int, name: bytes) -> bool:
        offset, info, section, address, _ = self.entry(number)
        if section and info in _EXPORTED and (address or section == _ABSOLUTE or info & 15 == _TLS):
            return self._strings.startswith(name + b"\0", offset)
        return False

    def lacking(self, names: Set[bytes], wanted: Optional["VersionNeed"]) -> Set[bytes]:
        """Return the `names` that this file does not define in the version `wanted`."""
        known = self._known.setdefault(wanted, set())
        names = names - known
        if not wanted and not self._elf.versions and not self._is_split and len(names) > self.count // 32 > 100:
            # Names in the string table that the file does not import are its exports. Splitting it is
            # several times faster than thousands of look-ups, which are still made for all that is left.
            self._is_split = True
            known.update(self._strings.split(b"\0"))
            known -= self.imported
            names -= known
        likely: Iterable[bytes] = names
        if self._buckets and self._elf.bits == 64:
            bloom, mask = self._bloom, len(self._bloom) - 1
            pairs = zip(names, map(gnu_hash, names))
            likely = [name for name, value in pairs if bloom[value >> 6 & mask] >> (value & 63) & 1]
        known.update([name for name in likely if self._defines(name, wanted)])
        return names - known

    def satisfies(self, reference: Reference) -> bool:
        return self._defines(reference.name, reference.version)

    def _defines(self, name: bytes, wanted: Optional["VersionNeed"]) -> bool:
        numbers = self.definitions(name)
        if not numbers or not self.is_versioned:
            return bool(numbers)
        defaults = 0
        for number in numbers:
            index, hidden = self._versions[number] & 0x7FFF, self._versions[number] > 0x7FFF
            if wanted is None:
                if index < 3:
                    return True
                if not hidden:
                    defaults += 1
            else:
                version = self._version_names.get(index)
                if version == wanted.name or not (version or wanted.hidden or hidden):
                    return True
        return defaults == 1

    def relocations(self, lazy_too: bool = True) -> List[Tuple[int, int]]:
        """Return the symbol index and type of each relocation that names a symbol, in the loader's order."""
        tables = self.relocation_tables(lazy_too)
        return [(info >> 32, info & 0xFFFFFFFF) for table in tables for info in table[1::3] if info >> 32]

    def relocation_tables(self, lazy_too: bool = True) -> List[Sequence[int]]:
        elf, tags = self._elf, self._elf.tags
        if elf.bits != 64:
            return []
        relative = 24 * tags.get(_RELACOUNT, 0)
        tables = [(tags.get(_RELA, 0) + relative, tags.get(_RELASZ, 0) - relative)]
        if lazy_too:
            tables.append((tags.get(_JMPREL, 0), tags.get(_PLTRELSZ, 0)))
        with elf.fs.open(elf.path) as file:
            return [self._numbers(file, "Q", start, max(size, 0) // 24 * 3) for start, size in tables]
