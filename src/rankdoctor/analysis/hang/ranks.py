"""Sums up what each rank did during the window."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rankdoctor.analysis.hang.conditions import Condition, find_condition, share_in_state
from rankdoctor.analysis.hang.places import Call, Place, Places
from rankdoctor.model.live import Frame, HostSample, JobSample, Process, Rank, Thread

_SPINNING_LIBRARY = re.compile(r"/(libmpi(ch|_\w+)?[-.]|libcuda\.so|libamdhip64\.)[^/]*$")
_WAKEUPS_OF_PROGRESS = 4
_COMPOSITE_CALL = Call("an MPI collective", "collective")


@dataclass(eq=False)
class RankView:
    rank: Rank
    host: HostSample
    process: Process
    condition: Condition
    """What it does, leaving aside that it may be waiting for other ranks."""
    samples: Counter[Place] = field(default_factory=Counter)
    """Of its Python stack, or else of its native one."""
    native_samples: Counter[Place] = field(default_factory=Counter)
    place: Place | None = None
    call: Call | None = None
    """The call in which it waited for other ranks throughout the window."""
    advanced: bool = False
    """It began or finished some communication during the window."""
    waits: bool = False
    """It waited for other ranks throughout the window."""
    is_presumed: bool = False
    """Only /proc suggests that it waits."""
    may_spin: bool = False
    """It has no stacks, and has loaded a library that waits by keeping a CPU busy."""
    collective: str = ""
    """The recorder's name for what it waits in: `all_reduce #17`."""

    @property
    def number(self) -> int | None:
        return self.rank.number

    @property
    def main(self) -> Thread | None:
        return self.process.threads[0] if self.process.threads else None

    @property
    def location(self) -> Frame | None:
        return self.place.location if self.place else None

    @property
    def is_dump(self) -> bool:
        return not self.process.threads and bool(self.process.collectives) and not self.process.ended

    @property
    def may_be_computing(self) -> bool:
        """Tell whether it is presumed to wait only because it spins."""
        return self.is_presumed and not self.sleeps_on_futex

    @property
    def runs_other_threads(self) -> bool:
        return any(thread.python for thread in self.process.threads[1:])

    @property
    def sleeps_on_futex(self) -> bool:
        wait = self.condition.wait
        return wait is not None and wait.kind == "futex" and self.condition.worker is None


def view_worlds(sample: JobSample, places: Places) -> dict[str, list[RankView]]:
    """Return the ranks that were launched together, by the name of their launch."""
    worlds = defaultdict(list)
    for host in sample.hosts:
        children = defaultdict(list)
        for process in host.processes:
            children[process.owner].append(process)
        for process in host.processes:
            if process.rank is not None:
                condition = find_condition(process, children.get(process.pid, []), host, places)
                view = RankView(process.rank, host, process, condition)
                _read_stacks(view, places)
                worlds[process.rank.world].append(view)
    for views in worlds.values():
        _join_composite_calls(views)
    return worlds


def _join_composite_calls(views: list[RankView]) -> None:
    """Give one call to the ranks that wait at one Python line, some in a broadcast and the others for a message.

    mpi4py builds its `allreduce` of Python objects from messages, followed by a broadcast of the result.
    """
    by_line: defaultdict[Place | None, dict[RankView, Call]] = defaultdict(dict)
    for view in views:
        if view.call and view.main and view.main.python:
            by_line[view.place][view] = view.call
    for calls in by_line.values():
        others = [call for call in calls.values() if not call.name.startswith("MPI_Bcast")]
        if 0 < len(others) < len(calls) and all(call.kind in ("receive", "send") for call in others):
            for view in calls:
                view.call = _COMPOSITE_CALL


def _read_stacks(view: RankView, places: Places) -> None:
    logs = view.process.collectives
    view.advanced = any(log.recorded_before not in (None, log.recorded) for log in logs)
    main = view.main
    if main is None:
        return
    native = view.native_samples = places.count(main.native)
    python = places.count(main.python)
    view.samples = python or native
    if not view.samples:
        return
    view.place = max(view.samples, key=view.samples.__getitem__)
    if view.condition.state in ("stopped", "exited"):
        return
    call = _find_lasting_call(view.samples)
    if python and len(python) == 1 and call is None:
        # A method of an extension, such as mpi4py's `recv` or torch's `Work.wait`, has no Python frame.
        call = _find_lasting_call(native)
    if call is None:
        calls = {place.call for place in [*view.samples, *native]}
        if any(each and each.kind not in ("poll", "device") for each in calls):
            view.advanced = True
    elif view.sleeps_on_futex and (main.wakeups or 0) >= _WAKEUPS_OF_PROGRESS and not logs:
        view.advanced = True
    elif not view.advanced:
        view.call, view.waits = call, True


def _find_lasting_call(samples: Counter[Place]) -> Call | None:
    """Return the call that all samples show. A loop around a poll is also seen between its calls."""
    place = max(samples, key=samples.__getitem__, default=None)
    if place is None or place.call is None:
        return None
    if place.call.kind == "poll":
        return place.call if samples[place] >= 0.7 * samples.total() else None
    is_lasting = all(each.call == place.call and each.own_frames == place.own_frames for each in samples)
    return place.call if is_lasting else None


def presume_waits(views: list[RankView], sample: JobSample) -> None:
    """Mark the ranks without stacks that look as waiting ranks do, provided that most of them look alike.

    Gloo's waiters sleep on a futex, and those of MPI and NCCL spin. Neither can be told from a rank that is stuck
    on a lock or in a loop, so only the majority is presumed to wait, and only for a rank that clearly does not.
    """
    blind = [view for view in views if view.main and not view.samples and not view.advanced and not view.waits]
    spins = [any(map(_SPINNING_LIBRARY.search, paths)) for paths in sample.libraries]
    sleepers, spinners = [], []
    for view in blind:
        main, libraries = view.process.threads[0], view.process.libraries
        view.may_spin = libraries is not None and spins[libraries]
        if view.sleeps_on_futex and (main.wakeups or 0) < _WAKEUPS_OF_PROGRESS:
            sleepers.append(view)
        elif share_in_state(main, "R") > 0.9 and view.may_spin and not view.condition.is_explained:
            spinners.append(view)
    presumed = spinners if len(spinners) > len(sleepers) else sleepers
    if len(views) > 1 and 2 * len(presumed) >= len(blind):
        for view in presumed:
            view.waits = view.is_presumed = True
