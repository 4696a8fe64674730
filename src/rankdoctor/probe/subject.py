"""The job's program as this rank would run it, and the collectors that ask about it."""

from typing import List, Optional

from . import Env, Json, executables
from .context import Context, NoPlan
from .gpu.cuda_paths import opened_late
from .host import search_paths
from .loader import HOST, FileSystem
from .loader.process import Process
from .mpi import identify
from .python.loads import LoadPlan


class Subject(Context):
    """The Context of a Question that is `of_program`. Using it adds the loader model to the payload."""

    def __init__(self, request: Json, words: List[str], env: Env, cwd: str, fs: FileSystem = HOST) -> None:
        super().__init__(request, words, env, cwd, fs)
        self.program: Json = executables.describe(words[0], env, cwd, request["also_in"], fs=fs) if words else {}
        self._python: Optional[LoadPlan] = None

    @property
    def python(self) -> Optional[LoadPlan]:
        """Return the load plan of a Python job, or None for any other program."""
        interpreter = self.program.get("interpreter") or self.program
        if self._python is None and interpreter.get("kind") == "python":
            if self.plan is None:
                raise NoPlan
            self._python = LoadPlan(self.plan, self.fs)
        return self._python

    def loads(self, env: Env) -> List[Json]:
        """Return the loads that the program would make in this environment."""
        if self.python:
            return self.python.loads(env)
        if self.program.get("kind") == "native":
            return program_loads(self.program["path"], env, self.cwd, self.fs)
        return []

    def process(self) -> Process:
        """Return the modelled process after all of the program's loads."""
        if self.python:
            return self.python.process(self.env)
        process = Process(self.env, self.cwd, self.fs)
        process.start(self.program["path"])
        return process


def of_files(subject: Subject) -> Json:
    """Return the `Facts` that need no live host, except for `python`."""
    loads = subject.loads(subject.env)
    mpis = identify.libraries(loads, subject.fs)
    facts: Json = {
        "program": subject.program or None,
        "loads": loads,
        "mpi": mpis[0] if mpis else None,
        "mpis": mpis,
        "search_paths": search_paths.entries(subject.env, subject.cwd, subject.fs),
    }
    facts["cuda_paths"] = opened_late(
        subject.process() if loads and not loads[0]["unknown"] else _plain_process(subject)
    )
    if subject.program.get("kind") == "native":
        facts["starts_mpi"] = identify.imports_mpi_init(subject.program["path"], subject.fs)
    if (
        subject.program.get("kind") in ("native", "python-script")
        and not facts["mpi"]
        and not subject.request["runner"]
    ):
        facts["wrapped"] = executables.wrapped(subject.words[1:], subject.env, subject.cwd, subject.fs)
    return facts


def _plain_process(subject: Subject) -> Process:
    """Return a process with no search paths of its own, for when there is no program to model."""
    process = Process(subject.env, subject.cwd, subject.fs)
    process.start("/bin/sh")
    return process


def program_loads(path: str, env: Env, cwd: str, fs: FileSystem = HOST) -> List[Json]:
    """Return the single `Load` of a native program's start."""
    outcome = Process(env, cwd, fs).start(path)
    return [
        {
            "key": "program",
            "kind": "program",
            "target": path,
            "libraries": outcome.libraries,
            "faults": outcome.faults,
            "unknown": outcome.unknown,
        }
    ]


def mpi_library(loads: List[Json], fs: FileSystem = HOST) -> Optional[Json]:
    """Return the first MPI library that the job loads."""
    return next(iter(identify.libraries(loads, fs)), None)
