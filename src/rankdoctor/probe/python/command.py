"""Recognises Python programs, and parses a Python command line."""

import os
import re
import shlex
from typing import List, NamedTuple, Optional

from .. import Env, child
from ..loader import HOST, ElfError, FileSystem, read_elf

# `kind` is "script", "module", "code", "stdin" or "none"; `flags` holds the one-letter options.
Command = NamedTuple("Command", [("flags", str), ("kind", str), ("target", str), ("args", List[str])])

NAME = re.compile(r"(platform-)?(python|pypy)[0-9.]*[dmtu]*(-dbg|-c)?$")
_MAINS = ("Py_BytesMain", "Py_Main", "_Py_UnixMain", "pypy_main_startup")
_SHIM = r'(?m)^exec "?((?:[^"\n]*/)?(?:pyenv|asdf))"? exec '


def is_python(path: str, fs: FileSystem = HOST) -> bool:
    """Return whether `path` is an interpreter, or a version manager's shim for one. A wrapper script is neither."""
    named = any(NAME.match(os.path.basename(name)) for name in (path, fs.realpath(path)))
    text = head(path, fs)
    if text.startswith("#!"):
        return named and re.search(_SHIM, text) is not None
    try:
        elf = read_elf(path, fs)
        # A program that embeds Python has these symbols too, and must not be run.
        if named:
            return any(elf.imports(name) or elf.defines(name) for name in _MAINS) or elf.contains(b"PYTHONHOME")
        return any(elf.imports(name) for name in _MAINS) and not elf.imports("Py_Initialize")
    except (ElfError, OSError):
        return False


def interpreter_of(script: str, env: Env, cwd: str, fs: FileSystem = HOST) -> Optional[List[str]]:
    """Return the interpreter as written and its options, if the shebang of `script` names a Python."""
    lines = head(behind_shim(os.path.join(cwd, script), env, cwd, fs), fs).split("\n")
    if not lines[0].startswith("#!"):
        return None
    # The kernel splits only at blanks. A carriage return stays in the word, and the job fails on it.
    words = re.findall(r"[^ \t]+", lines[0][2:])
    if words[:1] == ["/bin/sh"] and len(lines) > 1 and lines[1].startswith("'''exec' "):
        words = _trampoline(lines[1][9:], os.path.dirname(fs.realpath(os.path.join(cwd, script))))
    elif words and os.path.basename(words[0]) == "env":
        words = re.findall(r"[^ \t]+", re.sub(r"^(-S|--split-string=?)", "", " ".join(words[1:])))
        while words and "=" in words[0]:
            del words[0]
    if words and (NAME.match(os.path.basename(words[0].strip())) or is_python(os.path.join(cwd, words[0]), fs)):
        return words
    return None


def behind_shim(path: str, env: Env, cwd: str, fs: FileSystem = HOST) -> str:
    """Return the program that a pyenv or asdf shim runs, or else `path`."""
    text = head(path, fs)
    shim = re.search(_SHIM, text) if text.startswith("#!") and fs.live else None
    if shim is None:
        return path
    root = re.search(r'(?m)^export PYENV_ROOT="(.*)"', text)
    env = dict(env, PYENV_ROOT=root.group(1)) if root else env
    ran = child.run([shim.group(1), "which", os.path.basename(path)], env, 10, cwd)
    return ran.out.strip() if ran.status == 0 else path


def head(path: str, fs: FileSystem = HOST) -> str:
    """Return the start of a regular file, or ""."""
    try:
        if fs.isfile(path):
            with fs.open(path) as file:
                return os.fsdecode(file.read(4096))
    except (OSError, ValueError):
        pass
    return ""


def read_command(args: List[str]) -> Command:
    """Split what follows the interpreter on a command line."""
    flags, rest = "", list(args)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            if word == "--check-hash-based-pycs":
                del rest[:1]
            continue
        for at, letter in enumerate(word[1:], 2):
            if letter in "cmWXQ":
                value = word[at:] or (rest.pop(0) if rest else "")
                if letter in "cm":
                    return Command(flags, "code" if letter == "c" else "module", value, rest)
                break
            flags += letter
    if not rest:
        return Command(flags, "none", "", [])
    return Command(flags, "stdin" if rest[0] == "-" else "script", rest[0], rest[1:])


def _trampoline(line: str, directory: str) -> List[str]:
    # A relocatable environment names its interpreter by a substitution that gives the script's directory.
    line = re.sub(r'"\$\(dirname .*\)"', lambda _: shlex.quote(directory), line)
    try:
        words = shlex.split(line)
    except ValueError:
        return []
    return words[: words.index("$0")] if "$0" in words else []
