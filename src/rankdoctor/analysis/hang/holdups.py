"""Blames the ranks that others wait for, and that wait for no rank themselves."""

from msgspec.structs import replace

from rankdoctor.analysis.hang.causes import blame, describe_waiters, group_views, numbers_of, weigh
from rankdoctor.analysis.hang.collectives import Exchange
from rankdoctor.analysis.hang.conditions import PAUSE_SECONDS, POLLING_SECONDS, TIMEOUT_SECONDS, count_transferred_bytes
from rankdoctor.analysis.hang.diagnosis import Cause, CauseKind
from rankdoctor.analysis.hang.launch import Launch
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.analysis.hang.wording import name_place, say
from rankdoctor.model.report import Confidence
from rankdoctor.render.hosts import name_ranks

_MOST_CAUSES = 8
_LEAST_REPEATS = 2
_STEPS_OF_PATIENCE = 20
_AWAITS_SERIAL_WORK = ("barrier", "broadcast", "scatter")
_ADVICE: dict[CauseKind, str] = {
    "stuck-rank": "find out why this line does not return; the other ranks will continue once it does",
    "stuck-worker": "find out why the child process does not finish; the other ranks will continue once it does",
    "held-lock": "release the lock before any collective, and do not take it twice",
    "stopped-rank": "detach any debugger, or continue the process with `kill -CONT` on its host",
}


def find_holdups(launch: Launch) -> list[Cause] | None:
    """Return what the waiting ranks wait for, or None if they wait only for one another."""
    exchanges = launch.graph.exchanges
    awaited = set().union(*(exchange.absent for exchange in exchanges))
    free = [view for view in launch.views if not view.waits]
    suspects = [view for view in free if view.number in awaited]
    absent = launch.absent & awaited
    causes = _blame_unfinished(launch)
    is_certain = bool(suspects or absent or causes)
    if not is_certain:
        if _wait_for_known_ranks(launch):
            return None
        suspects, absent = free, launch.absent
    unseen = [view for view in suspects if view.condition.state == "unknown" and not view.is_dump]
    suspects = [view for view in suspects if view.condition.state != "unknown" or view.is_dump]
    if launch.is_from_dumps and not is_certain:
        return None
    if not (causes or suspects or unseen or absent):
        return None
    working = [view for view in suspects if view.advanced or view.condition.state == "working"]
    stuck = [view for view in suspects if not view.advanced and view.condition.state != "working"]
    if not is_certain:
        stuck = _keep_clear_suspects(launch, stuck, working, may_be_others=bool(unseen or absent - launch.gone))
    causes += _blame_stuck(launch, stuck, is_certain, others_work=bool(working) and not is_certain)
    if absent & launch.gone and (is_certain or not (suspects or unseen)):
        causes.append(_blame_gone(launch, absent & launch.gone))
    if not causes and not working and (unseen or absent - launch.gone):
        causes.append(_report_unseen(launch, set(numbers_of(unseen)) | (absent - launch.gone)))
    if not causes and working:
        causes += _report_busy(launch, working)
    return causes


def _wait_for_known_ranks(launch: Launch) -> bool:
    """Tell whether the recorder shows whom every waiting rank waits for."""
    placed = {view for exchange in launch.graph.exchanges if exchange.absent for view in exchange.waiters}
    return len(placed) == len(launch.waiters)


def _keep_clear_suspects(
    launch: Launch, stuck: list[RankView], working: list[RankView], may_be_others: bool
) -> list[RankView]:
    """Choose among blocked ranks when nothing shows which of them the others wait for."""
    stopped = [view for view in stuck if view.condition.state == "stopped"]
    if stopped:
        return stopped
    # A rank may exit when its work is done.
    stuck = [view for view in stuck if view.condition.state != "exited"] or ([] if working else stuck)
    hang_pattern = [view for view in stuck if view.condition.patience == 0]
    if hang_pattern:
        return hang_pattern
    if working or may_be_others:
        return []
    if launch.waiters[0].may_be_computing:
        # It may be the other way round: Open MPI's MPI_Finalize sleeps in a loop until the others are done.
        stuck = [view for view in stuck if view.condition.patience != POLLING_SECONDS]
    if any(view.is_presumed for view in launch.waiters):
        # A rank that waits for torch's store, or in an MPI that does not spin, sleeps in `poll` or on a socket.
        may_wait = [view for view in stuck if _may_wait_for_ranks(view)]
        if len(stuck) > len(launch.waiters) or (may_wait and len(stuck) == len(launch.waiters)):
            return []
        if len(stuck) > 1:
            stuck = [view for view in stuck if not _may_wait_for_ranks(view)]
    places = group_views(stuck, lambda view: (view.location, view.condition.patience))
    if len(places) > 1:
        # Those that keep checking for something, such as a file, may be waiting for one that does not move at all.
        places = [views for views in places if views[0].condition.patience != POLLING_SECONDS]
    return places[0] if len(places) == 1 else []


def _may_wait_for_ranks(view: RankView) -> bool:
    wait = view.condition.wait
    return view.condition.worker is None and (wait is None or wait.kind in ("poll", "socket", "futex"))


def _find_exchanges(launch: Launch, numbers: set[int]) -> list[Exchange]:
    return [exchange for exchange in launch.graph.exchanges if not exchange.absent.isdisjoint(numbers)]


def _describe_absence(launch: Launch, numbers: set[int]) -> list[str]:
    exchanges = sorted(_find_exchanges(launch, numbers), key=lambda exchange: -len(exchange.waiters))
    notes = [say(exchange.absent & numbers, f"has not reached {exchange.name}") for exchange in exchanges[:2]]
    return notes + describe_waiters(launch.waiters)


def _name_waiters(launch: Launch) -> str:
    verb = "seems to wait" if launch.waiters[0].is_presumed else "waits"
    return say(numbers_of(launch.waiters), verb)


def _blame_unfinished(launch: Launch) -> list[Cause]:
    """Blame the ranks that are still in a collective that others have finished, as after a GPU fault."""
    exchanges = [exchange for exchange in launch.graph.exchanges if exchange.finished]
    if not exchanges:
        return []
    views = [view for exchange in exchanges for view in exchange.waiters]
    evidence = [
        f"{say(exchange.finished, f'has finished {exchange.name}')}, but {say(numbers_of(exchange.waiters), 'has not')}"
        for exchange in exchanges[:4]
    ]
    title = say(numbers_of(views), "has not finished a collective that other ranks have finished")
    advice = "look for an error in this rank's own output, and check its GPU and its host's kernel log"
    at_fault = set(views)
    evidence += describe_waiters([view for view in launch.waiters if view not in at_fault])
    return [weigh(blame("stuck-rank", views, title, "likely", advice), launch, PAUSE_SECONDS, exchanges, evidence)]


def _blame_stuck(launch: Launch, stuck: list[RankView], is_certain: bool, others_work: bool) -> list[Cause]:
    causes = []
    lock_holders = {view: holder for view in stuck if (holder := find_lock_holder(launch, view))}
    for views in group_views(lock_holders, lock_holders.__getitem__):
        holder = lock_holders[views[0]]
        if holder.waits or holder in views:
            causes.append(blame_lock_holder(launch, holder, views))
    stuck = [view for view in stuck if view not in lock_holders]
    groups = group_views(
        stuck, lambda view: (view.condition.state, view.condition.wait and view.condition.wait.kind, view.location)
    )
    for views in groups[:_MOST_CAUSES]:
        numbers = set(numbers_of(views))
        if views[0].is_dump:
            title = f"{say(numbers, 'has not called the next collective')}, while {_name_waiters(launch)}"
            advice = "look at what this rank did after its last collective, in its own output"
            cause, patience = blame("stuck-rank", views, title, "confirmed", advice), 0.0
        else:
            cause = describe_stuck(views, f", while {_name_waiters(launch)}")
            patience = min(view.condition.patience for view in views)
            if is_certain and patience == 0:
                cause = replace(cause, confidence="confirmed")
        if others_work and cause.kind != "stopped-rank":
            patience = TIMEOUT_SECONDS
        evidence = [*cause.evidence, *_describe_absence(launch, numbers)]
        causes.append(weigh(cause, launch, patience, _find_exchanges(launch, numbers), evidence))
    return causes


def describe_stuck(views: list[RankView], consequence: str) -> Cause:
    """Return the error for ranks that are all blocked, stopped or gone in the same way."""
    first, condition = views[0], views[0].condition
    kind: CauseKind = "stuck-rank"
    evidence = []
    if condition.state == "stopped":
        kind = "stopped-rank"
        evidence.append(f"the process of {name_ranks([first.number])} is pid {first.process.pid} on {first.host.name}")
    elif condition.state == "exited":
        kind = "missing-rank"
    elif condition.worker:
        kind = "stuck-worker"
    elif condition.wait and condition.wait.kind == "lock":
        kind = "held-lock"
        evidence += [f"the lock is held by pid {pid} on {first.host.name}" for pid in condition.wait.pids[:2]]
    if first.location:
        evidence.append(say(numbers_of(views), f"is{name_place(first.location)}"))
    if condition.worker_location:
        evidence.append(f"the worker is{name_place(condition.worker_location)}")
    doing = condition.doing
    if any(view.condition.doing != doing for view in views):
        evidence.insert(0, say([first.number], doing))
        doing = "is blocked in the same way"
    confidence: Confidence = "confirmed" if kind == "stopped-rank" else "likely"
    cause = blame(kind, views, say(numbers_of(views), doing) + consequence, confidence, _ADVICE.get(kind, ""))
    return replace(cause, location=condition.worker_location or cause.location, evidence=tuple(evidence))


def find_lock_holder(launch: Launch, view: RankView) -> RankView | None:
    """Return the rank that holds the file lock for which this one waits. That may be the same rank."""
    wait = view.condition.wait
    if wait is None or wait.kind != "lock":
        return None
    owners = {process.owner or process.pid for process in view.host.processes if process.pid in wait.pids}
    if view.process.pid in owners and view.process.pid not in wait.pids:
        return None
    return next(filter(None, (launch.by_process.get((view.host.name, pid)) for pid in sorted(owners))), None)


def blame_lock_holder(launch: Launch, holder: RankView, blocked: list[RankView]) -> Cause:
    wait = blocked[0].condition.wait
    lock = f"the lock on {wait.path if wait and wait.path else 'a file'}"
    if holder in blocked:
        title = say([holder.number], f"is waiting for {lock}, which it holds itself")
    else:
        title = say([holder.number], f"holds {lock} while it waits for other ranks")
        title += f", and {say(numbers_of(blocked), 'needs that lock')}"
    evidence = [say(numbers_of(blocked), f"waits for the lock{name_place(blocked[0].location)}")]
    evidence += describe_waiters(launch.waiters)
    # Another thread of the holder may be about to release it.
    patience = PAUSE_SECONDS if holder in blocked and holder.runs_other_threads else 0
    cause = blame("held-lock", [holder], title, "likely", _ADVICE["held-lock"])
    return weigh(cause, launch, patience, _find_exchanges(launch, set(numbers_of(blocked))), evidence)


def _blame_gone(launch: Launch, numbers: set[int]) -> Cause:
    is_starting = all(view.call and view.call.kind == "setup" for view in launch.waiters)
    fate = "has not joined the job" if is_starting else "has exited"
    hosts = tuple(dict.fromkeys(filter(None, map(launch.find_host, sorted(numbers)))))
    advice = "look at the end of this rank's output; every rank must stay until the last collective"
    if is_starting:
        advice = f"check that the launcher starts {launch.size} ranks, and look for an error in this rank's output"
    title = f"{say(numbers, fate)}, while {_name_waiters(launch)}"
    cause = Cause("missing-rank", "error", "likely", title, tuple(sorted(numbers)), hosts, advice=advice)
    evidence = [f"the job has {launch.size} ranks, but no process was found for {name_ranks(numbers)}"]
    # A rank may start late. Ranks that only seem to wait may be at work, while this one has finished.
    patience = PAUSE_SECONDS if is_starting else 0
    if any(view.may_be_computing for view in launch.waiters):
        patience = TIMEOUT_SECONDS
    return weigh(
        cause, launch, patience, _find_exchanges(launch, numbers), evidence + _describe_absence(launch, numbers)
    )


def _report_unseen(launch: Launch, numbers: set[int]) -> Cause:
    """Report that ranks wait, and only ranks that could not be examined are left to wait for."""
    evidence = describe_waiters(launch.waiters)
    if launch.is_from_dumps:
        title = f"{say(numbers, 'has left no usable dump')}, while {_name_waiters(launch)}"
        advice = "a rank that is killed, or stuck while it holds the GIL, writes no dump; look at the end of its output"
        views = [launch.by_number[number] for number in numbers if number in launch.by_number]
        cause = blame("missing-rank", views if len(numbers) == 1 else [], title, "likely", advice)
        return weigh(cause, launch, 0, [], evidence)
    silent = launch.sample.silent
    evidence += [f"{host.name} gave no sample: {host.reason}" for host in silent[:2]]
    title = f"{_name_waiters(launch)}, probably for {name_ranks(numbers)}, which could not be examined"
    hosts = tuple(host.name for host in silent)
    cause = Cause("missing-rank", "error", "likely", title, hosts=hosts, advice="examine the job's other hosts")
    return weigh(cause, launch, TIMEOUT_SECONDS, _find_exchanges(launch, numbers), evidence)


def _report_busy(launch: Launch, working: list[RankView]) -> list[Cause]:
    """Say what the ranks do for which the job waits. Only the job's history can tell long work from an endless loop."""
    if any(view.advanced for view in working):
        return []
    # Beside ranks whose stacks show a wait, one that spins and has no stack may be waiting too.
    working = [view for view in working if not view.may_spin or view.condition.is_explained] or working
    if len(working) > len(launch.waiters) and not _may_have_waited_long(launch):
        return []
    if launch.waiters[0].may_be_computing and not all(view.condition.is_explained for view in working):
        return []
    views = group_views(working, lambda view: view.condition.doing)[0]
    numbers, condition = set(numbers_of(views)), views[0].condition
    evidence = []
    if views[0].location:
        evidence.append(say([views[0].number], f"is{name_place(views[0].location)}"))
    evidence += _describe_absence(launch, numbers) + launch.describe_ages(_find_exchanges(launch, numbers))
    cause = blame("busy-rank", views, f"{say(numbers, condition.doing)}, while {_name_waiters(launch)}", "likely")
    # A function's name excuses a wait only for so long. A loop that does not end may be in `evaluate` too.
    moves_data = any(count_transferred_bytes(view.process) for view in views)
    if condition.is_explained and (moves_data or not _may_have_waited_long(launch)):
        return [replace(cause, severity="note", evidence=tuple(evidence))]
    if not condition.is_explained and _has_left_the_rhythm(launch, numbers):
        title = f"{say(numbers, 'seems to be in a loop that does not end')}, while {_name_waiters(launch)}"
        evidence.append("the ranks used to repeat this collective, and no file is being read or written")
        advice = "look for a loop around this line whose condition can stay true, as it can on a NaN or on empty input"
        return [replace(blame("stuck-rank", views, title, "likely", advice), evidence=tuple(evidence))]
    advice = "inspect the job again later; if nothing has changed, look for a loop that does not end"
    return [replace(cause, severity="warning", confidence="possible", evidence=tuple(evidence), advice=advice)]


def _may_have_waited_long(launch: Launch) -> bool:
    """Tell whether ranks may have been in a collective for longer than a step takes. A master may wait for long."""
    if launch.silence is not None and launch.silence < TIMEOUT_SECONDS:
        return False
    if ages := [exchange.age for exchange in launch.graph.exchanges if exchange.age]:
        return max(ages) >= TIMEOUT_SECONDS
    is_collective = any(view.call and view.call.kind == "collective" for view in launch.waiters)
    return is_collective and launch.silence is not None


def _has_left_the_rhythm(launch: Launch, numbers: set[int]) -> bool:
    """Tell whether the recorder shows a silent wait, far longer than any step, in a collective that each step has.

    Rank 0 is excepted, and so are the collectives in which ranks wait by design for one rank's serial work.
    """
    patience = max(TIMEOUT_SECONDS, _STEPS_OF_PATIENCE * launch.graph.longest_step)
    if 0 in numbers or not _may_have_waited_long(launch):
        return False
    return any(
        (exchange.age or 0) >= patience
        and exchange.repeats >= _LEAST_REPEATS
        and not exchange.waiters[0].collective.startswith(_AWAITS_SERIAL_WORK)
        for exchange in _find_exchanges(launch, numbers)
    )
