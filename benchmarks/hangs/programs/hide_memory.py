"""Covers the files in /proc that Yama would keep from a stranger, for each process named: hide_memory.py PID..."""

import ctypes
import sys
from pathlib import Path

MS_BIND = 4096
cover = Path("/run/unreadable")
cover.touch(mode=0)
mount = ctypes.CDLL(None).mount
for pid in sys.argv[1:]:
    process = Path("/proc", pid)
    for directory in (process, *process.glob("task/*")):
        for path in (directory / "mem", directory / "syscall"):
            if mount(bytes(cover), bytes(path), None, ctypes.c_ulong(MS_BIND), None) and path.exists():
                sys.exit(f"{path} could not be covered")
