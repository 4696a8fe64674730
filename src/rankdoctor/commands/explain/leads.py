"""Turns what a log names into commands that `check` can test on this machine.

A log is untrusted text. Only names of a strict form pass from it into a command, and the only program that it can cause
to run is a Python that is already installed on this machine.
"""

import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rankdoctor.launch.job import starts_ranks
from rankdoctor.logs.ledger import Event, Ledger
from rankdoctor.model.report import Finding
from rankdoctor.probe.loader import ElfError, read_elf

Command = tuple[str, ...]

_SONAME = re.compile(r"(?<![\w.+-])lib[\w+-]{1,80}(?:[.-]\d+)*\.so(?:\.\d+)*")
_MODULE = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_IN_PACKAGE = re.compile(r"(?:site|dist)-packages/((?:[A-Za-z_]\w*/)*?[A-Za-z_]\w*?)(?:/__init__)?\.py$", re.ASCII)
_PREFIX = re.compile(r"(/[^\s'\"]*?)/lib(?:64)?/(python\d\.\d+)/site-packages/")
_PROGRAM = re.compile(r"([\w./+-]+): (?:error while loading shared libraries|symbol lookup error|\S+: version )")
_INTERFACES = re.compile(r"[\w^=][\w.,:^=-]{0,100}", re.ASCII)
_SECONDS_TO_START = 20
_SYSTEM_LOADERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


def choose_python(root: Event, ledger: Ledger) -> tuple[str | None, str | None]:
    """Return the Python to test with, and the one that the log names if that one must not be started."""
    active = next((name for name in ("python", "python3") if shutil.which(name)), None)
    named = [note.fields["path"] for note in ledger.of("python")]
    if not named:
        texts = [*(frame.path for frame in reversed(root.trace.frames)), root.place.text]
        packages = [found for found in map(_PREFIX.search, texts) if found and ".local" not in found[1]]
        # An environment may be layered on another, so a package's directory does not prove whose Python ran.
        if packages and active and {os.path.realpath(found[0]) for found in packages} <= _search_path(active):
            return active, None
        named = [f"{found[1]}/bin/{found[2]}" for found in packages]
    if named and _is_trusted_python(named[0]):
        return named[0], None
    return active, next(iter(named), None)


def _search_path(python: str) -> set[str]:
    """Return the directories in which this shell's Python looks for modules."""
    directories = os.environ.get("PYTHONPATH", "").split(":")
    with suppress(OSError, subprocess.TimeoutExpired):
        command = [python, "-I", "-c", "import sys; print(*sys.path, sep=chr(10))"]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_START)
        directories += os.fsdecode(ran.stdout).splitlines()
    return {os.path.realpath(each) for each in directories if each}


def trial_commands(finding: Finding, root: Event, ledger: Ledger, python: str | None) -> Iterator[Command]:
    """Yield commands that may reproduce a finding, starting with the one closest to what failed."""
    subject, text = finding.subject or "", root.place.text
    if finding.category.startswith("library-") and (found := _PROGRAM.search(text)) and _is_native(found[1]):
        yield (found[1],)
    if python is None:
        return
    if finding.rule == "python-module-missing" and re.fullmatch(_MODULE, subject, re.ASCII):
        yield python, "-c", f"import {subject}"
    if finding.category.startswith("library-") or finding.category == "cuda":
        yield from ((python, "-c", f"import {module}") for module in _importing_modules(root)[:1])
        codes = [frame.code for frame in root.trace.frames if frame.own]
        sonames = dict.fromkeys(_SONAME.findall(" ".join([*codes[:1], text, subject])))
        for soname in sorted(sonames, key=lambda name: name == subject)[-3:]:
            yield python, "-c", f"import ctypes; ctypes.CDLL('{soname}')"
    if finding.category == "rendezvous" and (port := _port(f":{subject} {text}")):
        yield "env", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={port}", "RANK=0", "WORLD_SIZE=2", python, "-c", "pass"
    if finding.category in ("network", "rendezvous"):
        settings = {note.fields["name"]: note.fields["value"] for note in ledger.of("setting")}
        if found := re.search(r"Unable to find address for: (\S+)", text):
            settings = {"GLOO_SOCKET_IFNAME": found[1]}
        for name, value in settings.items():
            if _INTERFACES.fullmatch(value):
                yield "env", f"{name}={value}", python, "-c", "pass"


def _importing_modules(root: Event) -> list[str]:
    """Return the installed modules whose import was in progress, innermost first."""
    importing = [frame for frame in root.trace.frames if frame.function == "<module>"]
    names = [found[1].replace("/", ".") for frame in importing if (found := _IN_PACKAGE.search(frame.path))]
    statements = (re.match(rf"(?:import|from) ({_MODULE})", frame.code, re.ASCII) for frame in importing if frame.own)
    return [name for name in names if "__main__" not in name] + [found[1] for found in statements if found]


def _port(text: str) -> int | None:
    if not re.search(r"(?i)in use|EADDRINUSE|bind|listen", text):
        return None
    found = re.search(r"(?:^:|(?:\]|\d\.\d+):|\bport\W{1,2})(\d{2,5})\b", text)
    return int(found[1]) if found and int(found[1]) < 65536 else None


def _is_trusted_python(path: str) -> bool:
    """Tell whether a Python that a log names is safe to start.

    It must belong to this shell, this system or a registered conda environment, or link to one of those from a virtual
    environment that only this user or root can change.
    """
    if not re.fullmatch(r"/[\w./+@-]*/python[\d.]*", path) or not os.access(path, os.X_OK):
        return False
    directories = [*os.get_exec_path(), "/usr/bin", "/usr/local/bin", os.path.dirname(os.path.realpath(sys.executable))]
    with suppress(OSError, UnicodeError):
        directories += [
            f"{line}/bin" for line in Path.home().joinpath(".conda/environments.txt").read_text().splitlines()
        ]
    trusted = {
        each.resolve()
        for directory in directories
        if os.path.isabs(directory)
        for each in Path(directory).glob("python*")
    }
    return Path(path).resolve() in trusted and _is_private(Path(path).parent)


def _is_native(word: str) -> bool:
    """Tell whether a word names a compiled program that `check` only reads and traces with the system's loader."""
    path = shutil.which(word)
    if path is None or word.startswith("-") or starts_ranks(word) or not os.path.isfile(path):
        return False
    try:
        loader = read_elf(path).interpreter
    except (OSError, ElfError):
        return False
    return bool(loader) and os.path.realpath(loader or "").startswith(_SYSTEM_LOADERS)


def _is_private(directory: Path) -> bool:
    """Tell whether only this user or root can change a directory and those above it."""
    directory = directory.resolve()
    statuses = [each.stat() for each in (directory, *directory.parents)]
    return all(
        each.st_uid in (0, os.getuid())
        and (not each.st_mode & stat.S_IWOTH or (depth > 1 and each.st_mode & stat.S_ISVTX))
        for depth, each in enumerate(statuses)
    )
