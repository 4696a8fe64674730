"""Works out what a sleeping thread waits for.

The wait channel gives the kind of wait, and /proc/locks a lock's holder, with no ptrace permission. The system call's
arguments, which need it, add the file, pipe or socket.
"""

import contextlib
import os
import re
import struct
import time
from typing import Dict, List, Optional, Tuple

from .. import Json
from .procfs import Process, Sockets, read, read_or_empty

_CHANNELS = [
    ("sleep", r"nanosleep"),
    ("futex", r"futex"),
    ("poll", r"(^|_)e?poll|do_select|sys_select"),
    ("child", r"^do_wait$|kernel_wait"),
    ("lock", r"locks_lock|flock|fcntl_setlk|posix_lock|nlmclnt_(block|wait)"),
    ("fifo", r"wait_for_partner|fifo_open"),
    ("pipe", r"pipe_(read|write|wait)"),
    ("socket", r"^(__)?(sk|skb|inet|tcp|unix|sock)_"),
    ("terminal", r"tty_"),
    ("file", r"^(nfs|rpc|ptlrpc|osc|ll|cl|ceph|fuse|xfs|ext4|jbd2|cxi)\d?_|request_wait_answer|io_schedule|folio_wait"),
    ("file", r"wait_on_page|lock_page|balance_dirty_pages"),
]
# From the kernel's syscall_64.tbl and asm-generic/unistd.h. `descriptor` calls take one as their first argument: the
# reads, writes, sends, receives and syncs, connect, accept, flock, fcntl and getdents64.
_SYSTEM_CALLS = {
    "x86_64": {
        "descriptor": (0, 1, 17, 18, 19, 20, 42, 43, 44, 45, 46, 47, 72, 73, 74, 75, 217, 288),
        "path": (2, 4, 6, 21),
        "path_at": (257, 262, 332),
        "poll": (7, 271),
        "wait": (61,),
        "nanosleep": (35,),
        "clock_nanosleep": (230,),
        "select": (23, 270),
    },
    "aarch64": {
        "descriptor": (25, 32, 61, 63, 64, 65, 66, 67, 68, 82, 83, 202, 203, 206, 207, 211, 212, 242),
        "path_at": (48, 56, 79, 291),
        "poll": (73,),
        "wait": (260,),
        "nanosleep": (101,),
        "clock_nanosleep": (115,),
        "select": (72,),
    },
}
_TIMER_ABSTIME = 1
_SHARED_CLOCKS = (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC)


class Waits:
    """Describes the waits of one host's threads, from one reading of its locks, sockets and descriptors."""

    def __init__(self, descriptors: Dict[int, Dict[int, str]], sockets: Sockets) -> None:
        """Take the open descriptors of each of the job's processes, by pid, and the host's sockets."""
        self._descriptors, self._sockets = descriptors, sockets
        self._locks = [line.split() for line in read_or_empty("/proc/locks").splitlines()]
        self.errors: Dict[int, OSError] = {}
        """Why a process's system calls could not be read, by pid."""

    def describe(self, process: Process, tid: int, channel: str) -> Optional[Json]:
        """Return a `Wait`, or None if nothing shows what the thread waits for."""
        kind = next((kind for kind, pattern in _CHANNELS if re.search(pattern, channel)), None)
        try:
            call, arguments = _read_system_call(process, tid)
            target = self._target(process, call, arguments)
            seconds = _read_sleep(process, call, arguments)
            if seconds is not None:
                return {"kind": "sleep", "seconds_left": seconds}
        except OSError as error:
            self.errors[process.pid] = error
            call, arguments, target = "", [], None
        kind = kind or self._kind_of(process, target, channel)
        if kind is None:
            return None
        wait: Json = {"kind": kind}
        if kind == "child":
            children = [child.pid for child in process.children]
            wait["pids"] = [arguments[0]] if call == "wait" and arguments[0] in children else children
        elif kind == "lock":
            wait["pids"], wait["path"] = self._find_lock(process, target)
        elif target and target.startswith("socket:"):
            wait.update(kind="socket", connection=self._sockets.find(process, target))
        elif target:
            wait["path"] = target
            if kind in ("pipe", "fifo") or target.startswith("pipe:"):
                holders = [pid for pid, targets in self._descriptors.items() if target in targets.values()]
                wait["pids"] = [pid for pid in holders if pid != process.pid]
        return wait

    def _target(self, process: Process, call: str, arguments: List[int]) -> Optional[str]:
        descriptors = self._descriptors[process.pid]
        if call == "descriptor":
            return descriptors.get(arguments[0])
        if call == "poll" and arguments[1] == 1:
            # Python reads a socket that has a time-out in this way.
            return descriptors.get(struct.unpack("i", _read_memory(process, arguments[0], 4).ljust(4, b"\xff"))[0])
        if call in ("path", "path_at"):
            address = arguments[1] if call == "path_at" else arguments[0]
            return _read_memory(process, address, 4096).partition(b"\0")[0].decode("utf-8", "replace")
        return None

    def _kind_of(self, process: Process, target: Optional[str], channel: str) -> Optional[str]:
        """Return the kind of a wait in a kernel function that serves several kinds."""
        if target:
            kinds = [("socket", "socket:"), ("pipe", "pipe:"), ("terminal", ("/dev/pts/", "/dev/tty")), ("file", "/")]
            return next((kind for kind, start in kinds if target.startswith(start)), None)  # type: ignore[arg-type]
        # Sockets and terminals both sleep in `wait_woken`.
        targets = self._descriptors[process.pid].values()
        if (
            channel == "wait_woken"
            and targets
            and not any(each.startswith(("/dev/pts/", "/dev/tty")) for each in targets)
        ):
            return "socket"
        return None

    def _find_lock(self, process: Process, path: Optional[str]) -> Tuple[List[int], Optional[str]]:
        """Return the holders and the path of the lock. A waiter's line is `1: -> FLOCK ADVISORY WRITE PID FILE ...`."""
        awaited = next((row[6] for row in self._locks if row[1] == "->" and row[5] == str(process.pid)), None)
        if awaited is None:
            return [], path
        numbers = {row[0] for row in self._locks if row[1] == "->" and row[5] == str(process.pid)}
        holders = [int(row[4]) for row in self._locks if row[0] in numbers and row[1] != "->" and int(row[4]) > 0]
        for number, target in self._descriptors[process.pid].items():
            if path is None and target.startswith("/"):
                with contextlib.suppress(OSError):
                    if os.stat("{}/fd/{}".format(process.directory, number)).st_ino == int(awaited.split(":")[2]):
                        path = target
        return holders, path


def _read_system_call(process: Process, tid: int) -> Tuple[str, List[int]]:
    fields = read("{}/task/{}/syscall".format(process.directory, tid)).split()
    if len(fields) > 6:
        for call, numbers in _SYSTEM_CALLS.get(os.uname().machine, {}).items():
            if int(fields[0]) in numbers:
                return call, [int(field, 16) for field in fields[1:7]]
    return "", []


def _read_sleep(process: Process, call: str, arguments: List[int]) -> Optional[float]:
    """Return the whole seconds for which the call sleeps, or None if it is no sleep."""
    is_deadline = False
    if call == "nanosleep":
        address = arguments[0]
    elif call == "clock_nanosleep":
        address, is_deadline = arguments[2], bool(arguments[1] & _TIMER_ABSTIME)
    elif call == "select" and arguments[0] == 0 and arguments[4]:
        # Before 3.11, Python sleeps by selecting no descriptors.
        address = arguments[4]
    else:
        return None
    data = _read_memory(process, address, 8)
    if len(data) < 8 or (is_deadline and arguments[0] not in _SHARED_CLOCKS):
        return None
    seconds = float(struct.unpack("q", data)[0])
    return max(0, round(seconds - time.clock_gettime(arguments[0]))) if is_deadline else seconds


def _read_memory(process: Process, address: int, size: int) -> bytes:
    with open(process.directory + "/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address) if address < 1 << 63 else b""
