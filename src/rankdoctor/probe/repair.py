"""Searches for a change to the loader's variables under which a failing load would pass.

Each idea is tried on the loader model, for the whole job: it must end the fault and cause no other.
"""

import contextlib
import os
import zlib
from typing import Dict, List, Optional, Set, Tuple

from . import Env, Json, builds, search_locations
from .host.search_paths import is_stubs
from .loader import ElfError, FileSystem, read_elf
from .mpi import identify
from .subject import Subject

MAX_TRIED = 16
"""Copies of one library. The others are listed as not tried."""
MAX_COPIES = 64
MAX_FAULTS = 12
MAX_ADDITIONS = 6

_Mark = Tuple[str, str, str, str]


def search(subject: Subject, where: Json, hints: List[str]) -> Json:
    """A `Search` for each library at fault, by its name."""
    loads = subject.loads(subject.env)
    faults: Dict[str, Tuple[Json, Json]] = {}
    for load in sorted(loads, key=lambda each: each.get("when") in ("optional", "gpu")):
        for fault in load.get("faults", ()):
            faults.setdefault(fault["name"], (load, fault))
    askers = [path for _, fault in faults.values() for path in fault.get("chain", ())]
    repair = _Repair(subject, loads, where, hints, askers)
    return {name: repair.of(load, fault) for name, (load, fault) in list(faults.items())[:MAX_FAULTS] if name}


def replacements(subject: Subject, where: Json, hints: List[str], chain: List[str]) -> Json:
    """Return a `Search` whose `parents` are the other copies of these libraries."""
    repair = _Repair(subject, subject.loads(subject.env), where, hints, chain)
    return {"parents": repair.parents(chain, None), "complete": repair.complete}


class _Repair:
    def __init__(self, subject: Subject, loads: List[Json], where: Json, hints: List[str], askers: List[str]) -> None:
        self._subject, self._fs = subject, subject.fs
        beside = [os.path.dirname(path) for path in askers]
        if subject.python:
            beside += [os.path.join(subject.python.prefix, "bin")]
        looked = search_locations.Places(subject, where, hints)
        self._index = search_locations.libraries(looked, where, [*beside, subject.cwd])
        self.complete = looked.complete
        self._process = subject.process()
        self._before = set(_faults(loads))
        self._names = {each["path"]: each["name"] for each in _libraries(loads)}

    def of(self, load: Json, fault: Json) -> Json:
        name, mark = os.path.basename(fault["name"]), _mark(load, fault)
        # Debian's MPICH goes by `libmpich`, and every other MPI by `libmpi`.
        stem = name.partition(".so")[0]
        stems = ("libmpi.so", "libmpich.so") if stem in ("libmpi", "libmpich") and "so." in name else (stem + ".so",)
        along = [path for path, _ in self._process.copies(name, (fault.get("chain") or [None])[-1])]
        self._index[name] = along + self._index.get(name, [])
        others = self._others(name, fault.get("path"))
        if name == os.path.basename(load["target"]):
            others += [path for each in load.get("alternatives", ()) for path in self._others(each, None)]
        absent = fault["kind"] == "missing" and name == fault["name"]
        copies = self._copies(others, absent, fault.get("path"), mark)
        relatives: List[Json] = []
        seen: Set[str] = set()
        for other in sorted(each for each in self._index if each.startswith(stems) and each != name):
            for path in self._index[other]:
                soname = _soname(path, self._fs)
                if (
                    soname is not None
                    and self._fs.realpath(path) not in seen
                    and not is_stubs(os.path.dirname(path), self._fs)
                ):
                    seen.add(self._fs.realpath(path))
                    # A preloaded file answers to its soname, so it stands in for a missing link.
                    ideas = [{"preload": [path]}] if soname == name else []
                    relatives.append(dict(self._copy(path, ideas, None, mark), soname=soname or other))
        return {
            "copies": [dict(each, on_path=each["path"] in along) for each in copies],
            "relatives": relatives[:MAX_COPIES],
            "parents": self.parents(fault.get("chain", []), mark),
            "complete": self.complete,
        }

    def parents(self, chain: List[str], mark: Optional[_Mark]) -> List[Json]:
        """Return the other copies of these libraries with which the load passes, or may pass."""
        copies = []
        for path in reversed(chain):
            others = self._others(os.path.basename(self._names.get(path, "")), path)
            copies += self._copies(others, False, path, mark)
        return [each for each in copies if each.get("cure") or not each["tried"]]

    def _others(self, name: str, chosen: Optional[str]) -> List[str]:
        seen = {self._fs.realpath(chosen)} if chosen else set()
        others = []
        for path in self._index.get(name, ()):
            if self._fs.realpath(path) not in seen and not is_stubs(os.path.dirname(path), self._fs):
                seen.add(self._fs.realpath(path))
                others.append(path)
        return others[:MAX_COPIES]

    def _copies(self, paths: List[str], absent: bool, replaced: Optional[str], mark: Optional[_Mark]) -> List[Json]:
        copies = []
        for number, path in enumerate(paths):
            directory = os.path.dirname(path)
            ideas = [{"back": [directory]}] if absent else [{"front": [directory]}, {"preload": [path]}]
            copies.append(self._copy(path, ideas if number < MAX_TRIED else [], replaced, mark))
        return copies

    def _copy(self, path: str, ideas: List[Json], replaced: Optional[str], mark: Optional[_Mark]) -> Json:
        """Return a `Copy`, with the first of the ideas that makes the job use it."""
        copy: Json = {"path": path, "soname": _soname(path, self._fs), "replaces": replaced, "tried": False}
        copy.update(build=builds.fingerprint(path, self._fs), files=[self._fs.realpath(path)])
        for number, idea in enumerate(ideas):
            if self._subject.seconds < 2:
                break
            cure, then, loads = self._try(idea, mark)
            # Where no fault has to end, the idea must at least take the other file out of the process.
            if mark is None and any(each["path"] == replaced for each in _libraries(loads)):
                cure = None
            if cure or number == 0:
                copy.update(self._effects(path, loads), cure=cure, then=then, tried=True)
            if cure or copy["soname"] is None:
                break
        return copy

    def _try(self, idea: Json, mark: Optional[_Mark]) -> Tuple[Optional[Json], Optional[Json], List[Json]]:
        """Try an idea, adding the directories that the copy needs in its turn.

        Return the idea so completed, or None if it does not work; the fault that is left; and the job's loads.
        """
        first = None
        for _ in range(MAX_ADDITIONS):
            loads = self._subject.loads(_changed(self._subject.env, idea))
            now = _faults(loads)
            new = next((fault for each, fault in now.items() if each not in self._before), None)
            first = first or new
            if mark and mark in now:
                return None, first or now[mark], loads
            if new is None:
                return idea, None, loads
            added = idea.get("back", [])
            more = [path for path in self._others(new["name"], None) if os.path.dirname(path) not in added]
            if new["kind"] != "missing" or not more or self._subject.seconds < 2:
                break
            # The choice among builds is not made here. It falls to the check that is repeated with this idea.
            if len({builds.fingerprint(path, self._fs) for path in more}) > 1:
                return idea, new, loads
            idea = dict(idea, back=[*added, os.path.dirname(more[0])])
        return None, first, loads

    def _effects(self, path: str, loads: List[Json]) -> Json:
        """Describe what the process holds with this copy in it."""
        real, libraries = self._fs.realpath(path), _libraries(loads)
        added = [each for each in libraries if each["path"] not in self._names]
        own = [each["path"] for each in added if self._fs.realpath(each["path"]) == real] or [path]
        for each in added:
            if each["needed_by"] in own and each["path"] not in own:
                own.append(each["path"])
        needs = set()
        for each in own:
            with contextlib.suppress(ElfError, OSError):
                needs.update(read_elf(each, self._fs).needed)
        marks = {builds.fingerprint(each, self._fs) for each in [path, *(each["path"] for each in added)]}
        return {
            "build": "{:08x}".format(zlib.crc32(os.fsencode(" ".join(sorted(marks))))),
            "files": [self._fs.realpath(each) for each in own],
            "needs": sorted(needs),
            "mpis": identify.libraries(loads, self._fs),
        }


def _libraries(loads: List[Json]) -> List[Json]:
    return [each for load in loads for each in load.get("libraries", ())]


def _changed(env: Env, cure: Json) -> Env:
    path = [*cure.get("front", ()), env.get("LD_LIBRARY_PATH"), *cure.get("back", ())]
    preload = [*cure.get("preload", ()), env.get("LD_PRELOAD")]
    return dict(env, LD_LIBRARY_PATH=":".join(filter(None, path)), LD_PRELOAD=":".join(filter(None, preload)))


def _faults(loads: List[Json]) -> Dict[_Mark, Json]:
    """Those that could matter: what a job can do without is no reason to turn an idea down."""
    return {
        _mark(load, fault): fault
        for load in loads
        for fault in load.get("faults", ())
        if load.get("when") not in ("optional", "gpu") or len(fault.get("chain", ())) > 1
    }


def _mark(load: Json, fault: Json) -> _Mark:
    return (
        load["key"],
        fault["kind"],
        fault["name"],
        fault.get("detail", "") if fault["kind"] != "unusable" else "",
    )


def _soname(path: str, fs: FileSystem) -> Optional[str]:
    """Its soname, "" if it has none, and None if it is no library at all."""
    try:
        return read_elf(path, fs).soname or ""
    except (ElfError, OSError):
        return None
