"""Recognises a flight-recorder dump by its first bytes. Logs that have none beside them need no more of `dumps`."""

import json
import os
import re

_HEAD_BYTES = 1 << 16
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_KEY = re.compile(rb"pg_config|nccl_comm_state|profiling_name|collective_seq_id")
_JSON = re.compile(r'\s*\{\s*"')
_JSON_KEY = re.compile(r'"(pg_config|nccl_comm_state|profiling_name|collective_seq_id)"\s*:')


def is_dump(path: str) -> bool:
    """Tell whether a file starts like a dump. A pipe does not, since its start would be lost to its real reader."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return starts_like_a_dump(head)


def starts_like_a_dump(head: bytes) -> bool:
    if _PICKLE.match(head):
        return bool(_KEY.search(head))
    if b"{" not in head[:256]:
        return False
    text = head[:_HEAD_BYTES].decode(json.detect_encoding(head), "replace")
    return bool(_JSON.match(text) and _JSON_KEY.search(text))
