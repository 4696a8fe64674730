"""Reads torch's flight recorder, its ring of recent collectives, from the memory of a live process.

The process needs no preparation and is not paused, and it may be stopped or hold the GIL. The structures are
private to torch, so their layouts come as data (`data/flight_recorder.toml`). A layout is used only if all that it
yields is consistent; otherwise nothing is reported. NCCL's recorder has the same layout as gloo's, but has not been
read from a real job.
"""

import re
import struct
import time
from typing import Dict, Iterator, List, Optional, Set, Tuple

from .. import Json
from .memory import Memory
from .objectfile import MALFORMED, ObjectFile

_ATTEMPTS, _MOST_ENTRIES, _MOST_GROUPS, _MOST_TENSORS = 3, 20000, 4096, 4096
_YEAR_NS = 365 * 86400 * 10**9


def _expect(condition: object) -> None:
    if not condition:
        raise ValueError("the layout does not fit")


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 8], "little")


class _Ring:
    """A FlightRecorder object, as one layout and libstdc++'s containers describe it."""

    def __init__(self, memory: Memory, address: int, layout: Json, dtypes: List[str]) -> None:
        self._memory, self._address, self._dtypes = memory, address, dtypes
        self._fields: Dict[str, int] = layout["recorder"]
        self._entry: Dict[str, int] = layout["entry"]

    def _header(self) -> Tuple[int, ...]:
        data = self._memory.read(self._address, self._fields["group_ranks"])
        _expect(data[0] < 2)
        begin, end = struct.unpack_from("<QQ", data, self._fields["entries"])
        return (begin, end, *(_word(data, self._fields[name]) for name in ("max_entries", "next", "id")))

    def _string(self, data: bytes, address: int, at: int) -> str:
        """Read the std::string at `at` in `data`, which was copied from `address`."""
        pointer, size, capacity = struct.unpack_from("<3Q", data, at)
        if pointer == address + at + 16:
            _expect(size < 16)
            text = data[at + 16 : at + 17 + size]
        else:
            _expect(size <= capacity < 1 << 16)
            text = self._memory.read(pointer, size + 1)
        _expect(text.index(0) == size)
        return text[:-1].decode()

    def _vector(self, data: bytes, at: int, code: str, most: int) -> Tuple[int, ...]:
        begin, end, limit = struct.unpack_from("<3Q", data, at)
        count = (end - begin) // struct.calcsize(code)
        _expect(begin <= end <= limit and count <= most)
        return struct.unpack(f"<{count}{code}", self._memory.read(begin, end - begin))

    def _small_vector(self, data: bytes, address: int, at: int) -> Tuple[int, ...]:
        pointer, size, capacity = struct.unpack_from("<QII", data, at)
        _expect(size <= capacity and size <= 16 * _MOST_TENSORS)
        if pointer == address + at + 16:
            return struct.unpack_from(f"<{size}Q", data, at + 16)
        return self._memory.words(pointer, size)

    def _read_entry(self, data: bytes, address: int) -> Tuple[Json, str]:
        """Return an entry, with the field names of torch's own dump, and the description of its group."""
        at = self._entry
        operation = self._string(data, address, at["profiling_name"])
        created = _word(data, at["time_created"])
        _expect(re.match(r"\w+:", operation) and abs(created - time.time() * 1e9) < _YEAR_NS)
        _expect(data[at["is_p2p"]] < 2 and data[at["retired"]] < 2)
        dimensions = self._small_vector(data, address, at["input_dims"])
        sizes = list(self._small_vector(data, address, at["sizes"]))
        dtypes = self._vector(data, at["input_dtypes"], "B", _MOST_TENSORS)
        _expect(len(dtypes) == len(dimensions) and sum(dimensions) <= len(sizes))
        shapes = []
        for count in dimensions:
            shapes.append(sizes[:count])
            del sizes[:count]
        entry = {
            "record_id": _word(data, 0),
            "group": self._string(data, address, at["group_name"]),
            "collective_seq_id": _word(data, at["collective_seq_id"]),
            "p2p_seq_id": _word(data, at["p2p_seq_id"]),
            "is_p2p": bool(data[at["is_p2p"]]),
            "operation": operation,
            "input_sizes": shapes,
            "input_dtypes": [self._dtypes[code] if code < len(self._dtypes) else f"type {code}" for code in dtypes],
            "time_created_ns": created,
            "retired": bool(data[at["retired"]]),
        }
        return entry, self._string(data, address, at["group_description"])

    def members(self) -> Dict[str, Tuple[str, List[int]]]:
        """Read each group's description and ranks from a std::map, by the group's name."""
        _, _, root, _, _, count = self._memory.words(self._address + self._fields["group_ranks"], 6)
        _expect(count <= _MOST_GROUPS)
        groups, nodes = {}, [root] if root else []
        for _ in range(count):
            address = nodes.pop()
            # A node has its colour, parent and two children, the key (a tuple is stored last item first), the value.
            data = self._memory.read(address, 120)
            nodes += filter(None, struct.unpack_from("<QQ", data, 16))
            ranks = list(self._vector(data, 96, "Q", 1 << 20))
            groups[self._string(data, address, 64)] = self._string(data, address, 32), ranks
        _expect(not nodes)
        return groups

    def _newest_first(self, begin: int, count: int, following: int) -> Iterator[Tuple[bytes, int]]:
        size, left = self._entry["size"], min(count, _MOST_ENTRIES)
        while left:
            following = following or count
            batch = min(left, following, 256)
            following, left = following - batch, left - batch
            address = begin + following * size
            data = self._memory.read(address, batch * size)
            for at in range(len(data) - size, -1, -size):
                yield data[at : at + size], address + at

    def read(self, recent: int) -> Json:
        header = begin, end, capacity, following, total = self._header()
        at = self._entry
        count, remainder = divmod(end - begin, at["size"])
        _expect(not remainder and 0 <= count <= capacity < 1 << 32)
        if count < capacity:
            # torch 2.9 leaves the index of the next entry at 0 until the ring is full.
            _expect(following in (0, count))
            following = count
        _expect(following <= count)
        chosen: Dict[int, Tuple[bytes, int]] = {}
        seen: Set[Tuple[int, int]] = set()
        unfinished = {}
        # `total` starts again from 0 when the recorder is reset, and what is older no longer counts.
        for number, (data, address) in zip(range(total - 1, -1, -1), self._newest_first(begin, count, following)):
            if _word(data, 0) != number:
                # A running job overwrites the oldest entries meanwhile.
                _expect(_word(data, 0) > number and (_word(data, 0) - number) % capacity == 0 and chosen)
                break
            stream = _word(data, at["group_id"]), data[at["is_p2p"]]
            if number >= total - recent or stream not in seen:
                chosen[number] = data, address
                seen.add(stream)
            if not data[at["retired"]]:
                unfinished[stream] = number, (data, address)
        chosen.update(unfinished.values())
        entries = [self._read_entry(*chosen[number]) for number in sorted(chosen)]
        later = self._header()
        if later != header:
            # An entry that was overwritten after it was copied points to memory that has been freed.
            _expect(later[0] == begin)
            entries = [each for each in entries if each[0]["record_id"] > later[-1] - capacity]
        _expect(entries or not total)
        # gloo files every group under the name "" with ranks counted from 0, which says nothing about any of them.
        known: Dict[str, Tuple[str, Optional[List[int]]]] = {entry["group"]: (text, None) for entry, text in entries}
        known.update((name, group) for name, group in self.members().items() if name)
        groups = [{"name": name, "description": text, "members": ranks} for name, (text, ranks) in known.items()]
        return {"recorded": total, "groups": groups, "entries": [entry for entry, _ in entries]}


class Recorder:
    """Reads flight recorders. Keep one for all the ranks of a node, since it remembers where the symbols are."""

    def __init__(self, layouts: Json) -> None:
        self._layouts = layouts
        self._files: Dict[object, ObjectFile] = {}
        self._symbols: Dict[ObjectFile, Optional[int]] = {}

    def read(self, pid: int, recent: int = 64) -> List[Json]:
        """Return a record for each backend that has recorded something; none for a process without torch.

        In torch 2.9 and 2.10, gloo records nothing unless TORCH_FR_BUFFER_SIZE is set.

        Its entries are the last `recent`, and each group's newest and oldest unfinished, oldest first. A group's
        `members` are None where torch does not record them, as with gloo. Raises OSError with the reason if a
        recorder cannot be read.
        """
        memory, records = Memory(pid), []
        for backend in self._layouts["backends"]:
            try:
                address = self._find(memory, backend)
            except MALFORMED as error:
                raise OSError(f"{backend['library']} could not be read: {error}") from None
            if address:
                record = self._read_ring(memory, address, recent)
                if record["recorded"]:
                    records.append({"backend": backend["name"], **record})
        return records

    def _find(self, memory: Memory, backend: Json) -> int:
        """Return the address of a backend's recorder, or 0 if the process has not made one."""
        mappings = memory.mappings_named("/" + backend["library"])
        if not mappings:
            return 0
        file = memory.object_file(mappings[0], self._files)
        if file not in self._symbols:
            self._symbols[file] = file.variable(backend["symbol"])
        symbol = self._symbols[file]
        if symbol is None:
            raise OSError(f"{backend['library']} has no symbol for the flight recorder: it is stripped, or too old")
        return memory.words(mappings[0].start - file.address_of(mappings[0].offset) + symbol, 1)[0]

    def _read_ring(self, memory: Memory, address: int, recent: int) -> Json:
        for _ in range(_ATTEMPTS):
            for layout in self._layouts["layouts"]:
                try:
                    return _Ring(memory, address, layout, self._layouts["dtypes"]).read(recent)
                except MALFORMED:
                    continue
            time.sleep(0.002)  # The process may have been in the middle of adding an entry.
        raise OSError("the flight recorder of this version of torch has an unknown layout")
