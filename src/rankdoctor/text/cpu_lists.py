"""Sets of CPUs, as Linux and `taskset` write them."""

import re
from functools import lru_cache

_MOST_CPUS = 1 << 14


@lru_cache(maxsize=1024)
def parse_cpu_list(text: str) -> frozenset[int]:
    """Return the CPUs of a list such as `0-3,8` or `0-6:2`, or none if the text is anything else."""
    cpus: set[int] = set()
    for part in text.replace(",", " ").split():
        found = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5})(?::([1-9]\d{0,4}))?)?", part, re.ASCII)
        if not found or int(found[2] or found[1]) >= _MOST_CPUS:
            return frozenset()
        cpus.update(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return frozenset(cpus)


@lru_cache(maxsize=1024)
def mask_as_list(mask: str) -> str:
    """Return a hexadecimal mask such as `0x10f` as a list such as `0-3,8`, or "" if the text is anything else."""
    if not re.fullmatch(r"(0x)?[0-9a-fA-F]{1,4096}", mask):
        return ""
    runs = (run.span() for run in re.finditer("1+", f"{int(mask, 16):b}"[::-1]))
    return ",".join(str(start) if end == start + 1 else f"{start}-{end - 1}" for start, end in runs)
