"""Matches one line against its candidate patterns, and records the result in the ledger."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import chain, islice, takewhile
from typing import NamedTuple

from rankdoctor.data.log_marks import Mark
from rankdoctor.data.signatures import Signature
from rankdoctor.logs import progress, sieve, tracebacks
from rankdoctor.logs.catalog import Catalog, Pattern, compiled
from rankdoctor.logs.divergence import read_losses
from rankdoctor.logs.ledger import MOST_SPEAKERS, Event, Fields, Ledger, Note, Pace, Place
from rankdoctor.logs.messages import continuation, is_quotation
from rankdoctor.logs.opening import is_named_by_launcher
from rankdoctor.logs.passages import Passage
from rankdoctor.logs.speakers import LOGGED_WARNING, NOBODY, Line, Speaker, speaker_of, time_of
from rankdoctor.logs.tracebacks import Raised
from rankdoctor.logs.window import Window

_NOT_ERRORS = ("roster", "nested", "start", "joined", "restart", "success", "farewell", "shutdown")
_ENDINGS = ("death", "failure", "stop", "cancel")
_DETAIL_LINES = {Signature: 12, Mark: 2}
_LONGEST_FIELD, _LONGEST_LEAD = 300, 220
_PACE_BYTES = 1500
_ERROR_WORDS = re.compile(
    r"(?=[acdefnu])\b(?:error|fatal|abort(?:ed|ing)|failed|failure|cannot|unable to|could not|not found|no such file"
    r"|denied)\b(?![ _=:]*(?:0|rate))"
)
_HARMLESS_WORDS = re.compile(
    r"(?i)warn|\bretry(?:ing| loop)|\binfo\b|\bdebug\b|\b(?:0|no) (?:error|fail)|^\[?[WI]\d* "
    r"|^#.*\w {2,}error(?: {2}|$)|error[ =:]+[\d.]+(?:e-\d+)?%?(?:,|$)"
)
_FIELD = re.compile(r" +Error\w*(?: \w+)?: |Error code: ")


class Origin(NamedTuple):
    """The stream that a window is part of."""

    number: int
    path: str
    speaker: Speaker
    offset: int
    ledger: Ledger
    """This is the ledger of the attempt that is being read."""


class Recorder:
    def __init__(self, catalog: Catalog, harmless: dict[str, Signature]) -> None:
        self._catalog, self._seen_harmless = catalog, harmless
        self.harmless = {
            number
            for number, pattern in enumerate(catalog.patterns)
            if isinstance(owner := catalog.owner(pattern), Signature) and owner.role == "harmless"
        }
        harmless_words = [(_shape(word), number) for number in self.harmless for word in catalog.patterns[number].words]
        self._harmless_candidates = lru_cache(256)(
            lambda shape: {number for word, number in harmless_words if word in shape}
        )
        self._candidates = lru_cache(256)(
            lambda shape, numbers: [each for each in sorted(numbers) if _has_words(shape, catalog.patterns[each])]
        )

    def record(self, window: Window, origin: Origin, start: int, end: int, numbers: list[int]) -> dict[int, bool]:
        """Record the line, and return for each of the patterns that match it whether it added anything."""
        line = window.line(start, end)
        candidates = self._candidates(_shape(f"{line.text}\n"), tuple(numbers))
        matches = {number: found for number in candidates if (found := self._match(number, line))}
        is_new = dict.fromkeys(matches, False)
        if not matches or tracebacks.is_source(window, start, end):
            return is_new
        owners = {number: self._catalog.owner(self._catalog.patterns[number]) for number in matches}
        kinds = {owner.kind for owner in owners.values() if isinstance(owner, Mark)}
        harmless, is_victim = self._is_harmless(line), bool(kinds & {"wait", "victim", "disagree"})
        context = _LineInContext(window, origin, start, end)
        is_new_victim = False
        if is_victim and not harmless and "disagree" not in kinds:
            frames = tracebacks.frames_above(window, start, end)
            if tracebacks.reads_from_child(frames) and (raised := tracebacks.raised_at(window, start, end)):
                return dict.fromkeys(matches, self._record_exception(context, raised, is_victim=False))
            own = "\n".join(f"{frame.path}:{frame.line}" for frame in frames if frame.own)
            is_new_victim = origin.ledger.add_victim(context.speaker(), own)
        signed: set[str] = set()
        for number, owner in owners.items():
            if isinstance(owner, Signature):
                if not harmless and owner.id not in signed and context.follows(owner.before):
                    signed.add(owner.id)
                    is_new[number] = self._record_signature(context, owner, matches[number], is_victim)
            elif not harmless or owner.kind in _NOT_ERRORS:
                is_new[number] = self._record_mark(context, owner, matches[number], bool(signed), is_victim)
                is_new[number] |= is_new_victim
        return is_new

    def record_progress(self, window: Window, origin: Origin, low: int, high: int) -> None:
        """Record the last progress in this range. Which process made it matters only if there was an error."""
        ledger = origin.ledger
        steps = progress.find_last(window, low, high)
        own_errors = (event for event in ledger.events.values() if not event.is_victim)
        tagged = (at for event in own_errors for at, tag in event.last.values() if tag)
        since = min(tagged, default=origin.offset + high) - origin.offset
        if steps and since < steps[""].start and len(ledger.progress) < MOST_SPEAKERS // 10:
            steps |= progress.find_last(window, max(since, low), high, by_process=True)
        for tag, step in steps.items():
            moved = step._replace(start=origin.offset + step.start, end=origin.offset + step.end)
            ledger.progress[origin.number, tag] = moved
        if last := steps.get(""):
            place = _LineInContext(window, origin, *window.bounds(last.end)).place()
            lines = window.data[max(last.end - _PACE_BYTES, low) : last.end + 20] if last.is_live else b""
            ledger.paces[origin.number] = Pace(place._replace(text=place.text[:_LONGEST_FIELD]), lines)

    def record_losses(self, window: Window, origin: Origin, low: int, high: int) -> None:
        """Record whether the losses have turned to NaN by the end of this range, or back to numbers."""
        known = origin.ledger.divergences
        if not (losses := read_losses(window, low, high, origin.number in known)):
            return
        if losses.first_nan is None:
            known.pop(origin.number, None)
        elif losses.follows_number or origin.number not in known:
            place = _LineInContext(window, origin, *window.bounds(losses.first_nan)).place()
            known[origin.number] = place

    def record_opening(self, window: Window, origin: Origin) -> None:
        """Record progress in the first lines of a log. One line is not enough, since it may have been flushed late."""
        origin.ledger.excerpts.keep_edge(window.data, at_end=False)
        if is_named_by_launcher(origin.path):
            return
        for found in islice(progress.COUNTER.finditer(window.data, 0, progress.REACH), 1, 2):
            origin.ledger.first_progress[origin.number] = found.start()

    def record_ending(self, window: Window, origin: Origin) -> None:
        """Record an unrecognised error or a truncated traceback in the last lines of a log."""
        origin.ledger.excerpts.keep_edge(window.data, at_end=True)
        _keep_passage(window, origin, len(window.data))
        at, left, indented = len(window.data) - 1, 4, True
        while at >= 0 and left and len(window.data) - at < progress.REACH and not origin.ledger.unknown_error:
            start, end = window.bounds(at)
            line, at = window.line(start, end), start - 1
            left -= any(map(str.isalpha, line.message))
            indented &= line.message[:1] in ("", " ")
            cut_short = indented and tracebacks.is_frame(line.message)
            if not cut_short and not _has_error_word(line.message):
                continue
            context = _LineInContext(window, origin, start, end)
            looks_like_error = cut_short or not (_HARMLESS_WORDS.search(line.message) or context.ends_a_warning())
            if looks_like_error and not self._is_harmless(line):
                origin.ledger.unknown_error = None if progress.COUNTER.search(window.data, start) else context.place()

    def _match(self, number: int, line: Line) -> re.Match[str] | None:
        text = self._catalog.patterns[number].text
        pattern = compiled(text)
        found = pattern.search(line.message)
        if not found and "^" in text and (stripped := line.message.strip()) != line.message:
            found = pattern.search(stripped)
        return found or (pattern.search(line.text) if len(line.text) > len(line.message) else None)

    def _is_harmless(self, line: Line) -> bool:
        """Return whether the line only quotes something or matches a harmless signature, which is then recorded."""
        harmless = is_quotation(line.message)
        for number in self._harmless_candidates(_shape(f"{line.text}\n")):
            owner = self._catalog.owner(self._catalog.patterns[number])
            if isinstance(owner, Signature) and self._match(number, line):
                self._seen_harmless[owner.id], harmless = owner, True
        return harmless

    def _record_signature(
        self, context: "_LineInContext", signature: Signature, found: re.Match[str], is_victim: bool
    ) -> bool:
        fields = context.fields(found, signature)
        key = context.origin.ledger.key(signature.id, fields.get("subject", ""), exception=False)
        return self._record_event(context, key, signature, None, fields, found[0], is_victim)

    def _record_mark(
        self, context: "_LineInContext", mark: Mark, found: re.Match[str], signed: bool, is_victim: bool
    ) -> bool:
        window, origin, start, end = context
        if mark.kind == "success":
            origin.ledger.last_success[origin.number] = origin.offset + start
        elif mark.kind == "farewell":
            origin.ledger.last_farewell[origin.number] = origin.offset + start
        elif mark.kind == "exception":
            raised = None if signed else tracebacks.raised_at(window, start, end)
            return raised is not None and self._record_exception(context, raised, is_victim)
        elif mark.kind == "restart":
            return True
        elif mark.kind == "traceback" and (last := tracebacks.end_of_traceback(window, start, end)):
            return self._record_exception(_LineInContext(window, origin, *last[:2]), last[2], False)
        elif mark.kind in ("traceback", "failure"):
            accounted = mark.kind == "traceback" and origin.ledger.has_exception
            if accounted or context.is_warning() or ("final" not in mark.fixed and context.survived()):
                return False
        if mark.kind in _ENDINGS:
            _keep_passage(window, origin, start)
        place = context.place(found[0])
        if mark.kind == "death":
            place = place._replace(text=" ".join([place.text, *context.lines_with(mark.details)]))
        return origin.ledger.note(mark.kind, Note(context.speaker(), mark.fixed | context.fields(found, mark), place))

    def _record_exception(self, context: "_LineInContext", raised: Raised, is_victim: bool) -> bool:
        frames = tracebacks.frames_above(context.window, context.start, context.end)
        variant, site = re.sub(r"0x\w+|\d+", "", raised.text)[:60], frames[-1][:2] if frames else None
        key = context.origin.ledger.key(raised.name, variant, True, site)
        return self._record_event(context, key, None, raised, {}, "", is_victim)

    def _record_event(
        self,
        context: "_LineInContext",
        key: tuple[str, str],
        signature: Signature | None,
        raised: Raised | None,
        fields: Fields,
        matched: str,
        is_victim: bool,
    ) -> bool:
        ledger, (window, origin, start, end) = context.origin.ledger, context
        old = ledger.events.get(key)
        survived = (old is None or old.survived) and context.survived()
        # Show the occurrence that ended the job, and prefer one that has a traceback.
        # An exception that was survived or caught long ago may be uncaught this time. One that was caught close by
        # and was not survived is only being raised again.
        was_caught = old and old.raised and not old.trace.uncaught
        is_apart = old is not None and (old.survived or old.first_offset + progress.REACH < origin.offset + start)
        may_be_fatal = bool(was_caught) and is_apart and not is_victim
        if old is None or (old.survived and not survived) or may_be_fatal or (old.count < 4 and not old.trace.frames):
            raised = raised or tracebacks.raised_at(window, start, end)
            trace = context.trace() if raised else tracebacks.Trace()
            is_graver = (old is not None and old.survived and not survived) or (may_be_fatal and trace.uncaught)
            if old is None or (is_graver and not trace.ignored):
                ledger.excerpts.keep_around(window.data, start, origin.number, origin.offset)
                place, time = context.place(matched), time_of(window.line(start, end).text)
                ledger.events[key] = Event(signature, raised, fields, place, time, trace, len(matched), is_victim)
                ledger.events[key].survived = survived or trace.ignored
                ledger.events[key].count = old.count if old else 0
                ledger.events[key].first_offset = old.first_offset if old else place.offset
                if not is_victim:
                    ledger.events[key].continuation = " ".join(text for _, text in continuation(window, start, end))
            elif trace.frames and not old.trace.frames:
                old.raised, old.trace = raised, trace
        event = ledger.events[key]
        event.count += 1
        ledger.has_exception |= event.raised is not None
        if event.trace.uncaught and not event.trace.ignored:
            ledger.uncaught_at = origin.offset + start
        event.last[origin.number] = origin.offset + start, context.progress_tag()
        is_new = ledger.add(event.speakers, context.speaker().filled_from(Speaker(host=fields.get("own_host"))), key[0])
        if "rank" in fields or "host" in fields:
            ranks: list[int | None] = [*parse_number_list(fields.get("rank", ""))]
            for rank in ranks or [None]:
                is_new |= ledger.add(event.accused, Speaker(rank=rank, host=fields.get("host")), key[0])
        return is_new


def _has_words(shape: bytes, pattern: Pattern) -> bool:
    """Return whether a line of this shape has the words that a pattern needs, if it starts with a look-ahead."""
    return all(any(word in shape for word in words) for words in _needed_shapes(pattern))


@cache
def _needed_shapes(pattern: Pattern) -> list[list[bytes]]:
    ahead = sieve.words_ahead(pattern.text)
    needed = (pattern.words, *ahead) if ahead else ()
    return [[*map(_shape, words)] for words in needed if all(map(str.isascii, words))]


def _has_error_word(message: str) -> bool:
    return _ERROR_WORDS.search(message.lower()) is not None


def _keep_passage(window: Window, origin: Origin, at: int) -> None:
    passage = Passage(origin.number, origin.path, origin.offset, window.data, at, window.number(at), [origin.speaker])
    origin.ledger.passages.keep(passage)


def _shape(text: str) -> bytes:
    return text.lower().encode().translate(None, b"0123456789")


def parse_number_list(text: str) -> list[int]:
    """Expand a list such as `0-3,8`, to at most 1024 numbers."""
    spans = re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", text)
    return list(islice(chain.from_iterable(range(int(low), int(high or low) + 1) for low, high in spans), 1024))


class _LineInContext(NamedTuple):
    """One line, with the window and the stream that it is in."""

    window: Window
    origin: Origin
    start: int
    end: int

    def speaker(self) -> Speaker:
        speaker = speaker_of(self.window.line(self.start, self.end))
        if speaker == NOBODY:
            speaker = tracebacks.speaker_of_traceback(self.window, self.start)
        return speaker.filled_from(self.origin.speaker)

    def place(self, matched: str = "") -> Place:
        """Return the line's place. If the line is long, the text leaves out most of what precedes `matched`."""
        window, origin, start, end = self
        text = window.line(start, end).message.strip()
        if matched and (at := text.find(matched)) > _LONGEST_LEAD:
            head, lead = text[: _LONGEST_LEAD // 3].rpartition(" ")[0], text[at - _LONGEST_LEAD // 3 : at]
            text = f"{head} ... {lead.partition(' ')[2]}{text[at:]}".strip()
        return Place(origin.number, origin.offset + start, origin.path, window.number(start), text)

    def fields(self, found: re.Match[str], owner: Signature | Mark) -> Fields:
        fields = _groups(found)
        if owner.details:
            own = self.window.line(self.start, self.end).message
            fields = (
                _first_fields(owner.details, [own, *self._nearby_messages(True, _DETAIL_LINES[type(owner)])]) | fields
            )
        if owner.before:
            fields = _first_fields(owner.before, self._nearby_messages(False, _DETAIL_LINES[Mark])) | fields
        return fields

    def lines_with(self, patterns: tuple[str, ...]) -> list[str]:
        """Return the lines just below that match one of the patterns."""
        lines = self._nearby_messages(True, _DETAIL_LINES[Mark]) if patterns else []
        return [" ".join(line.split()) for line in lines if any(compiled(each).search(line) for each in patterns)]

    def follows(self, patterns: tuple[str, ...]) -> bool:
        """Return whether a line just above matches one of the patterns, or there are no patterns."""
        lines = self._nearby_messages(False, _DETAIL_LINES[Mark]) if patterns else []
        return not patterns or any(compiled(pattern).search(line) for pattern in patterns for line in lines)

    def survived(self) -> bool:
        """Return whether the same process reported progress afterwards."""
        return progress.continues(self.window, self.end, self.progress_tag())

    def trace(self) -> tracebacks.Trace:
        """Return the traceback of the exception on this line."""
        trace = tracebacks.trace_above(self.window, self.start, self.end)
        return trace._replace(ignored=True) if trace.frames and self.is_warning() else trace

    def is_warning(self) -> bool:
        return LOGGED_WARNING.match(self.window.line(self.start, self.end).message) is not None

    def ends_a_warning(self) -> bool:
        """Return whether the line is a field, such as `Error code: 2`, below one of Open MPI's warnings."""
        if not _FIELD.match(self.window.line(self.start, self.end).message):
            return False
        box = takewhile(lambda text: not text.startswith("---"), self._nearby_messages(False, _DETAIL_LINES[Signature]))
        return any(text.startswith("WARNING: ") for text in box)

    def progress_tag(self) -> str:
        """Return the tag that this process's progress lines would have. torch tags its own warnings, but not what the
        program prints.
        """
        line = self.window.line(self.start, self.end)
        return "" if line.message.startswith("[W") else line.tag

    def _nearby_messages(self, forward: bool, count: int) -> list[str]:
        if not forward:
            return [*islice(tracebacks.messages_above(self.window, self.start, self.end), count)]
        return [line.message for _, _, line in islice(self.window.neighbours(self.start, self.end, True), count)]


def _groups(found: re.Match[str]) -> Fields:
    return {name.rstrip("_"): value[:_LONGEST_FIELD] for name, value in found.groupdict().items() if value}


def _first_fields(patterns: Iterable[str], lines: list[str]) -> Fields:
    fields: Fields = {}
    for pattern in patterns:
        if found := next(filter(None, map(compiled(pattern).search, lines)), None):
            fields = _groups(found) | fields
    return fields
