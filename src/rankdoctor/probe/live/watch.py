"""Follows one process through the sampling window, and describes it as a `Process` of `model/live.py`."""

import os
import stat
import time
from collections import Counter
from typing import Dict, List, Optional, Tuple

from .. import Json
from . import procfs
from .procfs import Process, Sockets, Stat
from .python_stacks import Stack, ThreadStacks
from .tables import Table
from .waits import Waits

_MAX_THREADS = 24
_MAX_FILES = 8
_MAX_FILES_FOLLOWED = 256
_MAX_CONNECTIONS = 8


class Watch:
    def __init__(self, process: Process, role: Json) -> None:
        self.process, self.role = process, role
        self.pid = process.pid
        self.ended = False
        self.python: ThreadStacks = {}
        self.native: Counter[Stack] = Counter()
        self.refusals: Dict[str, Json] = {}
        self.details: Json = {"cwd": procfs.link_target(process.directory + "/cwd")}
        self.descriptors = process.read_descriptors()
        self._activity: Dict[int, Counter[Tuple[str, str]]] = {}
        self._latest: Dict[int, Tuple[str, str]] = {}
        self._waits: Dict[int, Optional[Json]] = {}
        self._progress: List[Json] = []
        self._threads_before = self._threads = process.threads
        self._sleeps_before = {tid: self._count_sleeps(tid) for tid in self._first_threads()}
        self._wakeups: Dict[int, int] = {}
        self._files_before = self._read_files()

    def refuse(self, source: str, error: Exception) -> None:
        self.refusals[source] = describe_refusal(source, error)

    def _task(self, tid: int) -> str:
        return "{}/task/{}".format(self.process.directory, tid)

    def _first_threads(self) -> List[int]:
        """Return the threads whose wakeups are counted. A pool's threads have one name, and a few stand for all."""
        seen: Counter[str] = Counter()
        chosen = [self.pid]
        for tid, thread in self._threads.items():
            seen[thread.name] += 1
            if tid != self.pid and seen[thread.name] <= _MAX_THREADS:
                chosen.append(tid)
        return chosen

    def _count_sleeps(self, tid: int) -> int:
        text = procfs.read_or_empty(self._task(tid) + "/status")
        return int(text.partition("\nvoluntary_ctxt_switches:")[2].partition("\n")[0] or 0)

    def _note_state(self, tid: int, thread: Stat) -> None:
        state, channel = thread.state, ""
        if state != "R":
            channel = procfs.read_or_empty(self._task(tid) + "/wchan").partition(".")[0].lstrip("0")
        self._latest[tid] = state, channel
        self._activity.setdefault(tid, Counter())[state, channel] += 1

    def sample_main_thread(self) -> None:
        thread = None if self.ended else procfs.read_stat(self._task(self.pid))
        if thread is None or thread.started != self.process.stat.started:
            self.ended = True
            return
        self._note_state(self.pid, thread)
        # The main thread is also a zombie when it has left through pthread_exit while the others go on.
        self.ended = thread.state in "ZX" and len(procfs.numbered_entries(self.process.directory + "/task")) < 2

    def sample_progress(self) -> None:
        now = None if self.ended else procfs.read_stat(self.process.directory)
        if now:
            progress = {"time": time.time(), "cpu_seconds": now.cpu_seconds, "major_faults": now.major_faults}
            counters = procfs.read_fields(self.process.directory + "/io")
            if counters:
                progress.update(read_bytes=int(counters["rchar"]), written_bytes=int(counters["wchar"]))
            self._progress.append(progress)

    def sample_threads(self) -> None:
        """Look at every thread and open file once more, at the end of the window."""
        if self.ended:
            return
        self._threads = self.process.read_threads() or self._threads
        for tid in self._reported_threads():
            if tid != self.pid:
                self._note_state(tid, self._threads[tid])
            if tid in self._sleeps_before:
                self._wakeups[tid] = max(0, self._count_sleeps(tid) - self._sleeps_before[tid])
        self.descriptors = self.process.read_descriptors()
        files = []
        for (number, path), (position, writable) in self._read_files().items():
            before = self._files_before.get((number, path), (0, False))[0]
            files.append({"path": path, "writable": writable, "advanced_bytes": abs(position - before)})
        files.sort(key=lambda file: (not file["advanced_bytes"], not file["writable"]))
        self.details["files"] = files[:_MAX_FILES]
        self.details["cpus"] = procfs.read_fields(self.process.directory + "/status").get("Cpus_allowed_list")

    def _read_files(self) -> Dict[Tuple[int, str], Tuple[int, bool]]:
        """Return the position of each open file and whether it is writable, by its descriptor and path."""
        files: Dict[Tuple[int, str], Tuple[int, bool]] = {}
        for number, path in self.descriptors.items():
            if number > 2 and path.startswith("/") and not path.startswith(("/dev/", "/proc/", "/sys/", "/memfd:")):
                info = procfs.read_fields("{}/fdinfo/{}".format(self.process.directory, number))
                if info:
                    files[number, path] = int(info["pos"]), bool(int(info["flags"], 8) & (os.O_WRONLY | os.O_RDWR))
            if len(files) == _MAX_FILES_FOLLOWED:
                break
        return files

    def _cpu_seconds(self, tid: int) -> float:
        before = self._threads_before.get(tid)
        return round(self._threads[tid].cpu_seconds - (before.cpu_seconds if before else 0), 3)

    def _reported_threads(self) -> List[int]:
        python = {tid for tid, _ in self.python}
        telling = [
            tid
            for tid, thread in self._threads.items()
            if tid == self.pid or tid in python or thread.state in "RD" or self._cpu_seconds(tid)
        ]
        telling.sort(key=lambda tid: (tid != self.pid, self._threads[tid].state != "D", tid not in python))
        return telling[:_MAX_THREADS]

    def find_connections(self, sockets: Sockets) -> List[Json]:
        connections = sockets.of(self.process, self.descriptors)
        connections.sort(key=lambda each: (each["state"] != "connecting", not (each["unsent"] or each["unread"])))
        self.details["connections"] = connections[:_MAX_CONNECTIONS]
        return connections

    def find_waits(self, waits: Waits) -> None:
        for tid, (state, channel) in self._latest.items():
            if state in "SD" and not self.ended:
                self._waits[tid] = waits.describe(self.process, tid, channel)
        error = waits.errors.get(self.pid)
        if isinstance(error, PermissionError):
            self.refuse("system-call", error)

    def find_outputs(self) -> None:
        """Ask the file system when the outputs were last written. This blocks if it does not answer."""
        for number, name in ((1, "stdout"), (2, "stderr")):
            if number in self.descriptors:
                self.details[name] = {"target": self.descriptors[number]}
                try:
                    status = os.stat("{}/fd/{}".format(self.process.directory, number))
                except OSError:
                    continue
                if stat.S_ISREG(status.st_mode):
                    self.details[name] = {"target": self.descriptors[number], "modified": status.st_mtime}

    def describe(self, stacks: Table, booted: float) -> Json:
        process = self.process
        threads = {tid: self._describe_thread(tid) for tid in self._reported_threads()}
        unmatched: List[Json] = []
        for (tid, name), counts in self.python.items():
            # In a container with pids of its own, py-spy may give the id that the thread has inside.
            if tid not in threads and (name == "MainThread" or len(self.python) == 1):
                tid = self.pid
            if tid is not None and tid in threads:
                threads[tid].update(python=_count_stacks(counts, stacks), name=name or threads[tid]["name"])
            else:
                unmatched.append({"tid": None, "name": name, "python": _count_stacks(counts, stacks)})
        if self.pid in threads:
            threads[self.pid]["native"] = _count_stacks(self.native, stacks)
        return dict(
            self.details,
            pid=self.pid,
            parent=process.stat.parent,
            name=process.stat.name,
            command=process.command,
            started=booted + process.stat.started / procfs.TICKS_PER_SECOND,
            ended=self.ended,
            threads=[*threads.values(), *unmatched][:_MAX_THREADS],
            thread_count=len(self._threads),
            progress=list(self._progress),
            refusals=list(self.refusals.values()),
            **self.role,
        )

    def _describe_thread(self, tid: int) -> Json:
        activity = self._activity.get(tid, Counter()).most_common()
        now = self._threads[tid]
        before = self._threads_before.get(tid, now)
        return {
            "tid": tid,
            "name": now.name,
            "activity": [{"state": state, "channel": channel, "count": count} for (state, channel), count in activity],
            "cpu_seconds": self._cpu_seconds(tid),
            "system_seconds": round(now.system_seconds - before.system_seconds, 3),
            "page_faults": now.minor_faults + now.major_faults - before.minor_faults - before.major_faults,
            "wakeups": self._wakeups.get(tid),
            "wait": self._waits.get(tid),
        }


def _count_stacks(counts: "Counter[Stack]", stacks: Table) -> List[Json]:
    return [{"stack": stacks.add(stack), "count": count} for stack, count in counts.most_common()]


def describe_refusal(source: str, error: Exception) -> Json:
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
    else:
        reason = "the probe failed: {}: {}".format(type(error).__name__, error)
    return {"source": source, "reason": reason, "denied": isinstance(error, PermissionError)}
