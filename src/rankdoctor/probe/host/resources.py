"""Reads free space and resource limits. Every check needs them, so this module must stay small."""

import os
import resource
from typing import List

from .. import Env, Json
from ..context import Context


def room(env: Env, cwd: str) -> Json:
    """Return the rank's `Resources`."""
    with open("/proc/self/status", "rb") as status:
        capabilities = next((line.split()[1] for line in status if line.startswith(b"CapEff")), b"0")
    # The initial user namespace has this inode. Capabilities in any other namespace do not lift a limit.
    users = "/proc/self/ns/user"
    outermost = not os.path.exists(users) or os.stat(users).st_ino == 0xEFFFFFFD
    return {
        "shared": _space("/dev/shm"),
        "working": _space(cwd),
        "temporary": [_space(each) for each in (env.get("TMPDIR"), "/tmp", "/var/tmp") if each],
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "memlock": resource.getrlimit(resource.RLIMIT_MEMLOCK),
        "locks_freely": outermost and bool(int(capabilities, 16) >> 14 & 1),
        "rdma": os.path.isdir("/sys/class/infiniband"),
    }


def spaces(context: Context, directories: List[str]) -> List[Json]:
    """Return the `Space` of each directory."""
    return [_space(directory) for directory in directories]


def _space(path: str) -> Json:
    try:
        disk = os.statvfs(path)
    except OSError as error:
        return {"path": path, "error": error.strerror, "absent": isinstance(error, FileNotFoundError)}
    return {
        "path": path,
        "total": disk.f_blocks * disk.f_frsize,
        "free": (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize,
        "inodes": bool(disk.f_favail or not disk.f_files),
        "writable": os.access(path, os.W_OK),
    }
