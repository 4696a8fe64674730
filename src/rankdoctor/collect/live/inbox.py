"""Picks the probe's messages out of a launcher's output. The format is in `probe/frames.py`."""

import binascii
import json
import os
import re
import zlib
from collections import defaultdict
from functools import lru_cache
from typing import Any

import msgspec

from rankdoctor.collect.live.messages import AnyMessage, Hello, Message, ProgramAbsent
from rankdoctor.model.launcher_env import Note

_DECODER = msgspec.json.Decoder(AnyMessage)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_FRAME = re.compile(rb"@rankdoctor:([js]\w*):(\d{1,9}):([A-Za-z0-9_+/=]*)@")
_LISTED = re.compile(rb"@host:(\S+) ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MAX_OTHER_LINES = 200


class Inbox:
    """Collects the messages and notes of one launch, and the start of its other output.

    What ranks and hosts have in common is kept once, so answers may share parts of their values.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.notes: list[Note] = []
        self._chunks: defaultdict[bytes, dict[int, bytes]] = defaultdict(dict)
        self._said: list[str] = []
        self._bases: dict[str, dict[str, str]] = {}
        self._awaiting_base: defaultdict[str, list[Hello]] = defaultdict(list)
        self._decode_once = lru_cache(256)(msgspec.json.decode)

    @property
    def said(self) -> str:
        """Return the start of the output that did not come from the probe."""
        return "\n".join(self._said)

    def take(self, line: bytes) -> None:
        """Process one line of the launcher's output."""
        frames = _FRAME.findall(line)
        for name, number, chunk in frames:
            self._chunks[name][int(number)] = chunk
            if not chunk:
                listed = _LISTED.match(line)
                for message in self._decode(name, self._chunks.pop(name)):
                    if listed:
                        message.host = os.fsdecode(listed[1])
                    self._add(message)
        if not frames and line.strip() and len(self._said) < _MAX_OTHER_LINES:
            # A launcher's complaint may quote the probe's arguments.
            text = re.sub(r"[\w+/=]{200,}", "...", os.fsdecode(line).rstrip())
            self._said.append(_COLOUR.sub("", text)[:500])

    def _add(self, message: Message) -> None:
        """Keep a message. A hello counts only when the rank's whole environment has come."""
        if not isinstance(message, Hello) or not message.base_name:
            self.messages.append(message)
            return
        name = message.base_name
        self._awaiting_base[name].append(message)
        if message.base is not None:
            self._bases.setdefault(name, message.base)
        if name in self._bases:
            for hello in self._awaiting_base.pop(name):
                hello.base = self._bases[name]
                self.messages.append(hello)

    def _decode(self, name: bytes, chunks: dict[int, bytes]) -> list[Message]:
        """Decode one message. A damaged one is dropped, and its rank is then reported as not having answered."""
        try:
            data = binascii.a2b_base64(b"".join([chunks[number] for number in range(len(chunks))]))
            if name.startswith(b"j"):
                return [self._parse(zlib.decompress(data))]
            kind, host, rest = os.fsdecode(data).split("\0", 2)
            if kind == "bare":
                cwd, word, found, *entries = rest.split("\0")
                env = dict(entry.split("=", 1) for entry in entries if "=" in entry)
                hello = Hello(host, cwd, key="", env=env)
                return [hello, ProgramAbsent(host, word)] if word and not found else [hello]
            subject, checksum, activates, shell, text = [*rest.split("\0", 4), "", "", ""][:5]
            self.notes.append(Note(kind, host, subject, checksum, bool(activates), shell, text))
        except (KeyError, ValueError, zlib.error, msgspec.ValidationError):
            pass
        return []

    def _parse(self, text: bytes) -> Message:
        message: Message
        try:
            is_answer = text.find(b'"type": "answer"', 0, 1000) >= 0
            message = self._parse_answer(text) if is_answer else _DECODER.decode(text)
        except msgspec.DecodeError:
            # msgspec is several times faster, but it rejects the lone surrogates that stand for a path's invalid bytes.
            message = msgspec.convert(json.loads(text), AnyMessage)
        return message

    def _parse_answer(self, text: bytes) -> Message:
        """Decode an answer field by field, since equal hosts still differ in some fields, such as their free space."""
        fields = _FIELDS.decode(text)
        encoded = bytes(fields.pop("value", b"null"))
        value: Any
        if encoded.startswith(b"{"):
            value = {name: self._decode_once(bytes(each)) for name, each in _FIELDS.decode(encoded).items()}
        else:
            value = self._decode_once(encoded)
        others = {name: msgspec.json.decode(each) for name, each in fields.items()}
        message: Message = msgspec.convert(others | {"value": value}, AnyMessage)
        return message
