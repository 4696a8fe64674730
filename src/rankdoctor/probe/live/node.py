"""The entry point on a node: finds the job's processes, samples them over a window, and answers."""

import contextlib
import os
import re
import time
from typing import Any, Callable, Dict, Iterator, List, Optional

from .. import Json, frames
from ..secrets import MASK, is_secret
from . import procfs, python_stacks, ras
from .builds import Builds
from .members import find_logins, find_members
from .patience import within
from .ranks import assign_roles, uses_mpi
from .recorder import Recorder
from .tables import Environments, Table
from .unwind import Unwinder
from .waits import Waits
from .watch import Watch, describe_refusal

_TICKS = 48
_TICKS_PER_PROGRESS = 12
_TICKS_PER_NATIVE_STACK_OF_PYTHON = 24
_RECENT_COLLECTIVES = 32
_MAX_SPIED_CHILDREN = 16
"""For each rank. A pool of compile workers can have dozens, all idle."""
_SPIES_AT_ONCE = 8
_TIME_FOR_SPIES = 5
_TIME_FOR_FILES = 3
_PYTHON = re.compile(r"/(lib)?python[\d.]*[a-z]*(\.so[\d.]*)?( \(deleted\))?$")


def sample(context: Any, selection: Json, options: Json) -> Iterator[Json]:
    """Yield `found` as soon as the job's processes are known, and then `sample`, a `HostSample` with its tables.

    `selection` is as in `members.py`. Its `origin` names the launching host, which may be sampled by another probe.
    """
    machine = procfs.machine_id()
    origin = selection["origin"]
    here = {"node": context.env.get("SLURMD_NODENAME")}
    if machine == origin["machine"]:
        if origin["is_sampled"] and "pid" not in selection:
            yield dict(here, kind="duplicate")
            return
        selection = dict(selection, inspector=origin["pid"])
    members = find_members(procfs.read_processes(), selection)
    roles = assign_roles(members, options["conventions"])
    logins = find_logins([process for process in members if roles[process.pid]["role"] == "launcher"])
    yield dict(here, kind="found", logins=logins)
    sampler = _Sampler([Watch(process, roles[process.pid]) for process in members], options)
    try:
        within(max(1, context.seconds - 1), sampler.run)
    except TimeoutError as error:
        sampler.refusals.append(describe_refusal(sampler.source, error))
    yield dict(sampler.describe(), kind="sample", machine=machine, **here)


class _Sampler:
    """Takes the samples. It can describe what it has so far at any time, should a source block it."""

    def __init__(self, watches: List[Watch], options: Json) -> None:
        self._watches, self._options = watches, options
        self._ranks = [watch for watch in watches if watch.role["role"] == "rank"]
        self._python = [watch for watch in watches if _runs_python(watch)]
        self._unwinder, self._recorder = Unwinder(), Recorder(options["layouts"])
        self._pauses: List[float] = []
        self._ras: List[Json] = []
        self._addresses: List[str] = []
        self._started, self._seconds = time.time(), 0.0
        self.refusals: List[Json] = []
        self.source = "proc"
        """The source that is being read."""

    def run(self) -> None:
        if not self._watches:
            return
        seconds = self._options["seconds"]
        for watch in self._watches:
            watch.sample_main_thread()
            watch.sample_progress()
        program = self._load_py_spy()
        recordings = self._start_spies(program, [watch for watch in self._python if watch in self._ranks], seconds)
        self._query_ras()
        before = {watch.pid: self._read_recorder(watch, 1) for watch in self._ranks}
        self._sample_window(seconds)
        for watch in self._ranks:
            counts = {log["backend"]: log["recorded"] for log in before[watch.pid] or []}
            logs = self._read_recorder(watch, _RECENT_COLLECTIVES) or []
            watch.details["collectives"] = [dict(log, recorded_before=counts.get(log["backend"], 0)) for log in logs]
        self._collect_spies(recordings)
        others = self._others_to_spy_on()
        for at in range(0, len(others), _SPIES_AT_ONCE):
            self._collect_spies(self._start_spies(program, others[at : at + _SPIES_AT_ONCE], 0))
        self._take_last_look()
        if self._ras:
            self._query_ras()
        with contextlib.suppress(TimeoutError):
            within(_TIME_FOR_FILES, self._identify_builds)

    def _identify_builds(self) -> None:
        builds = Builds()
        for watch in self._ranks:
            watch.details["builds"] = builds.describe(watch.process)

    def _attempt(self, watch: Watch, source: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the function's result. If it fails, note the refusal and return None, so that the others go on."""
        self.source = source
        try:
            return function(*arguments)
        except Exception as error:
            watch.refuse(source, error)
            return None
        finally:
            self.source = "proc"

    def _sample_window(self, seconds: float) -> None:
        start = time.monotonic()
        # A waiting MPI rank spins, so only its native stack tells waiting from work.
        native = {watch.pid for watch in self._ranks if watch not in self._python or uses_mpi(watch.process)}
        for tick in range(1, _TICKS + 1):
            # Uneven intervals, from the golden ratio, cannot keep step with the job's own loop.
            due = start + seconds * (tick - tick * 0.618034 % 1) / _TICKS
            time.sleep(max(0, due - time.monotonic()))
            for watch in self._watches:
                if watch in self._ranks or tick % _TICKS_PER_PROGRESS == 0:
                    watch.sample_main_thread()
                if tick % _TICKS_PER_PROGRESS == 0 and tick < _TICKS:
                    watch.sample_progress()
            for watch in self._ranks:
                is_due = watch.pid in native or tick % _TICKS_PER_NATIVE_STACK_OF_PYTHON == 1
                is_late = time.monotonic() > start + seconds and watch.native
                if is_due and not is_late:
                    self._take_native_stack(watch)
            if all(watch.ended for watch in self._watches):
                return

    def _take_native_stack(self, watch: Watch) -> None:
        if watch.ended or watch.refusals.get("native", {}).get("denied"):
            return
        stack = self._attempt(watch, "native", self._unwinder.stack, watch.pid)
        if stack:
            frames = tuple((each["function"], each["path"], each["line"], each["library"]) for each in stack["frames"])
            watch.native[frames] += 1
            if stack["paused"]:
                self._pauses.append(stack["paused"])
        if watch.native:
            watch.refusals.pop("native", None)

    def _read_recorder(self, watch: Watch, recent: int) -> Any:
        if watch.ended or "recorder" in watch.refusals:
            return None
        return self._attempt(watch, "recorder", self._recorder.read, watch.pid, recent)

    def _query_ras(self) -> None:
        """Ask where a rank 0 is. One answer covers the whole job, and each question costs every rank some work."""
        if all(watch.role["rank"]["number"] for watch in self._ranks):
            return
        try:
            status = ras.query([watch.pid for watch in self._watches])
        except OSError as error:
            self.refusals.append(describe_refusal("ras", error))
            return
        if status:
            self._ras.append(status)

    def _load_py_spy(self) -> Optional[int]:
        def ask() -> None:
            frames.send({"type": "send-py-spy", "host": os.uname().nodename})

        if not self._python:
            return None
        self.source = "python"
        try:
            _check_memory_access(self._python)
            return python_stacks.load_program(self._options["py_spy"], ask)
        except OSError as error:
            for watch in self._python:
                watch.refuse("python", error)
            return None
        finally:
            self.source = "proc"

    def _others_to_spy_on(self) -> List[Watch]:
        by_owner: Dict[Optional[int], List[Watch]] = {}
        for watch in self._python:
            if watch not in self._ranks and not watch.ended:
                by_owner.setdefault(watch.role.get("owner"), []).append(watch)
        chosen = []
        for watches in by_owner.values():
            watches.sort(key=lambda watch: watch.process.stat.name != "pt_data_worker")
            chosen += watches[:_MAX_SPIED_CHILDREN]
            for watch in watches[_MAX_SPIED_CHILDREN:]:
                watch.refuse("python", OSError("only {} children of a rank are read".format(_MAX_SPIED_CHILDREN)))
        return chosen

    def _start_spies(self, program: Optional[int], watches: List[Watch], seconds: float) -> Dict[Watch, Any]:
        if program is None:
            return {}
        spies = {each: self._attempt(each, "python", python_stacks.Spy, program, each.pid, seconds) for each in watches}
        return {watch: spy for watch, spy in spies.items() if spy}

    def _collect_spies(self, spies: Dict[Watch, python_stacks.Spy]) -> None:
        deadline = time.monotonic() + _TIME_FOR_SPIES
        for spy in spies.values():
            spy.stop(deadline)
        for watch, spy in spies.items():
            watch.python = self._attempt(watch, "python", spy.collect, deadline) or {}

    def _take_last_look(self) -> None:
        sockets, addresses = procfs.Sockets(), set()
        for watch in self._watches:
            watch.sample_main_thread()
            watch.sample_progress()
            watch.sample_threads()
            for connection in watch.find_connections(sockets):
                if connection["peer"]:
                    addresses.add(connection["local"].rpartition(":")[0].strip("[]"))
        self._addresses, self._seconds = sorted(addresses), time.time() - self._started
        waits = Waits({watch.pid: watch.descriptors for watch in self._watches}, sockets)

        def find_waits_and_outputs() -> None:
            for watch in self._watches:
                watch.find_waits(waits)
            for watch in self._watches:
                watch.find_outputs()

        try:
            within(_TIME_FOR_FILES, find_waits_and_outputs)
        except TimeoutError as error:
            self.refusals.append(describe_refusal("proc", OSError("the job's open files gave {}".format(error))))

    def describe(self) -> Json:
        stacks, libraries, environments = Table(), Table(), Environments()
        booted = time.time() - float(procfs.read("/proc/uptime").split()[0])
        processes = []
        for watch in self._watches:
            process = watch.process
            if isinstance(process.environment_error, PermissionError) and process.command:
                watch.refuse("environment", process.environment_error)
            described = watch.describe(stacks, booted)
            if process.environment and watch.role["role"] != "child":
                shown = {name: MASK if is_secret(name) else value for name, value in process.environment.items()}
                described["environment"], described["own_environment"] = environments.add(shown)
            if watch in self._ranks and process.libraries:
                described["libraries"] = libraries.add(tuple(process.libraries))
            processes.append(described)
        scope = procfs.read_or_empty("/proc/sys/kernel/yama/ptrace_scope")
        pauses = sorted(self._pauses)
        host = {
            "processes": processes,
            "hostname": os.uname().nodename,
            "addresses": self._addresses,
            "started": self._started,
            "seconds": self._seconds or time.time() - self._started,
            "cpus": procfs.read_fields("/proc/self/status").get("Cpus_allowed_list"),
            "ptrace_scope": int(scope) if scope else None,
            "refusals": self.refusals,
            "probe_cpu_seconds": round(sum(os.times()[:4]), 3),
            "pauses": [pauses[len(pauses) // 2], pauses[-1]] if pauses else [],
        }
        tables = {"stacks": stacks.values, "libraries": libraries.values, "environments": environments.values}
        return dict(tables, host=host, ras=self._ras)


def _runs_python(watch: Watch) -> bool:
    program = procfs.link_target(watch.process.directory + "/exe") or ""
    if _PYTHON.search(program):
        return True
    return watch.role["role"] == "rank" and any(map(_PYTHON.search, watch.process.libraries))


def _check_memory_access(watches: List[Watch]) -> None:
    """Raise PermissionError if no process's memory may be read, in which case py-spy need not travel."""
    for watch in watches:
        with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):
            os.close(os.open(watch.process.directory + "/mem", os.O_RDONLY))
            return
    raise PermissionError("reading the process's memory is not permitted")
