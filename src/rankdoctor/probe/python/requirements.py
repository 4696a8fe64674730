"""Finds installed packages that conflict with the requirements of others, from their metadata.

A conflict only suggests a trial, since most are harmless. So a requirement counts as met if a version's leading numbers
cannot decide it, or if its marker tests more than Python's version and Linux.
"""

import os
import re
from itertools import takewhile
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from .. import Json
from .finder import Finder

Distribution = NamedTuple("Distribution", [("name", str), ("version", str), ("directory", str), ("entry", str)])

_LIMIT = 400
_REQUIRES = re.compile(r"(?m)^Requires-Dist: *([\w.-]+) *(?:\[.*?\])? *\(?([^;)\r\n]*)\)? *;? *(.*)")
_CLAUSE = re.compile(r"([<>]=?|[=!~]=) *(\d+(?:\.\d+)*)(\S*)$")
_LINUX = re.compile(r"""(platform_system|sys_platform) *== *["'][lL]inux["']$""")


def conflicts(finder: Finder, imported: Dict[str, List[str]]) -> List[Json]:
    """Return a `PackageConflict` for each unmet requirement.

    `imported` gives the distributions that may hold each module.
    """
    installed = _installed(finder)
    found: List[Json] = []
    needs: Dict[str, List[Tuple[str, str]]] = {}
    for module, names in imported.items():
        queue = [name for name in map(_normalise, names) if name in installed][:1]
        found += [dict(each, module=module) for each in _for_other_python(finder, module)][:1]
        for name in queue:
            own = installed[name][0]
            found += [dict(each, module=module) for each in _out_of_place(finder, installed[name])]
            if name not in needs:
                needs[name] = _requirements(finder, own) if len(needs) < _LIMIT else []
            for needed, clauses in needs[name]:
                other = installed.get(_normalise(needed), [Distribution(needed, "", "", "")])[0]
                if not other.directory or not allows(clauses, other.version):
                    conflict = _conflict(finder, "version" if other.directory else "absent", other, needed + clauses)
                    found.append(dict(conflict, module=module, by=own.name + " " + own.version))
                if other.directory and _normalise(needed) not in queue:
                    queue.append(_normalise(needed))
    return found[:40]


def allows(clauses: str, version: str) -> bool:
    """Return False only if the version is certainly outside clauses such as `>=1.2,<2`."""
    has = re.match(r"(\d+(?:\.\d+)*)(?![\d!])([^+]*)", version)
    for clause in (_CLAUSE.match(each.strip()) for each in clauses.split(",")):
        if not has or not clause or "!" in clause.group(3):
            continue
        how, bound, rest = clause.group(1), _numbers(clause.group(2)), clause.group(3)
        own = _numbers(has.group(1)) + [0] * len(bound)
        start, padded = own[: len(bound)], (bound + [0] * len(own))[: len(own)]
        order = (own > padded) - (own < padded)
        if rest == ".*":
            fits = (start == bound) == (how == "==")
        elif not order and (rest or has.group(2)):
            fits = True
        elif how == "~=":
            fits = order >= 0 and start[:-1] == bound[:-1]
        else:
            fits = order != 0 if how == "!=" else "<=>"[order + 1] in how
        if not fits:
            return False
    return True


def _numbers(text: str) -> List[int]:
    return [int(part[:20]) for part in text.split(".")]


def _normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _installed(finder: Finder) -> Dict[str, List[Distribution]]:
    """Return the copies of each distribution, in the order of the path."""
    found: Dict[str, List[Distribution]] = {}
    for directory in dict.fromkeys(finder.path):
        for entry in sorted(name for name in finder.listing(directory) if name.endswith("-info")):
            name, version, *_ = [*entry.rpartition(".")[0].split("-"), ""]
            found.setdefault(_normalise(name), []).append(
                Distribution(name, version, directory, directory + "/" + entry)
            )
    return found


def _requirements(finder: Finder, own: Distribution) -> List[Tuple[str, str]]:
    head = os.fsdecode((finder.read(own.entry + "/METADATA") or b"").partition(b"\n\n")[0])
    if own.entry.endswith(".egg-info"):
        listed = re.split(r"(?m)^\[", os.fsdecode(finder.read(own.entry + "/requires.txt") or b""))[0]
        head = re.sub(r"(?m)^", "Requires-Dist: ", listed)
    python = ".".join(map(str, finder.python.version[:2]))
    return [
        (name, clauses.replace(" ", ""))
        for name, clauses, marker in _REQUIRES.findall(head)
        if all(_holds(each.strip(), python) for each in marker.split(" and "))
    ]


def _holds(marker: str, python: str) -> bool:
    test = re.match(r"""python_version *([<>]=?|[=!]=) *["'](\d+\.\d+)["']$""", marker)
    return allows(test.group(1) + test.group(2), python) if test else not marker or bool(_LINUX.match(marker))


def _out_of_place(finder: Finder, copies: List[Distribution]) -> Iterator[Json]:
    """Yield a conflict for a copy from outside the environment that is for another Python or hides another version."""
    own = copies[0]
    if _path_source(finder, own.directory) is None:
        return
    tags = re.findall(r"(?m)^Tag: cp(\d)(\d+)-cp", os.fsdecode(finder.read(own.entry + "/WHEEL") or b""))
    hidden = next((each for each in copies if each.directory != own.directory), own)
    if tags and tuple(map(str, finder.python.version[:2])) not in tags:
        yield _conflict(finder, "python", own, ".".join(tags[0]))
    elif hidden.version != own.version:
        yield dict(_conflict(finder, "hides", own, hidden.version), by=hidden.directory)


def _for_other_python(finder: Finder, module: str) -> Iterator[Json]:
    """Yield a conflict for each extension module that only another Python can load. This needs no metadata."""
    package = finder.top(module)
    for directory in package.directories if package else ():
        built = re.findall(r"(?m)^(\w+)\.cpython-(\d)(\d+).*\.so$", "\n".join(sorted(finder.listing(directory))))
        for stem, major, minor in built:
            if not finder.find_in(stem, [directory]):
                own = Distribution(module, "", os.path.dirname(directory), "")
                yield _conflict(finder, "python", own, major + "." + minor)


def _path_source(finder: Finder, directory: str) -> Optional[str]:
    python = finder.python
    if directory in python.sites:
        return "user" if directory.startswith(python.user_base() + "/lib") else None
    return "PYTHONPATH" if directory in takewhile(lambda each: each not in python.stdlib, finder.path) else None


def _conflict(finder: Finder, kind: str, own: Distribution, wanted: str) -> Json:
    way = _path_source(finder, own.directory)
    return {
        "kind": kind,
        "name": own.name,
        "version": own.version,
        "folder": own.directory,
        "wanted": wanted,
        "way": way,
    }
