"""Reads what a job depends on and should be equal on all its hosts, each as short text.

Every check reads this, so nothing here starts a process or lists a directory that a server might not answer for.
"""

import contextlib
import os
import re
import resource
import zlib
from typing import Dict, Iterable, List, Optional, Set

from .. import Json

_LOCAL = re.compile(r"ext\d|xfs|btrfs|zfs|overlay|tmpfs|rootfs|squashfs")
# The system's own directories, and those whose contents differ between healthy hosts.
_VARIES = re.compile(
    r"/(boot|dev|etc|lib|proc|root|run|s?bin|snap|sys|usr|var|lost\+found|\.)(x?32|64)?\b"
    r"|/([^/]*(tmp|temp|scratch|local|cache|nvme|ssd|raid)[^/]*)(/|$)"
)
_OUTPUT = re.compile(r"(?i)out|log|cache|checkpoint|ckpt|result|save")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "MODULEPATH")
_MOST_DIRECTORIES = 64
_MOST_PACKAGES = 200


def traits(words: List[str], env: Dict[str, str], program: Json, plan: Optional[Json]) -> Dict[str, str]:
    """Return the job's `Facts.traits`."""
    found = {"limit of stack size": limit(resource.RLIMIT_STACK), "limit of open files": limit(resource.RLIMIT_NOFILE)}
    if os.path.isdir("/sys/class/infiniband"):
        found["limit of locked memory"] = limit(resource.RLIMIT_MEMLOCK)
    if program.get("kind") in ("native", "script") and not re.match("/(usr/)?s?bin/", program["path"]):
        with contextlib.suppress(OSError), open(program["path"], "rb") as file:
            # A program's build id is in its first page.
            checksum = zlib.crc32(file.read(1 << 16), os.fstat(file.fileno()).st_size)
            found["the checksum of `{}`".format(program["path"])] = "{:08x}".format(checksum)
    if plan:
        modules = {each["target"].partition(".")[0] for each in plan["imports"]}
        found.update(("version of " + name, version) for name, version in _versions(modules, plan["path"]).items())
    named = [word.rpartition("=")[2] for word in words if not _OUTPUT.search(word)]
    searched = [entry for name in _SEARCH_PATHS for entry in env.get(name, "").split(":")]
    found.update(directories(_parents(named, 4) + _parents(searched, 1)))
    return found


def directories(paths: Iterable[str]) -> Dict[str, str]:
    """Return whether each directory is `populated`, `empty` or `absent`. A failed mount leaves an empty one."""
    mounts = {}
    with contextlib.suppress(OSError), open("/proc/mounts", errors="replace") as file:
        mounts = {fields[1]: fields[2] for fields in map(str.split, file) if fields[1] != "/"}
    remote = [path for path, kind in mounts.items() if not _LOCAL.fullmatch(kind)]
    automounted = [path + "/" for path, kind in mounts.items() if kind == "autofs"]
    found = {}
    for path in list(dict.fromkeys(paths))[:_MOST_DIRECTORIES]:
        if (path + "/").startswith(tuple(automounted)) or re.match(r"/(dev|proc|run|sys)\b", path):
            continue
        if path in remote:
            found[path] = "populated"
        elif not path.startswith(tuple(each + "/" for each in remote)):
            found[path] = _state(path, found.get(os.path.dirname(path)))
    return {"`{}`".format(path): state for path, state in found.items() if state not in ("", "link")}


def _state(path: str, parent: Optional[str]) -> str:
    # A link may lead to a file system whose server does not answer.
    if parent == "link" or os.path.islink(path):
        return "link"
    try:
        with os.scandir(path) as entries:
            if next(entries, None) is None:
                return "empty"
    except FileNotFoundError:
        # Below the top level, a directory may be one that the job creates.
        return "absent" if parent is None else ""
    except (OSError, ValueError):
        return ""
    return "" if _VARIES.match(path) else "populated"


def _parents(paths: List[str], depth: int) -> List[str]:
    """Return the first `depth` directories on the way to each absolute path."""
    split = [os.path.normpath(path).split("/")[: depth + 1] for path in paths if re.match(r"/[\w.-]+(/|$)", path)]
    parents = ("/".join(parts[:end]) for parts in split for end in range(2, len(parts) + 1))
    # What a job needs from these two is looked for by name. Their other contents are the host's own affair.
    return [each for each in parents if each not in ("/opt", "/home")]


def _versions(modules: Set[str], path: List[str]) -> Dict[str, str]:
    """Return the versions of the distributions that hold these modules, and of those that they require."""
    installed: Dict[str, List[str]] = {}
    unlike_their_modules = []
    for directory in path if modules else ():
        with contextlib.suppress(OSError):
            listing = os.listdir(directory)
            for entry, name, version in re.findall(r"(?m)^(([\w.]+)-([^-\n]+).*\.\w+-info)$", "\n".join(listing)):
                installed.setdefault(_normalise(name), [version, directory + "/" + entry])
                if name.lower() not in listing:
                    unlike_their_modules.append(_normalise(name))
    names = sorted(installed.keys() & set(map(_normalise, modules)))
    # `yaml` comes from PyYAML, as only that distribution's own files tell.
    unmatched = {each for each in modules if _normalise(each) not in installed}
    for name in unlike_their_modules:
        if unmatched:
            info = installed[name][1]
            held = unmatched.intersection(
                re.findall(r"(?m)^\w+", _text(info + "/top_level.txt") or _text(info + "/RECORD"))
            )
            if held:
                names.append(name)
                unmatched -= held
    for name in names:
        head = _text(installed[name][1] + "/METADATA") if len(names) < _MOST_PACKAGES else ""
        required = map(_normalise, re.findall(r"(?m)^Requires-Dist: *([\w.-]+)(?!.*extra *==)", head))
        names.extend(each for each in required if each in installed and each not in names)
    return {name: installed[name][0] for name in names}


def _normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def limit(which: int) -> str:
    """Return a soft limit."""
    soft = resource.getrlimit(which)[0]
    return "unlimited" if soft == resource.RLIM_INFINITY else str(soft)


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(1 << 16)
    except OSError:
        return ""
