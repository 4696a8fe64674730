"""The facts by which hosts are compared."""

import re

from rankdoctor.model.questions import Question

_SIZES = ("memory", "size of /dev/shm", "limit of locked memory")


class Inventory(Question[dict[str, str]], frozen=True):
    """Asks for each fact's value as short text. Facts that a host does not have are omitted."""

    by = "host.inventory:survey"
    answer = dict[str, str]
    about = "how the host compares with the others"


class Mounts(Question[dict[str, str]], frozen=True):
    """Asks for each path whether it is `mounted`, `absent`, `unmounted` or `silent`, or else for its error."""

    by = "host.mounts:states"
    answer = dict[str, str]
    about = "the site's required mounts"
    paths: tuple[str, ...]


class PathStates(Question[dict[str, str]], frozen=True):
    """Asks as `Mounts` does, to learn which paths are `absent`."""

    by = "host.mounts:states"
    answer = dict[str, str]
    about = "the paths among the program's arguments"
    paths: tuple[str, ...]


def alike(name: str, value: str, other: str) -> bool:
    """Return whether two values of a fact are equal. Sizes within a tenth of each other count as equal."""
    sizes = [int(found[0]) for each in (value, other) if name in _SIZES and (found := re.match(r"\d+", each))]
    return value == other or (len(sizes) == 2 and min(sizes) >= 0.9 * max(sizes))
