"""Searches the usual places for libraries, programs and Python environments, within a time limit."""

import glob
import os
import re
import time
from typing import Dict, Iterator, List, Set

from . import Json, builds, executables
from .context import Context
from .host import startup
from .host.search_paths import expanded

SECONDS = 8
MAX_DIRECTORIES = 20000


class Places:
    """The directories to search, most likely first.

    `where` is `search_locations.toml`, and `hints` are directories that the launch mentions.
    """

    def __init__(self, context: Context, where: Json, hints: List[str]) -> None:
        self._context, self._where, self._hints = context, where, hints
        self._deadline = time.monotonic() + min(SECONDS, context.seconds / 3)
        self.fs = context.fs
        self.complete = True

    def directories(self, variable: str, under: List[str], beside: List[str]) -> Iterator[str]:
        """Yield the directories that could belong in `variable`: `under` each prefix, and `beside` the job's files."""
        seen: Set[str] = set()
        for directory in self._candidates(variable, under, beside):
            if time.monotonic() > self._deadline or len(seen) > MAX_DIRECTORIES:
                self.complete = False
                return
            real = self.fs.realpath(directory)
            if real not in seen and os.path.isabs(directory) and self.fs.isdir(real):
                seen.add(real)
                yield os.path.normpath(directory)

    def _candidates(self, variable: str, under: List[str], beside: List[str]) -> Iterator[str]:
        env = self._context.env
        yield from self._hints
        for setting in startup.settings(self._context):
            if setting["name"] == variable:
                yield from setting["value"].split(":")
        for entry in re.split("[:;]", env.get(variable, "")):
            yield os.path.dirname(entry) if self.fs.isfile(entry) else expanded(entry, env)
        yield from beside
        for prefix in self._prefixes(beside):
            for pattern in under:
                yield from self.fs.glob(os.path.join(glob.escape(prefix), pattern))

    def _prefixes(self, beside: List[str]) -> Iterator[str]:
        env = self._context.env
        named = [value for name, value in sorted(env.items()) if re.search(self._where["variables"], name)]
        bins = self._hints + env.get("PATH", "").split(":") + beside
        yield from (
            each for each in named + [os.path.dirname(each) for each in bins] if each.startswith("/") and each != "/"
        )
        homes = {env.get("HOME", "~"), self.fs.home(env.get("SUDO_USER", ""))}
        for pattern in self._where["prefixes"]:
            for home in sorted(homes) if pattern.startswith("~") else [""]:
                rooted = os.path.join(glob.escape(self._context.cwd), pattern.replace("~", glob.escape(home)))
                yield from filter(self.fs.isdir, self.fs.glob(rooted))


def libraries(places: Places, where: Json, beside: List[str]) -> Dict[str, List[str]]:
    """Return the paths of every shared library in the places, keyed by file name."""
    found: Dict[str, List[str]] = {}
    for directory in places.directories("LD_LIBRARY_PATH", where["libraries"], beside):
        try:
            names = places.fs.listdir(directory)
        except OSError:
            continue
        for name in names:
            if ".so" in name:
                found.setdefault(name, []).append(os.path.join(directory, name))
    return found


def programs(context: Context, where: Json, hints: List[str], pattern: str) -> List[Json]:
    """Return the `Executable` of each program in the usual places whose name matches."""
    found = []
    for directory in Places(context, where, hints).directories("PATH", ["bin"], [context.cwd]):
        for path in context.fs.glob(os.path.join(glob.escape(directory), pattern)):
            found.append(executables.describe(path, context.env, context.cwd, fs=context.fs))
    usable = [each for each in found if each.get("kind", "absent") not in ("absent", "denied")][:64]
    for each in usable:
        if "path" in each:
            each["build"] = builds.fingerprint(each["path"], context.fs)
    return usable


def packages(context: Context, where: Json, hints: List[str], module: str) -> List[str]:
    """Return the directories in the usual places that hold a top-level module."""
    return [
        directory
        for directory in Places(context, where, hints).directories("PYTHONPATH", where["packages"], [])
        if any(
            context.fs.glob(os.path.join(glob.escape(directory), module + end)) for end in ("/", ".py", ".so", ".*.so")
        )
    ][:16]
