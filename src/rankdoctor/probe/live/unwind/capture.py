"""Copies a thread's registers and stack, with no pause if it is blocked and a very short one if it is running.

A ptrace stop makes some blocked system calls fail with EINTR (`epoll_wait`, `semop`, a socket with a time-out;
see signal(7)) and cuts a blocked write short. A blocked thread is therefore read from /proc, which gives only its
stack pointer and program counter. One risk is left: a running thread that enters such a call in the microseconds
between the last look at it and the interrupt sees what it would see after Ctrl-Z and `fg`.
"""

import ctypes
import errno
import os
import stat
import struct
import time
from typing import Dict, FrozenSet, Iterable, List, NamedTuple, Optional, Set, Tuple

from ..memory import Memory
from ..objectfile import Descriptor
from ..procfs import read_fields
from .cfi import Registers

_PTRACE_DETACH, _PTRACE_GETSIGINFO, _PTRACE_GETREGSET = 17, 0x4202, 0x4204
_PTRACE_SEIZE, _PTRACE_INTERRUPT, _PTRACE_EVENT_STOP, _NT_PRSTATUS = 0x4206, 0x4207, 128, 1
_PAGE, _NEAR_BYTES, _RED_ZONE = 4096, 1 << 16, 128
_STOP_SECONDS = 1.0
_SEIZE_ATTEMPTS = 3


class Architecture(NamedTuple):
    order: Tuple[int, ...]  # where each DWARF register is in NT_PRSTATUS
    stack_pointer: int
    program_counter: int
    address_mask: int  # removes the signature that pointer authentication puts in a return address
    read_call: int
    # The calls that the kernel resumes unseen after a stop: futex, the sleeps, poll, select, the waits for a
    # child or a signal, the file locks, and open.
    resumed_calls: FrozenSet[int]


ARCHITECTURES = {
    "x86_64": Architecture(
        (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16),
        7,
        16,
        (1 << 64) - 1,
        0,
        frozenset((202, 35, 230, 219, 7, 271, 23, 270, 61, 247, 34, 130, 72, 73, 2, 257)),
    ),
    "aarch64": Architecture(
        tuple(range(33)), 31, 32, (1 << 48) - 1, 63, frozenset((98, 101, 115, 128, 73, 72, 260, 95, 133, 25, 32, 56))
    ),
}

# PyDLL keeps the interpreter's lock during a call, so that no other thread of the probe can prolong a pause.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Snapshot:
    """The registers, the innermost 64 KiB of the stack, and any further pages that were asked for.

    A word that was not copied is read from the live process, and its page is noted in `missed`.
    """

    def __init__(self, memory: Memory, registers: Registers, stack_pointer: int, pages: Iterable[int]) -> None:
        self.registers, self._memory = registers, memory
        self.missed: Set[int] = set()
        self._start, self._near = stack_pointer, b""
        mapping = memory.mapping_at(stack_pointer)
        if mapping:
            self._start = max(mapping.start, stack_pointer - _RED_ZONE)
            self._near = memory.read(self._start, min(_NEAR_BYTES, mapping.end - self._start))
        self._pages: Dict[int, bytes] = {page: memory.read(page, _PAGE) for page in pages}

    def word(self, address: int) -> int:
        data, at = self._near, address - self._start
        if not 0 <= at <= len(data) - 8:
            at = address % _PAGE
            page = address - at
            if page not in self._pages:
                mapping = self._memory.mapping_at(page)
                # A corrupt stack may point anywhere, and reading a device's memory can have effects.
                if not mapping or mapping.permissions[::3] != "rp":
                    raise KeyError(address)
                self._pages[page] = self._memory.read(page, _PAGE)
                self.missed.add(page)
            data = self._pages[page]
        return int.from_bytes(data[at : at + 8], "little")


class Thread:
    """One thread of another process.

    Use it from a thread that then ends: the kernel detaches from a tracee when its tracer ends, and that is the
    only way to let go of one that never stopped. For the same reason, killing the probe leaves nothing stopped.
    """

    def __init__(self, memory: Memory, tid: int, architecture: Architecture) -> None:
        self._memory, self._tid, self._architecture = memory, tid, architecture
        self._task = f"{memory.proc}/task/{tid}"
        self._syscall = Descriptor(self._task + "/syscall")
        self.paused = 0.0

    def _call(self) -> List[int]:
        """Return the number and arguments of the call that blocks it, then its two registers; none if it runs."""
        text = self._syscall.read(0, 256)
        return [] if text.startswith(b"running") else [int(field, 0) for field in text.split()]

    def _context_switches(self) -> List[bytes]:
        with open(self._task + "/status", "rb") as file:
            return [line for line in file if b"ctxt_switches" in line]

    def _is_safe_to_pause(self, call: List[int]) -> bool:
        if not call:
            return True
        state = Descriptor(self._task + "/stat").read(0, 256).rpartition(b")")[2][1:2]
        if state != b"S":
            return state == b"T"
        if call[0] == self._architecture.read_call:
            return stat.S_ISFIFO(os.stat(f"{self._memory.proc}/fd/{call[1]}").st_mode)
        return call[0] in self._architecture.resumed_calls

    def copy_blocked(self, pages: Iterable[int]) -> Optional[Snapshot]:
        """Copy it without a pause. Return None if it is running, or ran meanwhile."""
        switches, call = self._context_switches(), self._call()
        if not call:
            return None
        architecture = self._architecture
        registers = {architecture.stack_pointer: call[-2], architecture.program_counter: call[-1]}
        snapshot = Snapshot(self._memory, registers, call[-2], pages)
        if self._call() == call and self._context_switches() == switches:
            return snapshot
        return None

    def _ptrace(self, request: int, address: int = 0, data: object = 0) -> None:
        if _libc.ptrace(request, self._tid, address, data) < 0:
            number = ctypes.get_errno()
            raise OSError(number, "ptrace: " + os.strerror(number))

    def _seize(self) -> None:
        """Attach to it. The kernel gives the same error for a thread that has a tracer as for a lack of permission."""
        for attempts_left in reversed(range(_SEIZE_ATTEMPTS)):
            try:
                self._ptrace(_PTRACE_SEIZE)
                return
            except PermissionError:
                if read_fields(self._task + "/status").get("TracerPid", "0") != "0":
                    raise OSError(errno.EBUSY, "a debugger or another inspection is attached to it") from None
                # Another inspection may have let go of it just now.
                if not attempts_left:
                    raise

    def copy_paused(self, pages: Iterable[int]) -> Optional[Snapshot]:
        """Copy it during a pause. Return None if it is blocked where a pause would disturb it."""
        values, signal = (ctypes.c_uint64 * 34)(), ctypes.create_string_buffer(128)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
        if not self._is_safe_to_pause(self._call()):
            return None
        self._seize()
        asked = running = time.monotonic()
        self._ptrace(_PTRACE_INTERRUPT)
        # It is polled, not waited for. A wait has no time limit, and takes a signal that stopped the thread from
        # the kernel, so that the signal would be lost if the probe were killed next.
        while True:
            now = time.monotonic()
            if _libc.ptrace(_PTRACE_GETSIGINFO, self._tid, 0, signal) == 0:
                break
            running = now
            if now - asked > _STOP_SECONDS:
                raise TimeoutError("the thread did not pause in time")
            time.sleep(min((now - asked) / 8, 0.0003))
        number, _, code = struct.unpack_from("3i", signal)
        try:
            self._ptrace(_PTRACE_GETREGSET, _NT_PRSTATUS, vector)
            registers = {register: values[at] for register, at in enumerate(self._architecture.order)}
            return Snapshot(self._memory, registers, registers[self._architecture.stack_pointer], pages)
        finally:
            # It is timed from when it was last seen running. Once it is let go, it may take the probe's CPU.
            self.paused += time.monotonic() - running
            # If a signal stopped it before the interrupt did, the signal is passed on. A thread that was stopped
            # by job control goes back to that stop.
            self._ptrace(_PTRACE_DETACH, 0, 0 if code >> 8 == _PTRACE_EVENT_STOP else number)
