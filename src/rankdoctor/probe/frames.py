"""Sends answers as numbered lines on standard error that survive prefixes, banners and other ranks' lines.

A line is `@rankdoctor:ID:NUMBER:CHUNK@`, and an empty chunk ends a message. The chunks are base64: of
compressed JSON when ID starts with `j`, and of NUL-separated fields, from plain `sh`, when it starts with `s`.
Lines are padded to 512 bytes, since launchers forward a rank's pipe in blocks that are multiples of that, and
would otherwise cut a line in two around another rank's block.
"""

import binascii
import json
import os
import zlib

from . import Json

_CHUNK = 468

SH_SAY = (
    "say() ( PATH=/usr/bin:/bin:$PATH; unset LD_PRELOAD LD_LIBRARY_PATH; n=0; "
    "read i </proc/sys/kernel/random/uuid; "
    '{ printf "%s\\0" "$1" "$(uname -n)"; cat; } | { base64 -w 468; echo; } | while read l; do '
    'printf "%-511s\\n" "@rankdoctor:s${i##*-}:$n:$l@"; n=$((n+1)); done >&2 ); '
)
"""This defines `say KIND`, which sends KIND, the host name and its input. For tcsh, it is one line with no `!`."""


def send(message: Json) -> None:
    """Send a message. The probe is started with the rank's standard error as its own standard output."""
    text = binascii.b2a_base64(zlib.compress(json.dumps(message).encode()), newline=False).decode()
    name = os.urandom(6).hex()
    chunks = [text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK)]
    for number, chunk in enumerate([*chunks, ""]):
        os.write(1, "@rankdoctor:j{}:{}:{}@".format(name, number, chunk).ljust(511).encode() + b"\n")
