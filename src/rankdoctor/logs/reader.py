"""Reads logs incrementally, a block at a time, in constant memory."""

from collections import defaultdict
from collections.abc import Iterable

from rankdoctor.data.log_marks import Mark
from rankdoctor.data.signatures import Signature
from rankdoctor.logs.catalog import Catalog, compiled
from rankdoctor.logs.finder import LAST_OF_FLOOD, NUMERALS, SMALL, Finder, exception_in
from rankdoctor.logs.ledger import Place
from rankdoctor.logs.paste import undo_paste_damage
from rankdoctor.logs.recorder import Origin, Recorder
from rankdoctor.logs.restarts import Restart, Restarts, ending_of
from rankdoctor.logs.speakers import NOBODY, speaker_of_file
from rankdoctor.logs.tidy import clean, cleanable_length
from rankdoctor.logs.timeline import Timeline, Track
from rankdoctor.logs.window import REACH, Window

BLOCK = 1024 * 1024
_CONTEXT = 128 * 1024
"""This many bytes are kept on each side of a block, for tracebacks and details."""
_MAX_PASTE, _MAX_PASTES = 64 * 1024, 20
_PROGRESS_REACH = {False: 4096, True: _CONTEXT}
"""Progress is searched for this far back from the end of a block (False) and from the end of the log (True)."""
_FLOOD_THRESHOLD = 1000
"""After this many consecutive lines of a pattern that add nothing, only lines of a new shape are read."""
_HITS_BEFORE_FLOOD = 16
"""This many hits of a pattern in each stream are not a part of a flood, however many streams there are."""
_MAX_SHAPES = 200


class _Stream:
    def __init__(self, track: Track) -> None:
        start = track.start
        self.track = track
        self.origin = Origin(start.stream, start.path, speaker_of_file(start.path), 0, track.ledger)
        self.restarts = Restarts(b"")
        self.pending: list[bytes] = []
        self.pending_size = 0
        self.kept = b""
        self.done = 0
        """This many bytes of `kept` have been searched."""
        self.first_line = 1
        self.hits: dict[int, int] = defaultdict(int)


class Reader:
    def __init__(self, catalog: Catalog, small: int = SMALL, ran_again: bool = False) -> None:
        self.timeline = Timeline(catalog)
        self._catalog, self._ran_again = catalog, ran_again
        self._finder = Finder(catalog.patterns, small)
        self._recorder = Recorder(catalog, self.timeline.harmless)
        self._streams: dict[str, _Stream] = {}
        self._stale = [0] * len(catalog.patterns)
        owners = [catalog.owner(pattern) for pattern in catalog.patterns]
        self._mark_kinds = {number: owner.kind for number, owner in enumerate(owners) if isinstance(owner, Mark)}
        self._thinned: set[str] = set()

    def feed(self, path: str, data: bytes) -> None:
        """Add the next bytes of a stream. They may be cut anywhere."""
        if path not in self._streams:
            self._streams[path] = _Stream(self.timeline.open(path))
        stream = self._streams[path]
        for at in range(0, len(data), BLOCK):
            stream.pending.append(data[at : at + BLOCK])
            stream.pending_size += len(stream.pending[-1])
            if stream.pending_size >= BLOCK:
                self._advance(stream, last=False)

    def close(self) -> None:
        """End every open stream."""
        for stream in self._streams.values():
            self._advance(stream, last=True)
        self._streams.clear()

    def _advance(self, stream: _Stream, last: bool) -> None:
        """Search the pending bytes, and keep enough of them as context for the next block."""
        data = b"".join(stream.pending)
        cut = len(data) if last else cleanable_length(data)
        stream.pending = [data[cut:]] if cut < len(data) else []
        stream.pending_size = len(data) - cut
        data = clean(data[:cut])
        if last and not stream.kept and len(data) <= _MAX_PASTE and stream.origin.number < _MAX_PASTES:
            data = undo_paste_damage(data, self._catalog.matching)
        data = stream.kept + data
        if last and data and not data.endswith(b"\n"):
            data += b"\n"
        window = Window(data, stream.first_line)
        if not stream.kept:
            stream.restarts = Restarts(data, self._ran_again, has_one_writer=stream.origin.speaker != NOBODY)
            self._recorder.record_opening(window, stream.origin)
        limit = len(data)
        if not last:
            limit = max(window.bounds(max(limit - _CONTEXT, 0))[0], stream.done)
        self._search(window, stream, stream.done, limit)
        if stream.restarts.has_ended and (restart := stream.restarts.find(window, limit, limit, ())):
            self._begin_attempt(window, stream, restart)
        self._record_work(window, stream, limit, last)
        if last:
            self._recorder.record_ending(window, stream.origin)
            self.timeline.lines += window.number(len(data)) - 1
            self.timeline.close(stream.track, stream.origin.offset + limit)
            return
        keep = max(limit - _CONTEXT, 0)
        stream.kept, stream.done, stream.first_line = data[keep:], limit - keep, window.number(keep)
        stream.origin = stream.origin._replace(offset=stream.origin.offset + keep)
        stream.restarts.moved(keep)

    def _record_work(self, window: Window, stream: _Stream, high: int, last: bool) -> None:
        """Record the progress and losses up to `high`. With `last`, the attempt ends there."""
        origin = stream.origin
        low = max(stream.track.start.offset - origin.offset, 0)
        self._recorder.record_progress(window, origin, max(high - _PROGRESS_REACH[last], low), high)
        self._recorder.record_losses(window, origin, low, high)
        origin.ledger.ends[origin.number] = origin.offset + high
        origin.ledger.partial |= self._thinned

    def _begin_attempt(self, window: Window, stream: _Stream, restart: Restart) -> None:
        origin = stream.origin
        self._record_work(window, stream, restart.at, last=True)
        start = Place(origin.number, origin.offset + restart.at, origin.path, window.number(restart.at), "")
        stream.track.begin(start, restart)
        stream.origin = origin._replace(ledger=stream.track.ledger)
        stream.origin.ledger.passages.floor = start.offset

    def _record(self, window: Window, stream: _Stream, start: int, end: int, numbers: list[int]) -> dict[int, bool]:
        """Record a line in the attempt that it belongs to, and note whether it ends that attempt."""
        if stream.restarts.has_ended:
            text = window.line(start, end).message
            matched = [each for each in numbers if compiled(self._catalog.patterns[each].text).search(text)]
            if restart := stream.restarts.find(window, start, end, self._kinds(matched)):
                self._begin_attempt(window, stream, restart)
        origin = stream.origin
        is_new = self._recorder.record(window, origin, start, end, numbers)
        if is_uncaught := origin.ledger.uncaught_at == origin.offset + start:
            stream.restarts.note_fatal(window, start, end)
        if ending := ending_of(self._kinds(is_new), window.line(start, end).message, is_uncaught):
            stream.restarts.note_ending(ending, end, origin.offset)
        return is_new

    def _kinds(self, numbers: Iterable[int]) -> set[str]:
        return {self._mark_kinds[number] for number in numbers if number in self._mark_kinds}

    def _search(self, window: Window, stream: _Stream, low: int, high: int) -> None:
        # A line too long to be kept whole is searched with an overlap.
        base = low if not low or window.data[low - 1] == ord("\n") else max(low - REACH, 0)
        lines: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, ends in self._finder.find(window.data, base, high).items():
            end = low - 1
            for at in ends:
                if at > end + 1:
                    _, end = bounds = window.bounds(at - 1)
                    lines[bounds].append(number)
        # The finder thins a flood only from the next block on, so this block's is thinned here.
        shapes: dict[int, set[bytes]] = defaultdict(set)
        for index, ((start, end), numbers) in enumerate(sorted(lines.items()), -len(lines)):
            if index < -LAST_OF_FLOOD and max(map(self._stale.__getitem__, numbers)) >= _FLOOD_THRESHOLD:
                shape = window.data[start:end].translate(None, NUMERALS)
                numbers = [
                    each for each in numbers if self._stale[each] < _FLOOD_THRESHOLD or _add_shape(shapes[each], shape)
                ]
            is_new = self._record(window, stream, start, end, numbers) if numbers else {}
            for number in numbers:
                self._count(stream, number, is_new.get(number))

    def _count(self, stream: _Stream, number: int, is_new: bool | None) -> None:
        """Count a hit, and drop or thin a pattern that floods the log. `is_new` is None if it did not match."""
        stream.hits[number] += 1
        if is_new:
            self._stale[number] = 0
        elif stream.hits[number] > _HITS_BEFORE_FLOOD:
            self._stale[number] += 1
        if is_new is not None and number in self._recorder.harmless:
            self._stale[number] = _FLOOD_THRESHOLD
            self._finder.drop(number)
        elif self._stale[number] == _FLOOD_THRESHOLD:
            self._finder.thin(number)
            owner = self._catalog.owner(self._catalog.patterns[number])
            self._thinned.add(owner.id if isinstance(owner, Signature) else owner.kind)


def _add_shape(shapes: set[bytes], shape: bytes) -> bool:
    """Add the shape if it is new and there is room, and return whether it was added."""
    if len(shapes) >= _MAX_SHAPES and shape not in shapes:
        shape = exception_in(shape)
    if shape in shapes or len(shapes) >= 2 * _MAX_SHAPES:
        return False
    shapes.add(shape)
    return True
