"""Runs the site's `module` command, which can change no file, and reads what it answers."""

import contextlib
import json
import os
import re
import shutil
import time
from typing import Dict, List, NamedTuple, Optional, Tuple

from .. import Env, child
from ..trials.sandbox import Sandbox

_COMMANDS = ("/usr/share/lmod/lmod/libexec/lmod", "/usr/bin/modulecmd")
_HOMES = ("/usr/share/modules", "/usr/share/Modules")
_QUIET = {
    "LMOD_PAGER": "none",
    "MODULES_PAGER": "",
    "MODULES_COLOR": "never",
    "LMOD_SHORT_TIME": "86400",
    "LC_ALL": "C",
}
_USER_CACHE_SECONDS = 86400
_HEADER = re.compile(r"(?m)^ *(/\S+):$")
# Lmod writes `prepend_path("PATH","/a")`, and Environment Modules `prepend-path --delim : PATH /a`.
_SETTING = re.compile(
    r"(?m)^(?:(?:pre|ap)pend[-_]path|setenv|pushenv)"
    r'(?:[({]"(\w+)", ?"([^"]*)"|\s+(?:-\S+ (?:\W )?)*(\w+) \{?(\S*[^\s}]))'
)
_USE = re.compile(r"(?m)^module\s+use (?:-\S+ )*(\S+)")
_PREREQUISITE = re.compile(r'(?m)^prereq(?:_any)?(?:\("|\s+(?:-\S+ )*)([^\s"]+)')
_ASSIGNMENT = re.compile(r"""(?m)^os\.environ\[["'](\w+)["']\] = ["'](.*)["'];?$""")
_TABLE_LINE = re.compile(r'(?m)^( *)(?:(?:\["(.*?)"\]|(\w+)) = (.*?),?|"(.*)",)$')
_LONG_STRING = re.compile(r"(?s)(?:(?<== )|(?<=  ))\[(=*)\[.*?\]\1\]")


class Description(NamedTuple):
    """What a module file does."""

    paths: Dict[str, List[str]]
    prerequisites: List[str]


Cached = Dict[str, Dict[str, Description]]
"""Descriptions, by directory of MODULEPATH and module."""
Additions = Dict[str, Dict[str, List[str]]]
"""The directories that modules add to MODULEPATH, by the same keys."""


class System:
    """The module command of one environment. Every call ends by `deadline`."""

    def __init__(self, command: str, env: Env, cwd: str, seconds: float) -> None:
        self.command, self.env, self._cwd = command, env, cwd
        self.is_lmod = os.path.basename(command).startswith("lmod")
        self.deadline = time.monotonic() + seconds

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def init_directory(self) -> str:
        """Return the directory of the scripts that define `module` in a shell, or ""."""
        homes = [os.path.dirname(os.path.dirname(self.command)), self.env.get("MODULESHOME", "")]
        homes += [] if self.is_lmod else _HOMES
        return next((home + "/init" for home in homes if home and os.path.isfile(home + "/init/bash")), "")

    def _run(self, words: List[str], **settings: str) -> child.Ran:
        if self.is_late:
            return child.Ran(None, "", "")
        try:
            sandbox = Sandbox(dict(self.env, **_QUIET, **settings), self._cwd)
        except OSError:
            return child.Ran(None, "", "")
        return sandbox.run([self.command, *words], self.deadline - time.monotonic())

    def show(self, root: str, names: List[str]) -> Dict[str, Description]:
        """Describe modules of one directory of MODULEPATH, by the paths of their files."""
        ran = self._run(["sh", "show", *names], MODULEPATH=root, LMOD_REDIRECT="no", LMOD_IGNORE_CACHE="1")
        parts = _HEADER.split(ran.err)[1:]
        if not parts and ran.status and len(names) > 1:
            # One faulty file costs all of Lmod's output.
            sound = [name for name in names if "/".join((root, name)) not in ran.err]
            groups = [sound] if 0 < len(sound) < len(names) else [names[::2], names[1::2]]
            return {path: each for group in groups for path, each in self.show(root, group).items()}
        return {os.path.normpath(path): _describe(text) for path, text in zip(parts[::2], parts[1::2])}

    def load(self, names: List[str]) -> Tuple[Optional[Env], str]:
        """Return the environment after these modules are loaded, or else None and the complaint, if there is one."""
        ran = self._run(["python", "load", *names])
        changes = dict(_ASSIGNMENT.findall(ran.out))
        if ran.status is None or ran.hindrance:
            return None, ""
        if ran.status or "LOADEDMODULES" not in changes or "_mlstatus = False" in ran.out:
            return None, " ".join(ran.err.split())[:300] or "it loads nothing"
        return dict(self.env, **changes), ""

    def spider_cache(self) -> Tuple[Cached, Additions]:
        """Return what Lmod's cache holds.

        The `spider` program ignores the cache, and `module spider` does not print paths, so the file is read.
        """
        modules: Cached = {}
        added: Additions = {}
        for directory in reversed(self._cache_directories()):
            with contextlib.suppress(OSError), open(directory + "/spiderT.lua", errors="replace") as file:
                more = parse_cache(file.read())
                modules.update(more[0])
                added.update(more[1])
        return modules, added

    def _cache_directories(self) -> List[str]:
        if not self.is_lmod:
            return []
        ran = self._run(["sh", "--config-json"])
        try:
            config = json.loads(next(line for line in (ran.err + ran.out).splitlines() if line.startswith("{")))
            directories = [each[0] for each in config.get("cache", ())]
            own = config["configT"].get("usrCacheDir", "")
        except (StopIteration, ValueError, KeyError):
            return []
        if (
            os.path.isfile(own + "/spiderT.lua")
            and time.time() - os.path.getmtime(own + "/spiderT.lua") < _USER_CACHE_SECONDS
        ):
            directories.append(own)
        return directories


def find_system(env: Env, cwd: str, seconds: float) -> Optional[System]:
    """Return the module command that this environment uses, or None if it has no modules."""
    if not env.get("MODULEPATH"):
        return None
    named = [env.get("LMOD_CMD"), env.get("MODULES_CMD"), shutil.which("modulecmd", path=env.get("PATH")), *_COMMANDS]
    command = next((each for each in named if each and os.access(each, os.X_OK)), None)
    return System(command, env, cwd, seconds) if command else None


def _describe(text: str) -> Description:
    paths: Dict[str, List[str]] = {}
    settings = [(found[0] or found[2], found[1] or found[3]) for found in _SETTING.findall(text)]
    for name, value in settings + [("MODULEPATH", each) for each in _USE.findall(text)]:
        paths.setdefault(name, []).extend(os.path.normpath(each) for each in value.split(":") if each.startswith("/"))
    return Description(paths, _PREREQUISITE.findall(text))


def parse_cache(text: str) -> Tuple[Cached, Additions]:
    """Parse `spiderT.lua`, in which Lmod writes one entry on each line and indents it by its depth."""
    modules: Cached = {}
    added: Additions = {}
    keys: List[str] = []
    for indent, quoted, bare, value, item in _TABLE_LINE.findall(_LONG_STRING.sub("''", text)):
        keys[len(indent) // 2 :] = [quoted or bare or item]
        if keys[0] == "mpathMapT" and len(keys) == 3:
            added.setdefault(value.strip('"'), {}).setdefault(keys[2], []).append(keys[1])
        elif keys[0] == "spiderT" and len(keys) > 4:
            if keys[-2] == "fileT":
                modules.setdefault(keys[1], {})[keys[-1]] = Description({}, [])
            elif keys[-4] == "fileT" and keys[-2] in ("pathA", "lpathA", "provides"):
                variable = {"pathA": "PATH", "lpathA": "LD_LIBRARY_PATH"}.get(keys[-2], "provides")
                module = modules.setdefault(keys[1], {}).setdefault(keys[-3], Description({}, []))
                module.paths.setdefault(variable, []).append(keys[-1])
    return modules, added
