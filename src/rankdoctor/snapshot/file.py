"""Reads and writes snapshot files. A file is one JSON object, in which equal answers are stored once."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from rankdoctor import __version__
from rankdoctor.model.questions import Question
from rankdoctor.model.views import HostView
from rankdoctor.snapshot.model import Snapshot
from rankdoctor.snapshot.stored_names import NAME_BY_TYPE, TYPE_BY_NAME
from rankdoctor.text.atomic_write import write_whole

FORMAT = 1
MAX_BYTES = 128 << 20
_MARK = "rankdoctor_snapshot"


class SnapshotError(Exception):
    """A snapshot cannot be read or written. The message is for the user."""


class _Answered(msgspec.Struct):
    """A HostView's answers and refusals, as positions in `_Body.questions` and `_Body.values`."""

    answers: list[tuple[int, int]]
    refusals: list[tuple[int, str]]


class _Body(msgspec.Struct):
    snapshot: Snapshot
    """The snapshot without its views' answers."""
    views: list[_Answered]
    questions: list[tuple[str, Any]] = field(name="needs")
    """The stored name and the fields of each question."""
    values: list[Any]


class _Pool:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self._positions: dict[int, int] = {}

    def position(self, item: Any) -> int:
        if id(item) not in self._positions:
            self._positions[id(item)] = len(self.items)
            self.items.append(item)
        return self._positions[id(item)]


def save(snapshot: Snapshot, path: str) -> None:
    """Write a snapshot atomically. Raises SnapshotError."""
    body = _packed(snapshot)
    head = {_MARK: FORMAT, "version": __version__, "sha256": _digest(body)}
    data = json.dumps(head | body, separators=(",", ":")).encode() + b"\n"
    if len(data) > MAX_BYTES:
        raise SnapshotError(f"`{path}` was not written: the snapshot is larger than {MAX_BYTES >> 20} MB")
    try:
        write_whole(path, data)
    except OSError as error:
        raise SnapshotError(f"`{path}` was not written: {error.strerror}") from None


def load(path: str) -> tuple[Snapshot, list[str]]:
    """Return a file's snapshot, and the names of the questions in it that this release cannot read."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SnapshotError(f"cannot read `{path}`: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise SnapshotError(f"`{path}` is larger than {MAX_BYTES >> 20} MB, which no snapshot is")
    not_a_snapshot = SnapshotError(f"`{path}` is not a snapshot; `rankdoctor check --save FILE` writes one")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        cut = SnapshotError(f"`{path}` is damaged: it is cut short, or no longer JSON")
        raise cut if _MARK.encode() in data[:100] else not_a_snapshot from None
    if not isinstance(document, dict) or _MARK not in document:
        raise not_a_snapshot
    number, version, digest = (document.pop(name, None) for name in (_MARK, "version", "sha256"))
    if isinstance(number, int) and number > FORMAT:
        raise SnapshotError(
            f"`{path}` is in format {number}, from a newer rankdoctor ({str(version)[:40]}); "
            f"this one ({__version__}) reads format {FORMAT}, so upgrade it"
        )
    if number != FORMAT or digest != _digest(document):
        raise SnapshotError(f"`{path}` is damaged: it has changed since it was written")
    try:
        return _unpacked(msgspec.convert(document, _Body))
    except (ValueError, IndexError) as error:
        raise SnapshotError(
            f"`{path}`, from rankdoctor {str(version)[:40]}, cannot be read by {__version__}: {error}"
        ) from None


def _digest(body: dict[str, Any]) -> str:
    """Return a checksum of the content that does not depend on the file's layout or encoding."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _views(snapshot: Snapshot) -> list[HostView]:
    return [view for group in snapshot.groups for view in group.probe_result.views]


def _packed(snapshot: Snapshot) -> dict[str, Any]:
    questions, values = _Pool(), _Pool()
    answered = [
        _Answered(
            [(questions.position(question), values.position(value)) for question, value in view.answers.items()],
            [(questions.position(question), why) for question, why in view.refusals.items()],
        )
        for view in _views(snapshot)
    ]
    groups = tuple(
        replace(
            group,
            probe_result=replace(
                group.probe_result, views=[replace(v, answers={}, refusals={}) for v in group.probe_result.views]
            ),
        )
        for group in snapshot.groups
    )
    named = [(NAME_BY_TYPE[type(question)], question) for question in questions.items]
    body = _Body(replace(snapshot, groups=groups), answered, named, values.items)
    packed: dict[str, Any] = msgspec.to_builtins(body, str_keys=True)
    return packed


def _unpacked(body: _Body) -> tuple[Snapshot, list[str]]:
    questions: dict[int, Question[Any]] = {}
    for at, (name, fields) in enumerate(body.questions):
        with suppress(KeyError, msgspec.ValidationError):
            questions[at] = msgspec.convert(fields, TYPE_BY_NAME[name])
    values: dict[tuple[int, int], Any] = {}
    unread = {name for at, (name, _) in enumerate(body.questions) if at not in questions}
    for question, value in {pair for each in body.views for pair in each.answers if pair[0] in questions}:
        try:
            values[question, value] = msgspec.convert(body.values[value], questions[question].answer)
        except msgspec.ValidationError:
            unread.add(body.questions[question][0])
    for view, answered in zip(_views(body.snapshot), body.views, strict=True):
        view.answers = {questions[pair[0]]: values[pair] for pair in answered.answers if pair in values}
        view.refusals = {questions[at]: why for at, why in answered.refusals if at in questions}
    return body.snapshot, sorted(unread)
