"""Picks the probe's messages out of a launcher's output. The format is in `probe/frames.py`."""

import binascii
import json
import os
import re
import zlib
from collections import defaultdict

import msgspec

from rankdoctor.collect.live.messages import AnyMessage, Hello, Message, ProgramAbsent
from rankdoctor.model.launcher_env import Note

_DECODER = msgspec.json.Decoder(AnyMessage)
_FRAME = re.compile(rb"@rankdoctor:([js]\w*):(\d{1,9}):([\w+/=]*)@ *")
_LISTED = re.compile(rb"@host:(\S+) ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MAX_OTHER_LINES = 200


class Inbox:
    """Collects the messages and notes of one launch, and the start of its other output."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.notes: list[Note] = []
        self._chunks: defaultdict[bytes, dict[int, bytes]] = defaultdict(dict)
        self._said: list[str] = []

    @property
    def said(self) -> str:
        """Return the start of the output that did not come from the probe."""
        return "\n".join(self._said)

    def take(self, line: bytes) -> None:
        """Process one line of the launcher's output."""
        frames = _FRAME.findall(line)
        listed = _LISTED.match(line)
        for name, number, chunk in frames:
            self._chunks[name][int(number)] = chunk
            if not chunk:
                count = len(self.messages)
                self._decode(name, self._chunks.pop(name))
                for message in self.messages[count:]:
                    if listed:
                        message.host = os.fsdecode(listed[1])
        if not frames and line.strip() and len(self._said) < _MAX_OTHER_LINES:
            # A launcher's complaint may quote the probe's arguments.
            text = re.sub(r"[\w+/=]{200,}", "...", os.fsdecode(line).rstrip())
            self._said.append(_COLOUR.sub("", text)[:500])

    def _decode(self, name: bytes, chunks: dict[int, bytes]) -> None:
        """Decode one message. A damaged one is dropped, and its rank is then reported as not having answered."""
        try:
            data = binascii.a2b_base64(b"".join(chunks[number] for number in range(len(chunks))))
            if name.startswith(b"j"):
                self.messages.append(_parse(zlib.decompress(data)))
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


def _parse(text: bytes) -> Message:
    message: Message
    try:
        message = _DECODER.decode(text)
    except msgspec.DecodeError:
        # msgspec is several times faster, but it rejects the lone surrogates that stand for a path's invalid bytes.
        message = msgspec.convert(json.loads(text), AnyMessage)
    return message
