"""Tells from the name of a log which job wrote it."""

import os
import re

_COMPRESSION = re.compile(r"\.(?:gz|zst|xz|bz2)$")
_ID = re.compile(
    r"slurm[-_.](?P<slurm>\d+(?:_\d+)?)\.[a-z]+$|\.[oe](?P<pbs>\d+(?:[.-]\d+)?)$"
    r"|(?:^|[-_.])(?P<named>[1-9]\d{3,8}(?:_\d+)?)(?:\.[a-z][\w-]*)?\.(?:(?:std)?(?:out|err)|OU|ER)$"
)
_OF_A_PROCESS = re.compile(r"(?i)(?:rank|task|worker|node|proc|pid|rsl|@)[-_.]?\d|worker-[0-9a-f]{20}")
_STREAM_SUFFIX = re.compile(r"(?:std)?(?:out|err)(?:put|or)?(?:\.log|\.txt)?$|(?<=\.)[oe](?=[\d.-]+$)")


def without_compression(path: str) -> str:
    """Return the path without a suffix such as `.gz`."""
    return _COMPRESSION.sub("", path)


def job_id(path: str) -> str:
    """Return the job id in a name such as `slurm-4711_3.out`, `train.o4711` or `train-4711.err`, or else ""."""
    name = without_compression(os.path.basename(path))
    found = _ID.search(name)
    if not found or (found["named"] and _OF_A_PROCESS.search(name)):
        return ""
    return found[found.lastgroup or 0]


def shared_name(path: str) -> str:
    """Return the part of a path that a process's output and error files have in common."""
    return _STREAM_SUFFIX.sub("", without_compression(path))
