"""Finds the program that a command word names, and works out its kind without running it."""

import contextlib
import os
import re
from typing import List, Optional, Sequence

from . import Env, Json
from .loader import HOST, ElfError, FileSystem, read_elf
from .mpi import identify
from .program import find
from .python.command import interpreter_of, is_python

_STARTS_PROGRAMS = re.compile(r"(python|pypy)[\d.]*$|torchrun$|deepspeed$|srun$|mpirun|mpiexec")


def describe(word: str, env: Env, cwd: str, also_in: Sequence[str] = (), depth: int = 0, fs: FileSystem = HOST) -> Json:
    """Return the `Executable` that the word names."""
    path = find(word, env, cwd, also_in, fs)
    if path is None:
        return {"word": word}
    if fs.is_unknown(path):
        return {"word": word, "kind": "unknown"}
    found: Json = {"word": word, "path": path, "real_path": fs.realpath(path), "kind": "denied"}
    if not fs.allows(path, os.X_OK):
        return found
    try:
        with fs.open(path) as file:
            head = file.readline(256)
    except OSError:
        return dict(found, kind="unknown")
    if is_python(path, fs):
        return dict(found, kind="python")
    found["mpi_launcher"] = identify.launcher(path, fs)
    if head.startswith(b"\x7fELF"):
        with contextlib.suppress(ElfError, OSError):
            loader = read_elf(path, fs).interpreter
            is_absent = loader and not fs.exists(loader) and not fs.is_unknown(loader)
            found["interpreter"] = {"word": loader} if is_absent else None
        return dict(found, kind="native")
    if not head or head.startswith(b"\xef\xbb\xbf#!") or (path.endswith(".py") and not head.startswith(b"#!")):
        return dict(found, kind="headless")
    python = interpreter_of(path, env, cwd, fs)
    # The kernel ends the name at a space or a line feed, so a carriage return is part of it.
    named = python or re.findall(r"[^ \t\n]+", os.fsdecode(head[2:]) if head.startswith(b"#!") else "")
    if named and depth < 4:
        found["interpreter"] = describe(named[0], env, cwd, depth=depth + 1, fs=fs)
    return dict(found, kind="python-script" if python else "script")


def wrapped(arguments: List[str], env: Env, cwd: str, fs: FileSystem = HOST) -> Optional[str]:
    """Return an argument that is itself a program, which suggests that the command is only a wrapper."""
    for at, word in enumerate(arguments[:64]):
        if _STARTS_PROGRAMS.match(os.path.basename(word)) and arguments[at + 1 :]:
            return word
        is_path = word.startswith(("/", "./", "../")) and not re.search(r"\.so(\.|$)", word)
        if is_path and describe(word, env, cwd, fs=fs).get("kind") in ("native", "python-script"):
            return word
    return None
