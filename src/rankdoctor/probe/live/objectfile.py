"""Reads the sections and symbols of a 64-bit little-endian ELF file.

The loader model's reader sees only what the loader does, so it has neither sections nor local symbols. Files are
read and never mapped: a mapped file that is truncated, or whose server is down, would kill or freeze the probe.
"""

import os
import struct
import zlib
from array import array
from typing import Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

# What parsing raises on corrupt or unsupported contents.
MALFORMED = (ValueError, LookupError, ArithmeticError, struct.error, zlib.error)

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB = 5, 6
_SHT_SYMTAB, _SHT_NOBITS, _SHT_DYNSYM, _SHF_COMPRESSED = 2, 8, 11, 0x800
_FUNCTION_TYPES = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_SYMBOL = struct.Struct("<IBxHQQ")
_MOST_BYTES = 1 << 28
_BLOCK = _SYMBOL.size << 13


class Descriptor:
    """A file that stays open for as long as something refers to it."""

    _number = -1

    def __init__(self, path: str) -> None:
        self._number = os.open(path, os.O_RDONLY)

    def read(self, offset: int, size: int) -> bytes:
        if size > _MOST_BYTES:
            raise ValueError("a table is too large")
        return os.pread(self._number, size, offset)

    def __del__(self) -> None:
        if self._number >= 0:
            os.close(self._number)


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class SymbolTable(NamedTuple):
    offset: int
    size: int
    names: int
    names_size: int


def find_aligned(data: bytes, value: int) -> Iterator[int]:
    """Yield each index at which `data`, an array of 32-bit numbers, holds `value`."""
    wanted = struct.pack("<I", value & 0xFFFFFFFF)
    at = data.find(wanted)
    while at >= 0:
        if at % 4 == 0:
            yield at // 4
        at = data.find(wanted, at + 1)


class ObjectFile:
    """A program or library. Addresses are the file's own, before the loader moves them.

    `read` takes an offset and a size. `mapped_at` is given if it reads a process's copy instead of the file.
    """

    def __init__(self, read: Callable[[int, int], bytes], path: str, mapped_at: Optional[int] = None) -> None:
        self.read, self.path = read, path
        head = read(0, 64)
        if head[:6] != b"\x7fELF\2\1":
            raise ValueError("it is not a 64-bit little-endian ELF file")
        self.machine, segments_at, sections_at, segments, sections, names = struct.unpack("<18xH12xQQ8xH2xHH", head)
        # The type, offset, address and size in the file of each segment.
        self.segments: List[Tuple[int, ...]] = list(
            struct.iter_unpack("<I4xQQ8xQ16x", read(segments_at, 56 * segments))
        )
        self.sections: Dict[bytes, Section] = {}
        self._tables: List[SymbolTable] = []
        self._columns: Dict[Tuple[SymbolTable, int], bytes] = {}
        if mapped_at is None and sections:
            self._read_sections(read(sections_at, 64 * sections), names)
        else:
            self._find_exported_symbols(mapped_at or 0)

    def _read_sections(self, headers: bytes, names_index: int) -> None:
        sections = [Section(*fields) for fields in struct.iter_unpack("<IIQQQQI20x", headers)]
        names = self.read(sections[names_index].offset, sections[names_index].size)
        for section in sections:
            if section.kind != _SHT_NOBITS:
                self.sections[names[section.name : names.index(0, section.name)]] = section
            if section.kind in (_SHT_SYMTAB, _SHT_DYNSYM):
                strings = sections[section.link]
                self._tables.append(SymbolTable(section.offset, section.size, strings.offset, strings.size))
        self._tables.sort(key=lambda table: table.size)

    def _find_exported_symbols(self, mapped_at: int) -> None:
        for kind, offset, _, size in self.segments:
            if kind == _PT_DYNAMIC:
                tags = dict(struct.iter_unpack("<QQ", self.read(offset, size)))
                # glibc has relocated these addresses in a process's copy, except in the vDSO's.
                moved = mapped_at - self.address_of(0) if tags[_DT_SYMTAB] >= mapped_at > 0 else 0
                start = tags[_DT_SYMTAB] - moved
                # No tag gives the table's size, but it ends where the next one starts.
                places = [place for value in tags.values() for place in (value, value - moved)]
                following = [tags[_DT_STRTAB] - moved] if tags[_DT_STRTAB] > tags[_DT_SYMTAB] else places
                size = min((place for place in following if place > start), default=start) - start
                names = self.offset_of(tags[_DT_STRTAB] - moved)
                self._tables.append(SymbolTable(self.offset_of(start), size - size % _SYMBOL.size, names, 0))

    def address_of(self, offset: int) -> int:
        for kind, start, address, size in self.segments:
            if kind == _PT_LOAD and start <= offset < start + size:
                return address + offset - start
        raise ValueError("an offset is outside every segment")

    def offset_of(self, address: int) -> int:
        for kind, offset, start, size in self.segments:
            if kind == _PT_LOAD and start <= address < start + size:
                return offset + address - start
        raise ValueError("an address is outside every segment")

    def contents(self, name: bytes) -> bytes:
        """Return a section's bytes, decompressed, or none if there is no such section."""
        section = self.sections.get(name) or self.sections.get(b".z" + name[1:])
        if not section:
            return b""
        data = self.read(section.offset, section.size)
        if name not in self.sections:
            return zlib.decompressobj().decompress(data[12:], _MOST_BYTES)
        if not section.flags & _SHF_COMPRESSED:
            return data
        method, size = struct.unpack_from("<I4xQ", data)
        if method == 1:
            return zlib.decompressobj().decompress(data[24:], _MOST_BYTES)
        import ctypes

        # The other method is Zstandard, which Python lacks before 3.14. This raises OSError if the node does too.
        output = ctypes.create_string_buffer(min(size, _MOST_BYTES))
        sizes = ctypes.c_size_t(len(output)), ctypes.c_size_t(len(data) - 24)
        if ctypes.CDLL("libzstd.so.1").ZSTD_decompress(output, sizes[0], data[24:], sizes[1]) != size:
            raise ValueError("a compressed section is corrupt")
        return output.raw

    def _symbols_with(self, table: SymbolTable, word: int, value: int) -> Iterator[Tuple[int, ...]]:
        """Yield the symbols whose 32-bit word number `word` is `value`.

        torch has half a million symbols. Searching one column as bytes takes a hundredth of the time of a loop.
        """
        if (table, word) not in self._columns:
            starts = range(0, min(table.size, _MOST_BYTES), _BLOCK)
            blocks = (self.read(table.offset + at, min(_BLOCK, table.size - at)) for at in starts)
            self._columns[table, word] = b"".join(array("I", block)[word::6].tobytes() for block in blocks)
        for index in find_aligned(self._columns[table, word], value):
            yield _SYMBOL.unpack(self.read(table.offset + index * _SYMBOL.size, _SYMBOL.size))

    def _name(self, offset: int) -> str:
        name = b""
        while 0 not in name and len(name) < 4096:
            # Reads are aligned so that none crosses the end of a mapping.
            block = self.read(offset, 256 - offset % 256) or b"\0"
            name, offset = name + block, offset + len(block)
        return name.partition(b"\0")[0].partition(b"@")[0].decode("utf-8", "replace")

    def function_at(self, start: int) -> Optional[str]:
        """Name the function that starts at an address. Of aliases, `MPI_Recv` is preferred to `PMPI_Recv`."""
        for table in self._tables:
            names = [
                self._name(table.names + name)
                for name, info, section, value, _ in self._symbols_with(table, 2, start)
                if value == start and section and info & 15 in _FUNCTION_TYPES
            ]
            if names:
                return min(names, key=lambda name: (name.startswith("_"), len(name), name))
        return None

    def variable(self, name: str) -> Optional[int]:
        """Return the address of a symbol, exported or not."""
        wanted = name.encode() + b"\0"
        for table in self._tables:
            for start in range(0, min(table.names_size, _MOST_BYTES), _BLOCK):
                at = self.read(table.names + start, _BLOCK + len(wanted)).find(wanted)
                if at >= 0:
                    for _, _, section, value, _ in self._symbols_with(table, 0, start + at):
                        if section:
                            return value
        return None
