"""What a launch's program does with several ranks, threads or GPUs, as far as its files show."""

import re
import sys
from functools import cached_property
from posixpath import basename

from rankdoctor.analysis.mpi.compatibility import initialises_mpi
from rankdoctor.data.placement import joined, programs
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.engine.wrappers import wrapper_reason
from rankdoctor.launch.job import Group
from rankdoctor.model.loads import Place
from rankdoctor.model.questions import Facts, Mentions
from rankdoctor.text.traced import is_known, shown
from rankdoctor.text.words import is_python, name_of

_MOST_FILES = 200
"""`PythonFacts.code` lists no more files than this."""


class RankProgram:
    """A group's program, as its first host has it. In `lint`, often only its name is known."""

    def __init__(self, group: Group, host: HostContext | None) -> None:
        self.words, self.host = group.program.words, host
        self.facts = host.view.facts if host else Facts()
        self.name = name_of(self.words[0]) if self.words else ""
        self.is_python = bool(
            group.program.runner or self.facts.python or is_python(self.name) or self.name.endswith(".py")
        )
        self.is_native = bool(self.facts.program and self.facts.program.kind == "native" and not self.is_python)
        self.is_idle = bool(group.program.opaque or not self.words or (host and host.is_idle))
        """There is no program to judge, or it does no work."""

    @property
    def label(self) -> str:
        script = next((word for word in self.words[:4] if self.is_python and word.endswith(".py")), None)
        return f"`{name_of(shown(script or self.words[0]))}`"

    @property
    def is_chore(self) -> bool:
        """Tell whether it is an everyday command, such as `hostname` or `cp`."""
        # The replay's tables are slow to import, and only a job with a script has this question.
        from rankdoctor.shell.replay import harmless

        return not self.is_python and bool(self.words and harmless.makes(self.words[0]))

    @cached_property
    def is_opaque(self) -> bool:
        """Tell whether the real work is done by code that was not read, such as an R script or a wrapped program."""
        is_interpreter = bool(re.fullmatch(programs().interpreters, self.name))
        return is_interpreter or not is_known(self.name) or bool(wrapper_reason(self.facts, self.words))

    @cached_property
    def libraries(self) -> list[str]:
        loads = (load for load in self.facts.loads if load.when != "unreached")
        return [basename(each.name) for load in loads for each in load.libraries]

    def loads(self, *patterns: str) -> bool:
        return any(any(map(re.compile(pattern).match, self.libraries)) for pattern in patterns)

    @cached_property
    def is_application(self) -> bool:
        """Tell whether it is a compiled program that computes, as its libraries show, and so is no mere wrapper."""
        table = programs()
        return self.is_native and self.loads(
            table.openmp_libraries, table.threaded_libraries, table.numerical_libraries
        )

    @property
    def _all_libraries_known(self) -> bool:
        """Tell whether it is a dynamically linked program that does all its work itself."""
        is_loaded = not any(load.faults or load.unknown for load in self.facts.loads)
        return self.is_native and is_loaded and bool(self.libraries) and not self.is_opaque

    def may_use(self, *libraries: str) -> bool:
        """Tell whether it may run code of such a library. That is ruled out only if all its code is known."""
        python = self.facts.python
        if python and python.prefix and python.code and not (python.packages or python.gaps or python.missing):
            return False
        return self.loads(*libraries) or not self._all_libraries_known

    @cached_property
    def fills_its_cpus(self) -> bool:
        """Tell whether its own code uses OpenMP, which by default starts a thread for each CPU of the rank's mask."""
        if not self.is_native or re.fullmatch(programs().sets_own_threads, self.name):
            return False
        libraries = [each for load in self.facts.loads for each in load.libraries]
        others = {each.path for each in libraries if each.needed_by and ".so" in basename(each.path)}
        return any(
            re.match(programs().openmp_libraries, each.name) and each.needed_by not in others for each in libraries
        )

    @cached_property
    def has_threaded_blas(self) -> bool:
        """Tell whether it is a Python job whose NumPy or SciPy has a BLAS that starts threads."""
        return self.is_python and self.loads("lib(scipy_)?openblas", "libmkl")

    @property
    def threading_runtime(self) -> str | None:
        """Return what starts a thread for each CPU of the rank's mask by default, if its own code uses that."""
        if self.fills_its_cpus:
            return "OpenMP"
        return "NumPy's BLAS" if self.has_threaded_blas and self.sign("uses_blas") else None

    @property
    def mpi_sign(self) -> str | None:
        """Return what shows that it is an MPI program, as words that follow its name, or None."""
        if self.host and initialises_mpi(self.host):
            return "initialises MPI"
        is_named = bool(re.fullmatch(joined(programs().mpi_programs), self.name)) and not self.name.endswith(".sh")
        if self.is_python or not (is_named or "-parallel" in self.words):
            return None
        if self.facts.mpi:
            return f"is linked with {self.facts.mpi.vendor}"
        return "is an MPI program, to judge by its name" if is_named and not self.facts.program else None

    @cached_property
    def _question(self) -> Mentions | None:
        paths: tuple[str, ...] = ()
        if self.facts.python and "-c" not in self.facts.python.code:
            paths = tuple(self.facts.python.code)
        elif self.is_native and self.facts.program and self.facts.program.path and self.facts.cpu_counts:
            paths = (self.facts.program.path,)
        signs = tuple((name, joined(pattern)) for name, pattern in programs().signs.items())
        return Mentions(paths, signs) if paths else None

    def pending(self) -> list[Ask]:
        """Return the request for a search of its files, unless that has been made. It costs a launch."""
        return self.host.pending(self._question) if self.host and self._question else []

    @property
    def _mentions(self) -> dict[str, tuple[Place, ...]] | None:
        return self.host.view.answer(self._question) if self.host and self._question else None

    @property
    def was_searched(self) -> bool:
        """Tell whether all of its own code was searched, so that a sign that was not found is absent."""
        python = self.facts.python
        return self._mentions is not None and not (python and (python.cut_off or len(python.code) >= _MOST_FILES))

    def sign(self, name: str) -> Place | None:
        """Return where its files first show one of the signs in `placement.toml`."""
        return next(iter((self._mentions or {}).get(name, ())), None)

    @property
    def packages(self) -> set[str]:
        """Return the packages that its own Python files import, outside the standard library."""
        statements = [each.text.partition(" ")[2] for each in (self._mentions or {}).get("imports", ())]
        names = {name for text in statements for name in re.findall(r"(?:^|,) *(\w+)", text)}
        paths = self.facts.python.code if self.facts.python else ()
        own = {part.removesuffix(".py") for path in paths for part in path.split("/")}
        return names - own - sys.stdlib_module_names

    @property
    def may_be_serial(self) -> bool:
        """Tell whether the basic facts leave open that it works alone, so that its files are worth a search."""
        python = self.facts.python
        if self.is_opaque or self.facts.mpi or self.facts.starts_mpi:
            return False
        if not python:
            return self._all_libraries_known and not self.loads(programs().parallel_libraries)
        reads_rank = any(re.search("RANK|PROCID|LOCALID|NODEID|MASTER_|WORLD_", read.name) for read in python.reads)
        has_others = not python.packages.keys() <= set(programs().serial_packages.split())
        return not (python.mpi_start or python.rendezvous or reads_rank or has_others)

    @property
    def is_self_contained(self) -> bool:
        """Tell whether a search has shown that it starts no process, and imports nothing that might."""
        is_plain = self.packages <= set(programs().serial_packages.split())
        # Most applications can run a shell command, and that does not make them wrappers.
        starts = self.sign("starts_jobs" if self.is_application else "starts_processes")
        return self.was_searched and is_plain and not starts and not self.is_opaque


def program_of(context: JobContext, group: Group) -> RankProgram:
    return context.cached(_programs)[group]


def _programs(context: JobContext) -> dict[Group, RankProgram]:
    first = {host.group: host for host in reversed(context.hosts)}
    return {group: RankProgram(group, first.get(group)) for group in context.job.groups}
