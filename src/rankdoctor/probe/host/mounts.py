"""Tests the file systems that the site requires."""

import os
import re
from typing import Dict, List

from .. import child
from ..context import Context

_PATIENCE = 5
_ENV = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}


def states(context: Context, paths: List[str]) -> Dict[str, str]:
    """Return for each path `mounted`, `absent`, `unmounted`, `silent`, or the error that looking at it gives."""
    return {path: _state(path, min(_PATIENCE, context.seconds / (len(paths) + 1))) for path in paths}


def _state(path: str, seconds: float) -> str:
    # Entering the directory starts an automounter. A child does it, since a dead server never lets it return.
    ran = child.run(["/bin/sh", "-c", 'cd -P "$1" && stat -f . >/dev/null && pwd', "sh", path], _ENV, seconds)
    if ran.status is None:
        return "silent"
    if ran.status != 0:
        return ran.err.strip().rpartition(": ")[2] if os.path.lexists(path) else "absent"
    with open("/proc/mounts", errors="replace") as file:
        mounts = [line.split()[1:3] for line in file]
    points = (re.sub(r"\\040", " ", point) for point, kind in mounts if point != "/" and kind != "autofs")
    inside = ran.out.rstrip("\n") + "/"
    return "mounted" if any(inside.startswith(point + "/") for point in points) else "unmounted"
