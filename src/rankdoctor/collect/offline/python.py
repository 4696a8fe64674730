"""The probe's analysis of a Python job, adapted to a file system of which some parts cannot be seen."""

import os
import re
from typing import cast

from rankdoctor.collect.offline.files import RankFiles
from rankdoctor.collect.offline.interpreter import ReadInterpreter
from rankdoctor.data.runtime_provided import runtime_provided
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe import Env, Json
from rankdoctor.probe.python.conditions import Atom
from rankdoctor.probe.python.job import PythonJob
from rankdoctor.probe.python.loads import LoadPlan
from rankdoctor.probe.python.walk import Walk

# Lines of `.pth` files that supply no module but `distutils`.
_PLAIN_HOOK = re.compile(r"_distutils_hack|_virtualenv|coloredlogs|COV_CORE|COVERAGE_PROCESS")


class ReadWalk(Walk):
    def note_import(self, module: str, name: str = "") -> None:
        super().note_import(module, name)
        # Where mpi4py is seen, its record in the data does this.
        starts = f"{module}.{name}.".startswith("mpi4py.MPI.") and self.initialises_mpi
        if starts and self.is_partial() and not self.finder.top("mpi4py", self.path):
            self.note_mpi()

    def holds(self, atom: Atom) -> bool | None:
        return None if UNKNOWN in self.python.env.get(atom[0], "") else super().holds(atom)

    def note_missing(self, name: str) -> None:
        if UNKNOWN in name:
            self.gap("a module whose name is not known")
            return
        super().note_missing(name)
        package = name.partition(".")[0]
        is_known = self.frameworks_of(package) or package in runtime_provided().packages.leave_ranks_alone
        if not is_known and self.is_partial():
            self.sets_of.setdefault(package, set()).update(("*", "@group"))

    def is_partial(self) -> bool:
        """Tell whether a module that was not found may still exist when the job runs."""
        files, python = cast(RankFiles, self.fs), cast(ReadInterpreter, self.python)
        directories = [
            *self.path,
            *(directory for each in self.modules.values() if each.own for directory in each.found.directories),
        ]
        is_lone = any(os.path.dirname(each) in directories for each in files.lone_scripts)
        return python.may_have_more or bool(files.unread) or is_lone or any(map(files.is_open, directories))


class ReadJob(PythonJob):
    interpreter_kind = ReadInterpreter

    def new_walk(self) -> Walk:
        return ReadWalk(self.finder, self._syntax, self._table, self._deadline)

    @property
    def is_seen(self) -> bool:
        return cast(ReadInterpreter, self._python).is_seen

    def facts(self) -> Json:
        facts, files = super().facts(), cast(RankFiles, self.finder.fs)
        facts["version"] = facts["version"][:2] if self.is_seen else ()
        script = facts["script"]
        if facts["script_state"] != "present" and (files.is_open(script) or files.unread):
            facts.update(script_state="present", gaps=[f"`{os.path.basename(script)}`, which is not at hand"])
        # `check` has a trial to tell whether an import hook supplies a module.
        hooks = [line for _, line in self.finder.hooks]
        is_plain = all(map(_PLAIN_HOOK.search, hooks))
        supplied = {"distutils"} if hooks else set()
        missing = [] if cast(ReadWalk, self._walk).is_partial() else facts["missing"]
        facts["missing"] = [
            each | {"certain": each["certain"] and is_plain} for each in missing if each["module"] not in supplied
        ]
        return facts

    def mounted_ahead(self) -> list[str]:
        """Return the unseen directories that come before the image's, from which the job may get its packages."""
        path, files = self._walk.path, cast(RankFiles, self.finder.fs)
        ahead = path[: path.index(self._python.stdlib[0])]
        return [each for each in ahead if files.is_open(each) and not self._holds_the_job(each)]

    def _holds_the_job(self, directory: str) -> bool:
        return directory in (self._python.cwd, os.path.dirname(self._walk.script or ""))


class ReadPlan(LoadPlan):
    def __init__(self, job: ReadJob) -> None:
        super().__init__(job.plan(), job.finder.fs)
        self.job = job

    def loads(self, env: Env) -> list[Json]:
        if not self.job.is_seen:
            return []
        loads = super().loads(env)
        if not (mounted := self.job.mounted_ahead()):
            return loads
        why = f"what `{mounted[0]}` holds is not known before the job runs"
        return loads[:1] + [each | {"faults": [], "unknown": why} if each["faults"] else each for each in loads[1:]]
