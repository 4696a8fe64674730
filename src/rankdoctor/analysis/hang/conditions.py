"""Tells whether a process works or is blocked, on what, and for how long a healthy process might be."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from rankdoctor.analysis.hang.places import Place, Places
from rankdoctor.model.live import Frame, HostSample, Process, Thread, Wait
from rankdoctor.text.wording import name_duration

PAUSE_SECONDS = 30.0
"""A healthy rank may sleep, or wait for a server, this long without waking up."""
POLLING_SECONDS = 60.0
"""A healthy rank may keep checking for something this long."""
TIMEOUT_SECONDS = 540.0
"""Nearly torch's default time-out for NCCL. A job is not written to keep its other ranks waiting any longer."""
_BUSY_SHARE = 0.05
_BUSY_BYTES = 1 << 18
"""Less may be the traffic of a thread that serves torch's store."""
_RARE_WAKEUPS = 1
"""A wait with a long time-out may begin again once during the window."""
_COMMUNICATION_THREAD = re.compile(r"gloo|nccl|tcpstore|cuda|async|progress", re.I)


@dataclass(frozen=True)
class Condition:
    state: Literal["working", "blocked", "stopped", "exited", "unknown"]
    doing: str
    """A predicate, such as `is sleeping`."""
    patience: float = math.inf
    """For how many seconds other ranks may wait for it before the job counts as hung."""
    wait: Wait | None = None
    worker: Process | None = None
    """The child that it waits for. `wait` is then the child's."""
    worker_location: Frame | None = None
    is_explained: bool = False
    """Its work is of a kind that other ranks commonly wait for."""


def share_in_state(thread: Thread, states: str) -> float:
    """Return the share of the samples that showed the thread in one of these states of `ps`."""
    total = sum(each.count for each in thread.activity)
    return sum(each.count for each in thread.activity if each.state in states) / (total or 1)


def count_transferred_bytes(process: Process) -> int:
    """Return how much it read and wrote during the window."""
    if not process.progress:
        return 0
    first, last = process.progress[0], process.progress[-1]
    before = (first.read_bytes or 0) + (first.written_bytes or 0)
    return (last.read_bytes or 0) + (last.written_bytes or 0) - before


def commonest_place(thread: Thread, places: Places) -> Place | None:
    counts = places.count(thread.python or thread.native)
    return max(counts, key=counts.__getitem__, default=None)


def find_condition(process: Process, children: list[Process], host: HostSample, places: Places) -> Condition:
    """Describe a process that is not in a call that waits for other ranks."""
    own = _find_own_condition(process, host, places)
    if own.state != "blocked" or (own.wait and own.wait.kind in ("lock", "fifo", "terminal")):
        return own
    if own.wait and own.wait.kind == "sleep" and own.patience == 0:
        return own
    return _follow_children(own, process, children, host, places)


def _find_own_condition(process: Process, host: HostSample, places: Places) -> Condition:
    if process.ended:
        return Condition("exited", "has exited", 0)
    if not process.threads or not process.threads[0].activity:
        return Condition("unknown", "could not be examined")
    main = process.threads[0]
    if share_in_state(main, "Tt") == 1:
        if share_in_state(main, "t"):
            return Condition("stopped", "is held by a debugger", 0)
        return Condition("stopped", "is stopped by a signal", 0)
    place = commonest_place(main, places)
    activity = place.activity if place else ""
    if work := _find_work(process, host, activity):
        return work
    condition = _describe_wait(process, places)
    if _reads_from_launcher(main, host) and condition.patience == PAUSE_SECONDS:
        return replace(condition, doing="is waiting for standard input", patience=0)
    if activity and condition.patience == POLLING_SECONDS and activity != "loading data":
        return Condition("working", f"is {activity}", is_explained=True)
    if activity and condition.patience and activity != "loading data":
        return replace(condition, doing=f"{condition.doing} while {activity}", patience=TIMEOUT_SECONDS)
    return condition


def _reads_from_launcher(thread: Thread, host: HostSample) -> bool:
    if thread.wait is None or thread.wait.kind != "pipe" or "read" not in thread.activity[0].channel:
        return False
    return any(process.role == "launcher" and process.pid in thread.wait.pids for process in host.processes)


def _find_work(process: Process, host: HostSample, activity: str) -> Condition | None:
    main = process.threads[0]
    least_cpu = _BUSY_SHARE * host.seconds
    moved = next((file for file in process.files if file.advanced_bytes), None)
    # A loop that waits for something may well log that it does.
    if moved and moved.writable and moved.advanced_bytes < 1024 and not activity:
        moved = None
    if moved:
        verb = "writing" if moved.writable else "reading"
        doing = f"is {activity} ({verb} {moved.path})" if activity else f"is {verb} {moved.path}"
        return Condition("working", doing, is_explained=True)
    if count_transferred_bytes(process) >= _BUSY_BYTES:
        return Condition("working", f"is {activity or 'reading or writing data'}", is_explained=True)
    threads = [main, *(each for each in process.threads[1:] if not _COMMUNICATION_THREAD.search(each.name))]
    if share_in_state(main, "R") >= 0.25 or any(each.cpu_seconds > least_cpu for each in threads):
        return Condition("working", f"is {activity or 'computing'}", is_explained=bool(activity))
    return None


def _describe_wait(process: Process, places: Places) -> Condition:
    main = process.threads[0]
    wait = main.wait
    keeps_waking = (main.wakeups or 0) > _RARE_WAKEUPS or len(main.python) > 1
    patience = POLLING_SECONDS if keeps_waking else PAUSE_SECONDS
    if wait is None:
        if share_in_state(main, "D") > 0.5:
            return Condition("blocked", f"is blocked in the kernel (`{main.activity[0].channel}`)", patience)
        return Condition("blocked", "is idle", patience)
    if wait.kind == "sleep":
        if not wait.seconds_left or keeps_waking:
            return Condition("blocked", "is sleeping in a loop" if keeps_waking else "is sleeping", patience, wait)
        patience = 0 if wait.seconds_left >= TIMEOUT_SECONDS else TIMEOUT_SECONDS
        return Condition("blocked", f"is sleeping for another {name_duration(wait.seconds_left)}", patience, wait)
    if wait.kind == "futex":
        if not keeps_waking and main.python and not _may_be_woken(process, places):
            patience = 0
        return Condition("blocked", "is waiting for a lock, queue or thread in its own process", patience, wait)
    if wait.kind in ("fifo", "terminal") and not keeps_waking:
        patience = 0
    return Condition("blocked", _name_wait(wait), patience, wait)


def _may_be_woken(process: Process, places: Places) -> bool:
    """Tell whether another of its threads runs the user's code, and waits for something that may yet come."""
    for thread in process.threads[1:]:
        place = commonest_place(thread, places)
        if place and place.own_frames and not (thread.wait and thread.wait.kind in ("futex", "fifo")):
            return True
    return False


def _name_wait(wait: Wait) -> str:
    path = f" {wait.path}" if wait.path and not wait.path.startswith("pipe:") else ""
    if wait.kind == "fifo":
        return f"is opening the named pipe{path}, whose other end nobody has opened"
    if wait.kind == "lock":
        return f"is waiting for the lock on{path or ' a file'}"
    if wait.kind == "file":
        return f"is waiting for the file system{' of' if path else ''}{path}"
    if wait.kind == "socket" and wait.connection:
        if wait.connection.state == "connecting":
            return f"is connecting to {wait.connection.peer}"
        if wait.connection.peer:
            return f"is waiting on its connection to {wait.connection.peer}"
        return f"is waiting for a connection to {wait.connection.local}"
    targets = {"socket": "on a socket", "pipe": f"on a pipe{path}", "child": "for a child process"}
    return "is waiting " + targets.get(wait.kind, "for terminal input" if wait.kind == "terminal" else "for input")


def _follow_children(
    own: Condition, process: Process, children: list[Process], host: HostSample, places: Places
) -> Condition:
    """Return the condition of the child that the process waits for, where there is one."""
    place = commonest_place(process.threads[0], places)
    kind = own.wait.kind if own.wait else ""
    loads_data = place.activity == "loading data" if place else kind in ("poll", "futex")
    stuck = []
    for child in children:
        is_loader = child.name == "pt_data_worker"
        if is_loader and not loads_data:
            continue
        condition = _find_own_condition(child, host, places)
        if condition.state == "working":
            doing = "is loading data" if is_loader else f"is waiting for `{child.name}` (pid {child.pid}), which works"
            return Condition("working", doing, is_explained=True)
        if condition.state not in ("blocked", "stopped"):
            continue
        at = commonest_place(child.threads[0], places)
        if condition.state == "stopped" or _is_in_task(child, condition, at, is_awaited=kind != "sleep"):
            stuck.append((condition, child, at))
    if not stuck:
        if place and loads_data and kind in ("poll", "futex"):
            return replace(own, doing="is waiting for its DataLoader", patience=max(own.patience, PAUSE_SECONDS))
        return own
    # One child that may yet finish is enough to wake a parent that waits for several.
    condition, child, at = min(stuck, key=lambda each: (each[0].state != "stopped", each[0].patience))
    who = "DataLoader worker" if child.name == "pt_data_worker" else f"child `{child.name}`"
    return replace(
        condition,
        state="blocked",
        doing=f"is waiting for its {who} (pid {child.pid}), which {condition.doing}",
        worker=child,
        worker_location=at.location if at and child.threads[0].python else None,
    )


def _is_in_task(child: Process, condition: Condition, place: Place | None, is_awaited: bool) -> bool:
    """Tell a child that is blocked in its work from one that waits for work, or for a child of its own."""
    if not is_awaited or (condition.wait and condition.wait.kind == "child"):
        return False
    if place and child.threads[0].python:
        return bool(place.own_frames) and not place.awaits_task
    if condition.wait is None:
        return False
    if child.name == "pt_data_worker":
        return condition.wait.kind != "poll"
    return condition.wait.kind not in ("poll", "pipe", "futex")
