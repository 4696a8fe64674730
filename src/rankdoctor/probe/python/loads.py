"""Replays planned loads through the loader model, in a given environment."""

import os
from typing import List, Optional, Set, Tuple

from .. import Env, Json
from ..loader import FileSystem
from ..loader.objects import Outcome
from ..loader.process import Process
from .planned import Planned


class LoadPlan:
    """What a Python job loads. `fields` is the result of `PythonJob.plan`, made here or in an earlier launch."""

    def __init__(self, fields: Json, fs: FileSystem) -> None:
        self.fields, self.fs = fields, fs
        self.prefix: str = fields["prefix"]
        self.planned = [Planned.from_json(each) for each in fields["loads"]]
        self._replayed: Optional[Tuple[Env, List[Json], Process]] = None

    def loads(self, env: Env) -> List[Json]:
        """Return each `Load`, in the job's order, starting with the interpreter."""
        return self._replay(env)[1]

    def process(self, env: Env) -> Process:
        """Return the loader model after the job's loads."""
        return self._replay(env)[2]

    def start(self, env: Env) -> "Replay":
        """Start the interpreter in the loader model."""
        return Replay(self.fields["executable"], self.fields["ctypes"], env, self.fields["cwd"], self.fs)

    def _replay(self, env: Env) -> Tuple[Env, List[Json], Process]:
        if self._replayed is None or self._replayed[0] != env:
            replays = {"": self.start(env)}
            loads = [replays[""].program]
            for planned in self.planned:
                if planned.process not in replays:
                    replays[planned.process] = self.start(env)
                loads.append(replays[planned.process].load(planned))
            self._replayed = (dict(env), loads, replays[""].process)
        return self._replayed


class Replay:
    """One process of the job. `ctypes` is the path of that module's extension, unless it is built in."""

    def __init__(self, executable: str, ctypes: Optional[str], env: Env, cwd: str, fs: FileSystem) -> None:
        self.process = Process(env, cwd, fs)
        self._env = env
        self._ctypes = ctypes
        self._libraries: List[Json] = []
        self._reported: Set[Tuple[str, ...]] = set()
        self._broken = False
        #: For the latest load: the arguments of each `dlopen`, as alternatives, for a trial to repeat.
        self.opened: List[List[object]] = []
        started = self.process.start(executable)
        self.program: Json = {"key": "program", "kind": "program", "target": executable, "when": "always"}
        self.program.update(
            libraries=started.libraries, faults=self._new_faults(started, True), unknown=started.unknown
        )

    def load(self, planned: Planned) -> Json:
        """Make a load, and describe it as a `Load`."""
        self._libraries, self.opened = [], []
        when, faults, unknown, others = planned.when, [], None, []
        for step in planned.steps:
            if self._env.get(step.get("unless_set", "")):
                continue
            # The files that a fatal failure did map stay loaded, so later loads are judged as if it had been fixed.
            fatal = planned.when in ("always", "unreached") and step["raises"] not in planned.caught
            outcome, raises = self._run_step(step, fatal)
            unknown = outcome.unknown
            faults += self._new_faults(outcome, fatal and raises not in planned.caught)
            if not outcome.ok:
                when = "optional" if raises in planned.caught else when
                absent = outcome.path is None and raises == step["raises"]
                others = [name for name in step["targets"] if absent and name != outcome.faults[0]["name"]]
                break
        else:
            when = "optional" if planned.caught else when
        load = {name: getattr(planned, name) for name in ("key", "kind", "target", "place", "framework")}
        return dict(load, when=when, libraries=self._libraries, faults=faults, unknown=unknown, alternatives=others)

    def _new_faults(self, outcome: Outcome, fatal: bool) -> List[Json]:
        """Return the faults that do not follow from an earlier one."""
        faults = []
        for fault in outcome.faults:
            same = (fault["kind"], fault["name"], fault["detail"])
            if same not in self._reported and not (self._broken and fault["kind"] == "symbol"):
                faults.append(fault)
        if fatal:
            self._reported.update((fault["kind"], fault["name"], fault["detail"]) for fault in faults)
            self._broken = self._broken or any(fault["kind"] in ("missing", "unusable") for fault in faults)
        return faults

    def _run_step(self, step: Json, keep: bool) -> Tuple[Outcome, str]:
        if step["kind"] == "mpi":
            return self._run_mpi_step(step, keep)
        names, is_global = step["targets"], step.get("is_global", False)
        if step["kind"] == "extension":
            return self._open_first(names, None, is_global, keep, step.get("now", True)), step["raises"]
        if step["kind"] == "search":
            variable = step.get("variable", "")
            directory = step.get("settings", {}).get(variable) or self._env.get(variable)
            directories = [*step["directories"], ""]
            if directory:
                directories.insert(0, directory)
            names = [os.path.join(directory, name) for name in names for directory in directories]
            return self._open_first(names, step["opener"], False, keep, now=False), step["raises"]
        if self._ctypes:
            self._open(self._ctypes, None)
        preload = step.get("preload", [])
        if step.get("retry"):
            outcome = self._open(names[0], self._ctypes, is_global)
            if outcome.ok:
                cuda = any("libcudart.so" in item.path for item in self.process.objects)
                self._preload(preload if cuda else [])
                self.opened.append([names, is_global, True])
                return outcome, step["raises"]
            error = outcome.faults[0]["name"] + " " + (outcome.faults[0]["chain"] or [""])[-1]
            preload = preload if any(entry[0] in error for entry in preload) else []
        self._preload(preload)
        return self._open_first(names, self._ctypes, is_global, keep), step["raises"]

    def _run_mpi_step(self, step: Json, keep: bool) -> Tuple[Outcome, str]:
        abi = "".join(filter(str.isalnum, self._env.get("MPI4PY_MPIABI", "").lower())).replace("impi", "mpich")
        if not abi:
            if self._ctypes:
                self._open(self._ctypes, None)
            if not self.process.defining("MPI_Get_version"):
                chosen = self._env.get("MPI4PY_LIBMPI")
                names: List[str] = []
                for entry in [*step["directories"], ""] if chosen is None else chosen.split(":"):
                    if entry.startswith("~"):
                        entry = self._env.get("HOME", "~") + entry[1:]
                    is_directory = chosen is None or not entry or self.process.fs.isdir(entry)
                    names += [os.path.join(entry, name) for name in step["targets"]] if is_directory else [entry]
                outcome = self._open_first(names, self._ctypes, False, keep)
                if not outcome.ok or outcome.unknown:
                    return outcome, step["raises"]
            abi = "openmpi" if self.process.defining("ompi_mpi_comm_self") else "mpich"
        if abi not in step["variants"]:
            return Outcome("this mpi4py has no module for the MPI ABI `{}`".format(abi)), "ImportError"
        return self._open_first([step["variants"][abi]], None, False, keep), "ImportError"

    def _preload(self, entries: List[List[str]]) -> None:
        for path in (path for entry in entries for path in entry[1:]):
            if self._open(path, self._ctypes).ok:
                self.opened.append([[path], False, True])

    def _open_first(
        self, names: List[str], opener: Optional[str], is_global: bool, keep: bool, now: bool = True
    ) -> Outcome:
        """Open the first name that loads. If none does, prefer the failure of a file that exists."""
        failures = []
        for name in names:
            outcome = self._open(name, opener, is_global, keep and len(names) == 1, now)
            if outcome.ok:
                self.opened.append([[outcome.path or name], is_global, now])
                return outcome
            absent = outcome.path is None and outcome.faults[0]["kind"] == "missing"
            failures.append((absent, absent and "/" in name, outcome, name))
        # A trial opens from a different object, so it is given the files that this search found.
        self.opened.append([[f[2].path or f[3] for f in sorted(failures, key=lambda f: f[:2])], is_global, now])
        _, _, outcome, name = min(failures, key=lambda failure: failure[:2])
        if len(names) > 1 and keep:
            return self._open(name, opener, is_global, True, now)
        if not keep:
            self._libraries += outcome.libraries
        return outcome

    def _open(
        self, name: str, opener: Optional[str], is_global: bool = False, keep: bool = False, now: bool = True
    ) -> Outcome:
        outcome = self.process.dlopen(name, opener, is_global, now, keep)
        if outcome.ok or keep:
            self._libraries += outcome.libraries
        return outcome
