"""Keeps a child from changing files, with Landlock and seccomp. Neither needs root.

Landlock refuses to write, create, remove, rename, link or truncate outside the given places. It does not cover a
file's mode, owner, times or attributes, so a seccomp filter makes those calls do nothing. A second filter reports
each attempt to write, which is how a failure that confinement caused is told from one of the job's own.
See https://docs.kernel.org/userspace-api/landlock.html and seccomp_unotify(2).
"""

import _thread
import contextlib
import os
import re
import select
import socket
import struct
from functools import lru_cache
from typing import Any, List, Optional, Tuple

# The columns of the tables below are x86-64 and AArch64, and -1 marks a call that does not exist.
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine, -1)
_SECCOMP = (317, 277)[_COLUMN]
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
# The families of chmod, chown, utime, setxattr and removexattr; and truncate, which Landlock's ABI 3 first covers.
_IGNORED = (
    (76, 90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452, 463, 466, 469),
    (5, 6, 7, 14, 15, 16, 45, 52, 53, 54, 55, 88, 452, 463, 466, 469),
)[_COLUMN]
# For each call: what it does, whether a directory's descriptor precedes each path, and which arguments are paths.
_WRITES = {
    numbers[_COLUMN]: rest
    for numbers, *rest in (
        ((2, -1), "open", False, [0]),
        ((257, 56), "open", True, [1]),
        ((85, -1), "creat", False, [0]),
        ((83, -1), "make", False, [0]),  # mkdir
        ((258, 34), "make", True, [1]),
        ((259, 33), "make", True, [1]),  # mknodat
        ((88, -1), "make", False, [1]),  # symlink
        ((266, 36), "make", True, [2]),
        ((84, -1), "remove", False, [0]),  # rmdir
        ((87, -1), "remove", False, [0]),  # unlink
        ((263, 35), "remove", True, [1]),
        ((82, -1), "move", False, [0, 1]),  # rename
        ((264, 38), "move", True, [1, 3]),
        ((316, 276), "move", True, [1, 3]),
        ((86, -1), "move", False, [0, 1]),  # link
        ((265, 37), "move", True, [1, 3]),
    )
}  # type: Any
# Landlock's rights to change files, by ABI: 2 adds moves between directories, and 3 adds truncation.
_RIGHTS = (0, 0x1FF2, 0x3FF2, 0x7FF2)
_FILE_RIGHTS = 0x4002
# A Python that was built against old headers, as conda's are, lacks these two names.
_O_PATH, _MSG_CMSG_CLOEXEC = 0o10000000, 0x40000000
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
# Landlock also keeps a child out of other processes, and before ABI 2 from moving files between its own directories.
_DENIED = r"Operation not permitted|Invalid cross-device link|process_vm_\w+|errno = 1\b|/proc/\d+/fd"

_Instruction = Tuple[int, int, int, int]


@lru_cache(None)
def landlock_abi() -> int:
    """Return the version of Landlock that can be used here, or 0 if a child cannot be confined."""
    try:
        return max(_call(_CREATE_RULESET, 0, 0, 1), 0) if _COLUMN >= 0 else 0
    except ImportError:  # this Python has no ctypes
        return 0


class Confinement:
    """One child's confinement. It may write beneath `writable`, and `enter` is its `preexec_fn`."""

    def __init__(self, writable: List[str]) -> None:
        self._writable = writable
        #: The first path that the child was kept from writing.
        self.refused = ""
        #: False where attempts cannot be reported, as in a container that has a seccomp listener of its own.
        self.is_watched = False
        if landlock_abi():
            ours, self._theirs = socket.socketpair()
            _thread.start_new_thread(self._watch, (ours,))

    def enter(self) -> None:
        abi = landlock_abi()
        if not abi:
            return
        rights = _RIGHTS[min(abi, 3)]
        ruleset = _call(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)
        for path in self._writable:
            with contextlib.suppress(OSError):
                granted = rights if os.path.isdir(path) else rights & _FILE_RIGHTS
                _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, os.open(path, _O_PATH)), 0)
        ignoring = [step for number in _IGNORED for step in ((_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ERRNO))]
        reporting: List[_Instruction] = []
        for number, (action, _, paths) in _WRITES.items():
            if action == "open":
                flags = [(_IF_EQUAL, 0, 5, number), (_LOAD, 0, 0, 24 + 8 * paths[0])]
                allow = (_RETURN, 0, 0, _ALLOW)
                # Before ABI 3, O_TRUNC empties a file that is opened for reading alone.
                ignoring += [*flags, (_IF_ANY_BIT, 2, 0, 3), (_IF_ANY_BIT, 0, 1, os.O_TRUNC)]
                ignoring += [(_RETURN, 0, 0, _ERRNO | 13), allow]
                flags[0] = (_IF_EQUAL, 0, 4, number)
                reporting += [*flags, (_IF_ANY_BIT, 0, 1, 3 | os.O_CREAT), (_RETURN, 0, 0, _NOTIFY), allow]
            else:
                reporting += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _NOTIFY)]
        # PR_SET_NO_NEW_PRIVS is what lets an ordinary user do this.
        if _call((157, 167)[_COLUMN], 38, 1, 0, 0, 0) or _call(_RESTRICT_SELF, ruleset, 0) or _filter(ignoring, 0):
            raise OSError("the trial could not be sandboxed")
        listener = _filter(reporting, 8)  # SECCOMP_FILTER_FLAG_NEW_LISTENER
        if listener >= 0:
            self._theirs.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))])

    def hindrance(self, output: str) -> str:
        """Say how confinement may have made the child fail, given its output; or return "" if it did not."""
        if self.refused:
            return "it tries to write `{}`, which a trial may not change".format(self.refused)
        denied = re.search(_DENIED if self.is_watched else _DENIED + "|(?<!object file: )Permission denied", output)
        return (
            "it failed with `{}`, perhaps because trials are sandboxed".format(denied.group())
            if denied and landlock_abi()
            else ""
        )

    def _watch(self, channel: socket.socket) -> None:
        import fcntl

        with channel:
            received = channel.recvmsg(1, 64, _MSG_CMSG_CLOEXEC)[1]
        if not received:
            return
        self.is_watched = True
        (listener,), poll = struct.unpack("i", received[0][2]), select.poll()
        poll.register(listener, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            with contextlib.suppress(OSError):  # the child may end at any point
                notice = bytearray(80)
                fcntl.ioctl(listener, _RECEIVE, notice)
                name, pid, number, *arguments = struct.unpack("QI4xi12x6Q", notice)
                with contextlib.suppress(OSError, ValueError):
                    self.refused = self.refused or self._refusal(pid, number, arguments) or ""
                # The call continues, and Landlock decides.
                fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", name, 0, 0, 1)))
        os.close(listener)

    def _refusal(self, pid: int, number: int, arguments: List[int]) -> Optional[str]:
        """Return the path of a call, if the job could write there and this child cannot."""
        action, has_directory, paths = _WRITES[number]
        for at in paths:
            with open("/proc/{}/mem".format(pid), "rb", 0) as memory:
                path = os.fsdecode(os.pread(memory.fileno(), 4096, arguments[at]).partition(b"\0")[0])
            descriptor = arguments[at - 1] & 0xFFFFFFFF
            start = "fd/{}".format(descriptor) if has_directory and descriptor < 1 << 31 else "cwd"
            if path.startswith(("/proc/", "/dev/std", "/dev/fd/")):
                continue
            path = os.path.realpath(os.path.join("/proc/{}/{}".format(pid, start), path))
            exists = os.path.exists(path)
            if action == ("make" if exists else "remove"):
                continue  # It fails for the job too.
            changed = path if exists and action in ("open", "creat") else os.path.dirname(path)
            if os.access(changed, os.W_OK) and not any((path + "/").startswith(each + "/") for each in self._writable):
                return path
        return None


def _call(*arguments: Any) -> int:
    import ctypes

    return int(ctypes.CDLL(None).syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def _filter(steps: List[_Instruction], flags: int) -> int:
    """Install a seccomp filter whose steps start with the call's number loaded."""
    import ctypes

    steps = [(_LOAD, 0, 0, 0), *steps, (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBi", *step) for step in steps))
    return _call(_SECCOMP, 1, flags, struct.pack("HP", len(steps), ctypes.addressof(code)))
