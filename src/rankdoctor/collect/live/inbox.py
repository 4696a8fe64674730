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
        self._first_envs: dict[str, dict[str, str]] = {}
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
                count = len(self.messages)
                self._decode(name, self._chunks.pop(name))
                if listed := _LISTED.match(line):
                    for message in self.messages[count:]:
                        message.host = os.fsdecode(listed[1])
        if not frames and line.strip() and len(self._said) < _MAX_OTHER_LINES:
            # A launcher's complaint may quote the probe's arguments.
            text = re.sub(r"[\w+/=]{200,}", "...", os.fsdecode(line).rstrip())
            self._said.append(_COLOUR.sub("", text)[:500])

    def _decode(self, name: bytes, chunks: dict[int, bytes]) -> None:
        """Decode one message. A damaged one is dropped, and its rank is then reported as not having answered."""
        try:
            data = binascii.a2b_base64(b"".join([chunks[number] for number in range(len(chunks))]))
            if name.startswith(b"j"):
                self.messages.append(self._parse(zlib.decompress(data)))
                return
            kind, host, rest = os.fsdecode(data).split("\0", 2)
            if kind == "bare":
                cwd, word, found, *entries = rest.split("\0")
                env = dict(entry.split("=", 1) for entry in entries if "=" in entry)
                self.messages.append(Hello(host, cwd, key="", env=env))
                if word and not found:
                    self.messages.append(ProgramAbsent(host, word))
            else:
                subject, checksum, activates, shell, text = [*rest.split("\0", 4), "", "", ""][:5]
                self.notes.append(Note(kind, host, subject, checksum, bool(activates), shell, text))
        except (KeyError, ValueError, zlib.error, msgspec.ValidationError):
            return

    def _parse(self, text: bytes) -> Message:
        message: Message
        try:
            is_answer = text.find(b'"type": "answer"', 0, 1000) >= 0
            message = self._parse_answer(text) if is_answer else _DECODER.decode(text)
        except msgspec.DecodeError:
            # msgspec is several times faster, but it rejects the lone surrogates that stand for a path's invalid bytes.
            message = msgspec.convert(json.loads(text), AnyMessage)
        if isinstance(message, Hello) and message.env:
            self._keep_differences(message)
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

    def _keep_differences(self, hello: Hello) -> None:
        """Reduce a rank's environment to what differs from that of its host's first rank, if the names are the same."""
        first = self._first_envs.setdefault(hello.host, hello.env)
        if first is not hello.env and len(first) == len(hello.env):
            changed = {name: value for name, value in hello.env.items() if first.get(name) != value}
            if changed.keys() <= first.keys():
                hello.env, hello.base = changed, first
