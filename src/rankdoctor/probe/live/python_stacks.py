"""Takes Python stacks with py-spy, which runs from memory and never pauses the job or reads its variables."""

import contextlib
import ctypes
import json
import math
import os
import re
import select
import signal
import subprocess
import time
import zlib
from collections import Counter
from typing import Any, Callable, Dict, List, Optional, Tuple

from .. import Json
from .patience import within
from .procfs import read_fields

Stack = Tuple[Tuple[str, Optional[str], Optional[int], Optional[str]], ...]
ThreadStacks = Dict[Tuple[Optional[int], str], "Counter[Stack]"]
"""By the thread's id in the kernel, if py-spy knows it, and its name in Python."""

_SAMPLES = 30
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "ppc64le": 360, "s390x": 350}
_PR_SET_PDEATHSIG = 1
_MAX_TID = 1 << 22
_libc = ctypes.CDLL(None, use_errno=True)


def load_program(offer: Json, ask: Callable[[], None]) -> int:
    """Return a memory file that holds py-spy. Raises OSError.

    Where the node sees the launching host's file, it is read from there. Otherwise `ask` has it sent on standard input.
    """
    machine = os.uname().machine
    if "problem" in offer:
        raise OSError(offer["problem"])
    if machine != offer["machine"] or machine not in _MEMFD_CREATE:
        raise OSError("py-spy was installed for {}, and this host is {}".format(offer["machine"], machine))
    image = b""
    with contextlib.suppress(OSError):
        image = within(1, lambda: _read_file(offer["path"], offer["size"]))
    if zlib.crc32(image) != offer["checksum"]:
        ask()
        image = _read_input(offer["size"], offer["patience"])
        if zlib.crc32(image) != offer["checksum"]:
            raise OSError("the copy of py-spy that was sent to this host is incomplete")
    # os.memfd_create came with Python 3.8.
    descriptor = int(_libc.syscall(_MEMFD_CREATE[machine], b"py-spy", 0))
    if descriptor < 0:
        raise OSError("py-spy cannot be run from memory: " + os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb", closefd=False) as file:
        file.write(image)
    return descriptor


def _read_file(path: str, size: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(size)


def _read_input(size: int, patience: float) -> bytes:
    """Read `size` bytes, or fewer if none come for `patience` seconds."""
    image = bytearray()
    while len(image) < size and select.select([0], [], [], patience)[0]:
        chunk = os.read(0, min(1 << 20, size - len(image)))
        if not chunk:
            break
        image += chunk
    return bytes(image)


class Spy:
    """One run of py-spy on one process. It records for `seconds`, or takes a single sample if that is 0."""

    def __init__(self, program: int, pid: int, seconds: float) -> None:
        self._records = seconds > 0
        arguments = ["dump", "--json"]
        if self._records:
            rate = min(50, math.ceil(_SAMPLES / seconds))
            arguments = ["record", "--idle", "--format=speedscope", "--output=/dev/stdout", "--rate={}".format(rate)]
            # It samples at random intervals and counts them, so its own duration is only a backstop.
            arguments.append("--duration={}".format(math.ceil(seconds * 2) + 1))
        self._process = subprocess.Popen(
            ["py-spy", *arguments, "--nonblocking", "--full-filenames", "--pid={}".format(pid)],
            executable="/proc/self/fd/{}".format(program),
            pass_fds=[program],
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)),
        )

    def stop(self, deadline: float) -> None:
        """Ask a recording to end. Before py-spy has set up its handler, the signal would kill it."""
        while self._records and self._process.poll() is None and time.monotonic() < deadline:
            caught = int(read_fields("/proc/{}/status".format(self._process.pid)).get("SigCgt", "0"), 16)
            if caught >> (signal.SIGINT - 1) & 1:
                self._process.send_signal(signal.SIGINT)
                return
            time.sleep(0.02)

    def collect(self, deadline: float) -> ThreadStacks:
        """Return what it saw. Raises OSError with py-spy's own reason if that is nothing."""
        try:
            output = self._process.communicate(timeout=max(0.1, deadline - time.monotonic()))[0]
        except subprocess.TimeoutExpired:
            self._process.kill()
            raise OSError("py-spy did not finish in time") from None
        text = output.decode("utf-8", "replace")
        start = re.search(r'^(\{"|\[\s)', text, re.M)
        stacks: ThreadStacks = {}
        if start:
            with contextlib.suppress(ValueError):
                document = json.JSONDecoder().raw_decode(text, start.start())[0]
                stacks = _read_recording(document) if self._records else _read_dump(document)
        if stacks:
            return stacks
        if "permission denied" in text.lower() or "not permitted" in text:
            raise PermissionError("py-spy is not permitted to read the process's memory")
        reason = re.search(r"^Error: (.*)", text, re.M)
        raise OSError("py-spy: " + (reason.group(1)[:300] if reason else "no thread ran Python code"))


def _kernel_id(number: Optional[int]) -> Optional[int]:
    """Return None for the address that py-spy gives in the place of an id that it does not know."""
    return number if number and number <= _MAX_TID else None


def _frame(function: str, path: str, line: int) -> Any:
    return function, path, line or None, None


def _read_dump(threads: List[Json]) -> ThreadStacks:
    stacks: ThreadStacks = {}
    for thread in threads:
        stack = tuple(_frame(each["name"], each["filename"], each["line"]) for each in thread["frames"])
        if stack:
            key = _kernel_id(thread["os_thread_id"]), thread["thread_name"] or ""
            stacks.setdefault(key, Counter())[stack] += 1
    return stacks


def _read_recording(document: Json) -> ThreadStacks:
    frames = [_frame(each["name"], each["file"], each["line"]) for each in document["shared"]["frames"]]
    stacks: ThreadStacks = {}
    for profile in document["profiles"]:
        title = re.match(r'Thread (\w+)(?: "(.*)")?', profile["name"], re.S)
        samples = [tuple(frames[index] for index in reversed(sample)) for sample in profile["samples"] if sample]
        if title and samples:
            key = _kernel_id(int(title.group(1), 0)), title.group(2) or ""
            stacks.setdefault(key, Counter()).update(samples)
    return stacks
