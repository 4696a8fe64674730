"""Judges ranks that wait only for one another, and jobs in which no rank waits for another and none works."""

import math

from msgspec.structs import replace

from rankdoctor.analysis.hang.causes import blame, describe_waiters, group_views, name_call, numbers_of, weigh
from rankdoctor.analysis.hang.collectives import Exchange
from rankdoctor.analysis.hang.conditions import PAUSE_SECONDS, POLLING_SECONDS, TIMEOUT_SECONDS
from rankdoctor.analysis.hang.diagnosis import Cause
from rankdoctor.analysis.hang.holdups import blame_lock_holder, describe_stuck, find_lock_holder
from rankdoctor.analysis.hang.launch import Launch
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.analysis.hang.wording import name_place, say

_SAME_ORDER = "every rank must call the same collectives in the same order"


def find_mismatches(launch: Launch) -> list[Cause]:
    """Report the collectives that the recorder shows to have been called in different ways."""
    causes = []
    for exchange in [each for each in launch.graph.exchanges if len(each.variants) > 1][:4]:
        (usual, majority), *rest = sorted(exchange.variants.items(), key=lambda item: -len(item[1]))
        odd = [view for _, views in rest for view in views]
        calls = " and ".join(say(numbers_of(views), f"calls {label}") for label, views in rest[:2])
        title = f"{calls} while {say(numbers_of(majority), f'calls {usual}')}, so the job cannot continue"
        cause = _blame_odd(odd if 2 * len(majority) > exchange.size else [], title)
        evidence = [f"the ranks disagree about {exchange.name}", *describe_waiters(launch.waiters)]
        causes.append(weigh(replace(cause, confidence="confirmed"), launch, 0, [exchange], evidence))
    return causes


def _blame_odd(odd: list[RankView], title: str) -> Cause:
    advice = _SAME_ORDER
    if odd and odd[0].call and odd[0].call.kind in ("receive", "send"):
        advice = "check that the other side makes the matching call, with the same peer and tag"
    if odd and odd[0].location:
        advice += f"; look for a branch before the call{name_place(odd[0].location)} that the other ranks did not take"
    elif odd and odd[0].process.builds and "mpi4py" in odd[0].process.builds.packages:
        advice = (
            "look for an exception in this rank's output, since it seems to have left its program; "
            "`python -m mpi4py` ends the whole job when one rank raises"
        )
    return blame("collective-mismatch", odd, title, "likely", advice)


def judge_deadlock(launch: Launch) -> list[Cause]:
    """Judge ranks that wait only for one another. One is named only if it departs from a clear majority."""
    waiters, exchanges = launch.waiters, launch.graph.exchanges
    if all(view.may_be_computing for view in waiters):
        return []
    evidence = describe_waiters(waiters)
    groups = group_views(waiters, lambda view: view.collective.partition(" #")[0] or name_call(view))
    patience = _find_patience(launch, groups)
    if patience == math.inf:
        return []
    odd = _find_odd_ranks(launch, groups) if patience == 0 else []
    if odd:
        at_fault = set(odd)
        others = [view for view in waiters if view not in at_fault]
        usual = say(numbers_of(others), f"waits in `{name_call(others[0])}`")
        title = f"{say(numbers_of(odd), f'waits in `{name_call(odd[0])}`')} while {usual}, so the job cannot continue"
        return [weigh(_blame_odd(odd, title), launch, 0, exchanges, _describe_cycle(exchanges) + evidence)]
    title, advice = "the ranks wait for one another, and none of them can continue", _SAME_ORDER
    if any(view.call and view.call.kind in ("receive", "send") for view in waiters):
        advice = "check that each send has a receive with the same peer and tag, and that neither has to come first"
    if len(groups) == 1 and patience:
        call = name_call(waiters[0])
        title = say(numbers_of(waiters), f"stays in `{call}`" if call else "stays asleep")
        advice = "check that the ranks pass matching arguments, and that the network between their hosts works"
    cause = blame("deadlock", [], title, "likely", advice)
    if len({view.location for view in waiters}) == 1:
        cause = replace(cause, location=waiters[0].location)
    return [weigh(cause, launch, patience, exchanges, _describe_cycle(exchanges) + evidence)]


def _describe_cycle(exchanges: list[Exchange]) -> list[str]:
    return [say(exchange.absent, f"has not reached {exchange.name}") for exchange in exchanges[:3] if exchange.absent]


def _find_patience(launch: Launch, groups: list[list[RankView]]) -> float:
    """Return for how long a healthy job might be seen in these calls alone, and 0 if they cannot complete."""
    waiters, exchanges = launch.waiters, launch.graph.exchanges
    kinds = {view.call.kind if view.call else "unknown" for view in waiters}
    if exchanges and all(exchange.absent for exchange in exchanges) and not any(view.is_presumed for view in waiters):
        # A rank outside the graph that waits for its GPU may be at work.
        is_open = any(view.call and view.call.kind in ("device", "io") and not view.collective for view in waiters)
        return POLLING_SECONDS if is_open or any(each.size == 2 and not each.variants for each in exchanges) else 0
    if exchanges:
        return 0 if len(groups) > 1 and kinds <= {"collective", "receive", "send"} else PAUSE_SECONDS
    if kinds & {"device", "io"}:
        # A job that keeps its GPUs busy is nearly always seen waiting for them.
        return math.inf if kinds == {"device"} else TIMEOUT_SECONDS
    if kinds & {"setup", "unknown"}:
        return PAUSE_SECONDS
    are_asleep = all(view.sleeps_on_futex for view in waiters)
    if "poll" in kinds or (len(groups) == 1 and kinds <= {"collective", "completion"}):
        # A job that does little but communicate is seen in the same call again and again.
        return PAUSE_SECONDS if are_asleep else POLLING_SECONDS
    if kinds == {"send", "receive"} and not are_asleep:
        # A steady stream of messages also keeps one side in its send and the other in its receive.
        return PAUSE_SECONDS
    return 0


def _find_odd_ranks(launch: Launch, groups: list[list[RankView]]) -> list[RankView]:
    exchanges = sorted(launch.graph.exchanges, key=lambda exchange: -len(exchange.waiters))
    if len(exchanges) == 2 and sum(len(exchange.waiters) for exchange in exchanges) == len(launch.waiters):
        # They called two groups' collectives in different orders. Within a pair, either may be the one that strayed.
        usual, odd = exchanges
        is_outvoted = len(odd.absent) > len(odd.waiters) and len(usual.waiters) > len(usual.absent)
        return odd.waiters if is_outvoted and usual.absent else []
    if len(groups) != 2 or 2 * len(groups[0]) <= launch.size or len(exchanges) > 1:
        return []
    minority = groups[1]
    kinds = [views[0].call.kind if views[0].call else "" for views in groups]
    is_collective = [
        kind == "collective" or bool(views[0].collective) for kind, views in zip(kinds, groups, strict=True)
    ]
    if is_collective[1] and len(group_views(minority, lambda view: view.location)) == 1:
        # Ranks that wait for a message may as well wait for one another as for a rank that has gone ahead.
        return minority if is_collective[0] else []
    return minority if is_collective[0] and len(minority) == 1 else []


def judge_idle_ranks(launch: Launch) -> list[Cause]:
    """Judge a job in which no rank waits for another. One that only sleeps or listens may well be meant to."""
    blocked = [view for view in launch.views if view.condition.state == "blocked" and not view.advanced]
    stopped = [view for view in launch.views if view.condition.state == "stopped"]
    if stopped:
        cause = describe_stuck(stopped, "")
        return [weigh(cause, launch, 0, [], list(cause.evidence))]
    holders = {view: find_lock_holder(launch, view) for view in blocked}
    if own := [view for view, holder in holders.items() if holder is view]:
        return [blame_lock_holder(launch, own[0], own[:1])]
    is_all = len(blocked) == sum(view.condition.state != "exited" for view in launch.views)
    blocked = [view for view in blocked if holders[view] is None]
    holding = set(holders.values())
    suspects = [view for view in blocked if _is_stuck(view) or view in holding]
    groups = group_views(suspects, lambda view: view.location)
    if len(groups) != 1:
        return []
    cause = describe_stuck(suspects, "")
    patience = min(view.condition.patience for view in suspects)
    if not is_all:
        if patience:
            return []
        patience = TIMEOUT_SECONDS
    if len(suspects) == len(launch.views) > 1:
        cause = replace(cause, ranks=(), hosts=())
    return [weigh(cause, launch, patience, [], list(cause.evidence))]


def _is_stuck(view: RankView) -> bool:
    wait = view.condition.wait
    if wait is None:
        return False
    if wait.kind == "futex":
        return view.condition.patience == 0 and (view.rank.size or 1) > 1
    return wait.kind in ("fifo", "lock", "file") or (view.condition.worker is not None and view.condition.patience == 0)
