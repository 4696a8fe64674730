"""Searches for a change to the loader's variables that would make a failing load succeed.

Each candidate change is tried on the loader model for the whole job. It must remove the fault and cause no other.
"""

import contextlib
import os
import zlib
from typing import Dict, List, Optional, Set, Tuple

from . import Env, Json, builds, search_locations
from .host.search_paths import is_stubs
from .loader import ElfError, FileSystem, read_elf
from .modules.search import library_copies
from .mpi import identify
from .subject import Subject

MAX_TRIED = 16
"""At most this many copies of one library are tried. The others are listed as not tried."""
MAX_COPIES = 64
MAX_FAULTS = 12
MAX_ADDITIONS = 6

_FaultKey = Tuple[str, str, str, str]


def search(subject: Subject, where: Json, hints: List[str]) -> Json:
    """Return a `Search` for each library at fault, keyed by its name."""
    loads = subject.loads(subject.env)
    faults: Dict[str, Tuple[Json, Json]] = {}
    for load in sorted(loads, key=lambda each: each.get("when") in ("optional", "gpu")):
        for fault in load.get("faults", ()):
            faults.setdefault(fault["name"], (load, fault))
    requesters = [path for _, fault in faults.values() for path in fault.get("chain", ())]
    repair = _Repair(subject, loads, where, hints, requesters)
    return {name: repair.search_for(load, fault) for name, (load, fault) in list(faults.items())[:MAX_FAULTS] if name}


def replacements(subject: Subject, where: Json, hints: List[str], chain: List[str]) -> Json:
    """Return a `Search` whose `parents` are the other copies of these libraries."""
    repair = _Repair(subject, subject.loads(subject.env), where, hints, chain)
    return {"parents": repair.parents(chain, None), "complete": repair.complete}


class _Repair:
    def __init__(
        self, subject: Subject, loads: List[Json], where: Json, hints: List[str], requesters: List[str]
    ) -> None:
        self._subject, self._fs = subject, subject.fs
        beside = [os.path.dirname(path) for path in requesters]
        if subject.python:
            beside += [os.path.join(subject.python.prefix, "bin")]
        places = search_locations.Places(subject, where, hints)
        self._index = search_locations.libraries(places, where, [*beside, subject.cwd])
        self.complete = places.complete
        self._where = where
        self._sought_in_modules: Set[str] = set()
        self._process = subject.process()
        self._before = set(_faults(loads))
        self._names = {each["path"]: each["name"] for each in _libraries(loads)}

    def search_for(self, load: Json, fault: Json) -> Json:
        """Return the `Search` for one fault."""
        name, fault_key = os.path.basename(fault["name"]), _fault_key(load, fault)
        # Debian's MPICH is called `libmpich`, and every other MPI `libmpi`.
        stem = name.partition(".so")[0]
        stems = ("libmpi.so", "libmpich.so") if stem in ("libmpi", "libmpich") and "so." in name else (stem + ".so",)
        if load.get("when") not in ("optional", "gpu"):
            self._add_copies_in_modules(name)
        along = [path for path, _ in self._process.copies(name, (fault.get("chain") or [None])[-1])]
        self._index[name] = along + self._index.get(name, [])
        others = self._other_copies(name, fault.get("path"))
        if name == os.path.basename(load["target"]):
            others += [path for each in load.get("alternatives", ()) for path in self._other_copies(each, None)]
        absent = fault["kind"] == "missing" and name == fault["name"]
        copies = self._copies(others, absent, fault.get("path"), fault_key)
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
                    # A preloaded file satisfies requests for its soname, so it can replace a missing link.
                    changes = [{"preload": [path]}] if soname == name else []
                    relatives.append(dict(self._copy(path, changes, None, fault_key), soname=soname or other))
        return {
            "copies": [dict(each, on_path=each["path"] in along) for each in copies],
            "relatives": relatives[:MAX_COPIES],
            "parents": self.parents(fault.get("chain", []), fault_key),
            "complete": self.complete,
        }

    def parents(self, chain: List[str], fault_key: Optional[_FaultKey]) -> List[Json]:
        """Return the other copies of these libraries with which the load passes, or may pass."""
        copies = []
        for path in reversed(chain):
            name = os.path.basename(self._names.get(path, ""))
            if self._sought_in_modules or fault_key is None:
                self._add_copies_in_modules(name)
            others = self._other_copies(name, path)
            copies += self._copies(others, False, path, fault_key)
        return [each for each in copies if each.get("cure") or not each["tried"]]

    def _add_copies_in_modules(self, name: str) -> None:
        if name and name not in self._sought_in_modules:
            self._sought_in_modules.add(name)
            # A module's own path to a file comes first, since that is how the copy is matched with its module.
            for path in reversed(library_copies(self._subject, self._where, name)):
                self._index.setdefault(os.path.basename(path), []).insert(0, path)

    def _other_copies(self, name: str, chosen: Optional[str]) -> List[str]:
        """Return the distinct files with this name, other than `chosen` and CUDA's stubs."""
        seen = {self._fs.realpath(chosen)} if chosen else set()
        others = []
        for path in self._index.get(name, ()):
            if self._fs.realpath(path) not in seen and not is_stubs(os.path.dirname(path), self._fs):
                seen.add(self._fs.realpath(path))
                others.append(path)
        return others[:MAX_COPIES]

    def _copies(
        self, paths: List[str], absent: bool, replaced: Optional[str], fault_key: Optional[_FaultKey]
    ) -> List[Json]:
        copies = []
        for number, path in enumerate(paths):
            directory = os.path.dirname(path)
            changes = [{"back": [directory]}] if absent else [{"front": [directory]}, {"preload": [path]}]
            copies.append(self._copy(path, changes if number < MAX_TRIED else [], replaced, fault_key))
        return copies

    def _copy(self, path: str, changes: List[Json], replaced: Optional[str], fault_key: Optional[_FaultKey]) -> Json:
        """Return a `Copy`, with the first of the changes that makes the job use it."""
        copy: Json = {"path": path, "soname": _soname(path, self._fs), "replaces": replaced, "tried": False}
        copy.update(build=builds.fingerprint(path, self._fs), files=[self._fs.realpath(path)])
        for number, change in enumerate(changes):
            if self._subject.seconds < 2:
                break
            cure, then, loads = self._try(change, fault_key)
            # If there is no fault to remove, the change must at least take the other file out of the process.
            if fault_key is None and any(each["path"] == replaced for each in _libraries(loads)):
                cure = None
            if cure or number == 0:
                copy.update(self._effects(path, loads), cure=cure, then=then, tried=True)
            if cure or copy["soname"] is None:
                break
        return copy

    def _try(self, change: Json, fault_key: Optional[_FaultKey]) -> Tuple[Optional[Json], Optional[Json], List[Json]]:
        """Try a change, adding any directories that the copy itself needs.

        Return the completed change (None if it does not work), the fault that remains, and the job's loads.
        """
        first = None
        for _ in range(MAX_ADDITIONS):
            loads = self._subject.loads(_apply_change(self._subject.env, change))
            now = _faults(loads)
            new = next((fault for each, fault in now.items() if each not in self._before), None)
            first = first or new
            if fault_key and fault_key in now:
                return None, first or now[fault_key], loads
            if new is None:
                return change, None, loads
            added = change.get("back", [])
            if new["kind"] == "missing" and self._sought_in_modules:
                self._add_copies_in_modules(new["name"])
            more = [path for path in self._other_copies(new["name"], None) if os.path.dirname(path) not in added]
            if new["kind"] != "missing" or not more or self._subject.seconds < 2:
                break
            # The choice among builds is left to the check that is repeated with this change.
            if len({builds.fingerprint(path, self._fs) for path in more}) > 1:
                return change, new, loads
            change = dict(change, back=[*added, os.path.dirname(more[0])])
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
        fingerprints = {builds.fingerprint(each, self._fs) for each in [path, *(each["path"] for each in added)]}
        return {
            "build": "{:08x}".format(zlib.crc32(os.fsencode(" ".join(sorted(fingerprints))))),
            "files": [self._fs.realpath(each) for each in own],
            "needs": sorted(needs),
            "mpis": identify.libraries(loads, self._fs),
        }


def _libraries(loads: List[Json]) -> List[Json]:
    return [each for load in loads for each in load.get("libraries", ())]


def _apply_change(env: Env, change: Json) -> Env:
    path = [*change.get("front", ()), env.get("LD_LIBRARY_PATH"), *change.get("back", ())]
    preload = [*change.get("preload", ()), env.get("LD_PRELOAD")]
    return dict(env, LD_LIBRARY_PATH=":".join(filter(None, path)), LD_PRELOAD=":".join(filter(None, preload)))


def _faults(loads: List[Json]) -> Dict[_FaultKey, Json]:
    """Return the faults that could matter. A library that the job can do without is no reason to reject a change."""
    return {
        _fault_key(load, fault): fault
        for load in loads
        for fault in load.get("faults", ())
        if load.get("when") not in ("optional", "gpu") or len(fault.get("chain", ())) > 1
    }


def _fault_key(load: Json, fault: Json) -> _FaultKey:
    return (
        load["key"],
        fault["kind"],
        fault["name"],
        fault.get("detail", "") if fault["kind"] != "unusable" else "",
    )


def _soname(path: str, fs: FileSystem) -> Optional[str]:
    """Return the file's soname, "" if it has none, or None if it is not a library."""
    try:
        return read_elf(path, fs).soname or ""
    except (ElfError, OSError):
        return None
