"""Takes each dump's rank and host from its path, since a dump does not say whose it is.

torch appends the rank to a prefix that the user chooses, and people who write dumps themselves name them freely:
`comm_lib_trace_rank_3`, `_dump_3`, `rank_3_trace.json`, `gpu02/nccl_trace_rank_3`, `fr_gpu02_3.pkl`, `rank3/trace`.
"""

import os
import re
from collections.abc import Collection

_EXTENSION = re.compile(r"\.[A-Za-z]+$")
_LABELLED = re.compile(r"(?<!local)(?<!local[_-])(?<!node)(?<!node[_-])rank[ _=-]?(\d+)", re.IGNORECASE)
_NUMBER = re.compile(r"(\d+)")
_HOST = re.compile(r"[A-Za-z][A-Za-z0-9.-]*")


class UnclearNames(Exception):
    """The names do not tell which rank wrote which dump."""


def stem(path: str) -> str:
    """Return the path without an extension such as `.json`."""
    return _EXTENSION.sub("", path)


def pattern(path: str) -> str:
    """Return what the names of one set of dumps have in common."""
    return _NUMBER.sub("0", path)


def ranks_and_hosts(paths: Collection[str], size: int | None) -> dict[str, tuple[int, str]]:
    """Return each path's rank, and its host or "". `size` is the number of ranks, if the dumps say it."""
    places = {path: _rank_place(path, paths) for path in paths}
    digits = {path: path[start:end] for path, (start, end) in places.items()}
    if size is not None and len(digits) == size > 1:
        # A prefix that ends in a job id runs into the rank.
        common = min(map(len, digits.values())) - 1
        if {text[common:] for text in digits.values()} == set(map(str, range(size))):
            digits = {path: text[common:] for path, text in digits.items()}
    hosts = _hosts({path: stem(path[:start] + path[end:]) for path, (start, end) in places.items()})
    return {path: (int(digits[path]), hosts.get(path, "")) for path in paths}


def _rank_place(path: str, paths: Collection[str]) -> tuple[int, int]:
    """Find the rank: after the word `rank` in the file's name, else its last number, else in its directory's name."""
    name = path.rfind(os.sep) + 1
    directory = path.rfind(os.sep, 0, max(name - 1, 0)) + 1
    end = len(stem(path))
    candidates = list(_LABELLED.finditer(path, name, end))
    if not candidates and all(os.path.basename(other) == path[name:] for other in paths):
        candidates = list(_LABELLED.finditer(path, directory, name))
    candidates = candidates or list(_NUMBER.finditer(path, name, end))
    if not candidates:
        raise UnclearNames(f"the name of {path} does not say which rank wrote it; rename it to end in `rank_N`")
    return candidates[-1].span(1)


def _hosts(rests: dict[str, str]) -> dict[str, str]:
    """Take the host from the one word in which the paths differ, once their ranks are left out."""
    words = [re.split(r"[/_]", rest) for rest in rests.values()]
    if len({len(each) for each in words}) != 1:
        return {}
    differing = [column for column in zip(*words, strict=True) if len(set(column)) > 1]
    if len(differing) != 1 or not all(_HOST.fullmatch(word) and "rank" not in word for word in differing[0]):
        return {}
    return dict(zip(rests, differing[0], strict=True))
