"""Builds a cause from the ranks at fault."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from msgspec.structs import replace

from rankdoctor.analysis.hang.collectives import Exchange
from rankdoctor.analysis.hang.diagnosis import Cause, CauseKind
from rankdoctor.analysis.hang.launch import Launch
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.analysis.hang.wording import name_place, say
from rankdoctor.model.report import Confidence

_MOST_SENTENCES = 4


def group_views(views: Iterable[RankView], key: Callable[[RankView], Hashable]) -> list[list[RankView]]:
    """Group ranks by a key, the largest group first."""
    groups = defaultdict(list)
    for view in views:
        groups[key(view)].append(view)
    return sorted(groups.values(), key=len, reverse=True)


def numbers_of(views: Iterable[RankView]) -> tuple[int, ...]:
    return tuple(sorted(view.number for view in views if view.number is not None))


def hosts_of(views: Iterable[RankView]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(view.host.name for view in views if view.host.name))


def name_call(view: RankView) -> str:
    """Return what a waiting rank waits in, or an empty string if nothing shows that."""
    return view.collective or (view.call.name if view.call else "")


def describe_waiters(views: list[RankView]) -> list[str]:
    """Return a sentence for each of the commonest places at which ranks wait."""
    sentences = []
    groups = group_views(views, lambda view: (name_call(view), view.location))
    for group in groups[:_MOST_SENTENCES]:
        first, call = group[0], name_call(group[0])
        if first.is_presumed:
            how = "sleeps on a futex" if first.sleeps_on_futex else "keeps a CPU busy"
            predicate = f"{how}, as ranks do that wait in a collective; no stack could be read to confirm it"
        else:
            predicate = f"waits in `{call}`{name_place(first.location)}"
        sentences.append(say(numbers_of(group), predicate))
    if rest := sum(map(len, groups[_MOST_SENTENCES:])):
        sentences.append(f"{rest} more of the ranks wait elsewhere")
    return sentences


def blame(kind: CauseKind, views: list[RankView], title: str, confidence: Confidence, advice: str = "") -> Cause:
    """Return an error that names these ranks."""
    location = views[0].location if views else None
    return Cause(kind, "error", confidence, title, numbers_of(views), hosts_of(views), location, advice=advice)


def weigh(cause: Cause, launch: Launch, patience: float, exchanges: list[Exchange], evidence: list[str]) -> Cause:
    """Add the evidence, and make the error a warning if a healthy job might also stand still for this long."""
    severity, needed = launch.weigh(patience, exchanges)
    evidence = evidence + launch.describe_ages(exchanges)
    if severity == "error":
        return replace(cause, evidence=tuple(evidence))
    evidence.append("a healthy job can also pause in this way, so it is too early to call it hung")
    return replace(cause, severity=severity, confidence="possible", evidence=tuple(evidence), seconds_needed=needed)
