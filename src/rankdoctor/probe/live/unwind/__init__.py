"""Native stacks of live processes on x86-64 and aarch64, for nodes that have no debugger.

Names are left as the symbol table has them; the launching host makes them readable. As in any debugger, a function
that was inlined, or that ended in a tail call, has no frame of its own. On aarch64 the tables have been tested
under emulation, but reading a live process has not been run.
"""

import contextlib
import os
import threading
from typing import Any, Dict, List, Optional, Set, Tuple

from ... import Json
from ..memory import Memory
from ..objectfile import MALFORMED, ObjectFile
from .capture import ARCHITECTURES, Thread
from .walk import Module, walk

_ATTEMPTS = 6


class Unwinder:
    """Reads stacks. Keep one for all the ranks of a node, since it remembers what it has read of each file."""

    def __init__(self) -> None:
        self._files: Dict[object, ObjectFile] = {}
        self._modules: Dict[ObjectFile, Module] = {}
        self._memories: Dict[int, Memory] = {}

    def stack(self, pid: int, tid: Optional[int] = None, timeout: float = 5.0) -> Json:
        """Return the `frames` of a thread, whether they are `complete`, and the seconds for which it was `paused`.

        The thread is the main one unless `tid` is given. Raises OSError with the reason if there is no stack.
        """
        outcome: List[Any] = []

        def work() -> None:
            try:
                outcome.append(self._stack(pid, tid or pid))
            except MALFORMED as error:
                outcome.append(OSError(f"the stack could not be read: {error}"))
            except Exception as error:
                outcome.append(error)

        # Besides letting go of the tracee when it ends, a thread can be left behind if a file server is down.
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        worker.join(timeout)
        if not outcome:
            raise TimeoutError("the process's memory or libraries could not be read in time")
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return dict(outcome[0])

    def _locate(self, memory: Memory, address: int) -> Tuple[Module, int]:
        mapping = memory.mapping_at(address)
        if not mapping or "x" not in mapping.permissions or not mapping.path:
            raise ValueError("the address is not in the code of any mapped file")
        file = memory.object_file(mapping, self._files)
        if file not in self._modules:
            path = mapping.path[: -len(" (deleted)")] if mapping.path.endswith(" (deleted)") else mapping.path
            self._modules[file] = Module(file, path.encode("utf-8", "surrogateescape").decode("utf-8", "replace"))
        return self._modules[file], file.address_of(address - mapping.start + mapping.offset)

    def _stack(self, pid: int, tid: int) -> Json:
        """Read a stack. Listing the mappings costs as much as the rest, so the last list is used while it serves."""
        memory = self._memories.pop(pid, None)
        stack = None
        if memory:
            with contextlib.suppress(*MALFORMED):
                stack = self._read_stack(memory, tid)
        if not (memory and stack and stack["complete"]):
            memory = Memory(pid)
            stack = self._read_stack(memory, tid)
        if stack["complete"]:
            self._memories[pid] = memory
        return stack

    def _read_stack(self, memory: Memory, tid: int) -> Json:
        machine = os.uname().machine
        if machine not in ARCHITECTURES:
            raise OSError(f"native stacks cannot be read on {machine}")
        architecture = ARCHITECTURES[machine]
        thread = Thread(memory, tid, architecture)
        frames: List[Json] = []
        pages: Set[int] = set()
        complete = needs_registers = False
        for _ in range(_ATTEMPTS):
            snapshot = None if needs_registers else thread.copy_blocked(pages)
            is_paused = snapshot is None
            try:
                snapshot = snapshot or thread.copy_paused(pages)
            except OSError:
                if not frames:
                    raise
            if not snapshot:
                if needs_registers:
                    break
                continue
            found, reaches_start = walk(
                architecture, snapshot.registers, snapshot.word, lambda address: self._locate(memory, address)
            )
            if snapshot.missed:
                # Large arrays put outer frames far away. What was read of them came later, so copy it all again.
                pages |= snapshot.missed
                continue
            frames, complete = found, reaches_start
            if complete or is_paused:
                break
            # /proc gives neither the frame pointer nor the link register, and some frames need them.
            needs_registers = True
        if not frames:
            raise OSError("the thread is not in code that can be unwound")
        return {"frames": frames, "complete": complete, "paused": thread.paused}
