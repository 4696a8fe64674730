"""Searches for a change to the loader's variables under which a failing load would pass.

Each idea is tried on the loader model, for the whole job: it must end the fault and cause no other.
"""

import os
from typing import Dict, List, Optional, Set, Tuple

from . import Env, Json, places
from .loader import ElfError, FileSystem, read_elf
from .searchpaths import is_stubs
from .subject import Subject

MAX_COPIES = 6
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
    beside = [os.path.dirname(path) for _, fault in faults.values() for path in fault.get("chain", ())]
    if subject.python:
        beside += [os.path.join(subject.python.prefix, "bin")]
    looked = places.Places(subject, where, hints)
    repair = _Repair(subject, loads, places.libraries(looked, where, [*beside, subject.cwd]))
    return {
        name: dict(repair.of(load, fault), complete=looked.complete)
        for name, (load, fault) in list(faults.items())[:MAX_FAULTS]
        if name
    }


class _Repair:
    def __init__(self, subject: Subject, loads: List[Json], index: Dict[str, List[str]]) -> None:
        self._subject, self._index, self._fs = subject, index, subject.fs
        self._process = subject.process()
        self._before = set(_faults(loads))
        self._names = {each["path"]: each["name"] for load in loads for each in load.get("libraries", ())}

    def of(self, load: Json, fault: Json) -> Json:
        name = os.path.basename(fault["name"])
        # Debian's MPICH goes by `libmpich`, and every other MPI by `libmpi`.
        stem = name.partition(".so")[0]
        stems = ("libmpi.so", "libmpich.so") if stem in ("libmpi", "libmpich") and "so." in name else (stem + ".so",)
        along = [path for path, _ in self._process.copies(name, (fault.get("chain") or [None])[-1])]
        self._index[name] = along + self._index.get(name, [])
        others = self._others(name, fault.get("path"))
        if name == os.path.basename(load["target"]):
            others += [path for each in load.get("alternatives", ()) for path in self._others(each, None)]
        copies = [dict(self._copy(path, name, load, fault), on_path=path in along) for path in others]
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
                    cure = self._cure({"preload": [path]}, load, fault) if soname == name else None
                    relatives.append({"path": path, "soname": soname or other, "cure": cure})
        parents = []
        for path in reversed(fault.get("chain", ())):
            parent = os.path.basename(self._names.get(path, ""))
            parents += [self._copy(each, parent, load, fault) for each in self._others(parent, path)]
        return {
            "copies": copies,
            "relatives": relatives[:12],
            "parents": [each for each in parents if each["cure"]],
        }

    def _others(self, name: str, chosen: Optional[str]) -> List[str]:
        seen = {self._fs.realpath(chosen)} if chosen else set()
        others = []
        for path in self._index.get(name, ()):
            if self._fs.realpath(path) not in seen and not is_stubs(os.path.dirname(path), self._fs):
                seen.add(self._fs.realpath(path))
                others.append(path)
        return others[:MAX_COPIES]

    def _copy(self, path: str, name: str, load: Json, fault: Json) -> Json:
        """A `Copy`, with the least change that makes the job use it."""
        folder = os.path.dirname(path)
        absent = fault["kind"] == "missing" and name == fault["name"]
        ideas = [{"back": [folder]}] if absent else [{"front": [folder]}, {"preload": [path]}]
        cures = (self._cure(idea, load, fault) for idea in ideas) if _soname(path, self._fs) is not None else iter(())
        copy = {"path": path, "soname": _soname(path, self._fs), "cure": next(filter(None, cures), None)}
        if not copy["cure"] and self._subject.seconds > 2:
            now = _faults(self._subject.loads(_changed(self._subject.env, ideas[0])))
            copy["then"] = next((each for mark, each in now.items() if mark not in self._before), None)
            copy["then"] = copy["then"] or now.get(_mark(load, fault))
        return copy

    def _cure(self, idea: Json, load: Json, fault: Json) -> Optional[Json]:
        """The idea, with the folders that the copy needs in its turn; None if it does not work."""
        for _ in range(MAX_ADDITIONS):
            if self._subject.seconds < 2:
                return None
            now = _faults(self._subject.loads(_changed(self._subject.env, idea)))
            new = [each for mark, each in now.items() if mark not in self._before]
            if _mark(load, fault) in now:
                return None
            if not new:
                return idea
            more = [os.path.dirname(path) for path in self._others(new[0]["name"], None)]
            more = [each for each in more if each not in idea.get("back", ())]
            if new[0]["kind"] != "missing" or not more:
                return None
            idea = dict(idea, back=[*idea.get("back", ()), more[0]])
        return None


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
