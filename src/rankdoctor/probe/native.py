"""Asks the real loader whether a native program can start."""

import os
import re

from . import Env, Json
from .child import run
from .loader import HOST, ElfError, read_elf
from .loader.glibc import MACHINES, is_glibc
from .trials.confine import Confinement

_AUDIT_TAGS = {0x6FFFFEFB, 0x6FFFFEFC}
# These variables would run a library's code, write a file or change what the trace prints.
_DROPPED = ("LD_AUDIT", "LD_DEBUG", "LD_DEBUG_OUTPUT", "LD_PROFILE", "LD_VERBOSE", "LD_TRACE_PRELINKING")
_HARMLESS = re.compile(r"cannot be preloaded|no version information available|weak version|different size")


def trial(path: str, env: Env, cwd: str, seconds: float) -> Json:
    """Return a `Trial` of the program's start, made in the loader's trace mode, which maps, binds and exits.

    The loader is called on the program, never the program itself, which would simply run if it were
    static or its loader ignored the request. Neither `main` nor any constructor runs.
    """

    def answer(outcome: str, message: str = "") -> Json:
        return {"outcome": outcome, "action": f"the loader's trace of {path}", "message": message}

    # Called this way, the loader takes $ORIGIN from the path as given; in a real start links are resolved.
    program = os.path.realpath(os.path.join(cwd, path))
    try:
        elf = read_elf(program)
        if not elf.interpreter:
            return answer("unknown", "the program is statically linked")
        if elf.machine not in MACHINES or MACHINES[elf.machine].name != os.uname().machine:
            return answer("unknown", "the program is built for another kind of processor")
        loader = os.path.join(cwd, elf.interpreter)
        if not os.path.exists(loader):
            return answer("failed", f"{elf.interpreter}: No such file or directory")
        if not is_glibc(read_elf(loader)):
            return answer("unknown", "the program is not linked against glibc")
        if HOST.is_secure(program):
            return answer("unknown", "the loader's rules for a set-id program apply only when it really runs")
    except (OSError, ElfError) as error:
        return answer("unknown", f"the program or its loader cannot be read: {error}")
    if _AUDIT_TAGS & set(elf.tags):
        return answer("unknown", "the program names an audit library, which a trace would run")

    tracing = {name: value for name, value in env.items() if name not in _DROPPED}
    # LD_WARN adds the relocations that a start makes; lazily bound functions stay unbound, as they would.
    tracing.update(LD_TRACE_LOADED_OBJECTS="1", LD_WARN="1")
    # It stays in the job's directory, since a RUNPATH may be relative.
    ran = run([loader, program], tracing, seconds, cwd, confinement=Confinement([]))
    if ran.status is None:
        return answer("unknown", f"no answer in {seconds:g} s")
    if ran.status and ran.hindrance:
        return answer("unknown", ran.hindrance)
    errors = [line.strip() for line in ran.err.splitlines() if not _HARMLESS.search(line)]
    missing = [line.strip() for line in ran.out.splitlines() if line.endswith("=> not found")]
    fatal = missing + [line for line in errors if ran.status or re.search("not found|undefined symbol", line)]
    if fatal:
        return answer("failed", fatal[0].replace("\t", " "))
    if ran.status:
        return answer("failed", f"the loader ended with status {ran.status}")
    return answer("passed")
