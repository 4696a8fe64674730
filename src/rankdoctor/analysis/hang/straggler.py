"""Finds the rank that sets the pace of a job that advances."""

import math
from collections import Counter, defaultdict
from statistics import median

from rankdoctor.analysis.hang.diagnosis import Cause
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.analysis.hang.wording import name_place, say
from rankdoctor.model.live import Frame

_LEAST_LOSS = 0.08
"""The share of their time that the others must lose. A rank that is 20% slower costs them up to a sixth."""
_LEAST_LOSS_AGAINST_RECORDER = 0.3
"""The recorder shows one slow rank better than samples do, but not several, which take turns in being last."""
_CHANCE = 0.005
"""How often a healthy job may show the same by chance."""
_LEAST_SAMPLES = 16


def find_straggler(views: list[RankView]) -> Cause | None:
    if len(views) < 2:
        return None
    shares = {view: share for view in views if (share := _measure_waiting(view))}
    found = _find_late_rank(views, shares)
    if found is None:
        found = _find_ranks_that_never_wait(shares) or _find_busiest_rank(views, shares)
        if found is None or (_has_arrivals(views) and found[1] < _LEAST_LOSS_AGAINST_RECORDER):
            return None
    slow, loss, evidence = found
    others = [view for view in views if view not in slow]
    if not _does_the_same_work(slow[0], others):
        return None
    numbers = [view.number for view in slow]
    location, excess = _find_excess(slow[0], others)
    notes = [evidence]
    if location:
        notes.append(
            f"{say(numbers[:1], 'spends')} {excess:.0%} more of its time{name_place(location)} than the others"
        )
    return Cause(
        kind="straggler",
        severity="warning",
        confidence="likely",
        title=f"{say(numbers, 'is slower than the other ranks')}, which lose about {loss:.0%} of their time waiting",
        ranks=tuple(sorted(number for number in numbers if number is not None)),
        hosts=tuple(dict.fromkeys(view.host.name for view in slow)),
        location=location,
        evidence=tuple(notes),
        advice="compare its share of the work, its CPUs and its input with those of the other ranks",
    )


Found = tuple[list[RankView], float, str]
"""The slow ranks, the share of their time that the others lose, and the evidence."""


def _measure_waiting(view: RankView) -> tuple[float, int] | None:
    """Return the share of the samples in which it waited for other ranks, and the number of samples."""
    main = view.main
    if main is None or view.waits:
        return None
    if view.native_samples.total() >= _LEAST_SAMPLES:
        samples = view.native_samples
        return sum(count for place, count in samples.items() if place.call) / samples.total(), samples.total()
    total = sum(each.count for each in main.activity)
    if total < _LEAST_SAMPLES:
        return None
    return sum(each.count for each in main.activity if "futex" in each.channel) / total, total


def _has_arrivals(views: list[RankView]) -> bool:
    """Tell whether each rank's arrivals can be compared with those of another on the same clock."""
    is_recorded = all(any(len(log.entries) >= _LEAST_SAMPLES for log in view.process.collectives) for view in views)
    return is_recorded and min(Counter(view.host.name for view in views).values()) > 1


def _find_late_rank(views: list[RankView], shares: dict[RankView, tuple[float, int]]) -> Found | None:
    """Find the rank that reaches nearly every collective last."""
    arrivals: dict[tuple[str, str, int], dict[RankView, int]] = defaultdict(dict)
    for view in views:
        for log in view.process.collectives:
            for entry in log.entries:
                if entry.time_created_ns and not entry.is_p2p and entry.record_id >= log.recorded - len(log.entries):
                    arrivals[log.backend, entry.group, entry.collective_seq_id][view] = entry.time_created_ns
    sizes: dict[tuple[str, str], int] = defaultdict(int)
    for key, times in arrivals.items():
        sizes[key[:2]] = max(sizes[key[:2]], len(times))
    whole = [times for key, times in arrivals.items() if len(times) == sizes[key[:2]] > 1]
    lags = [(max(times, key=times.__getitem__), times) for times in whole]
    lost: Counter[RankView] = Counter()
    for last, times in lags:
        lost[last] += _measure_lag(last, times)
    if not lost:
        return None
    suspect = lost.most_common(1)[0][0]
    its = [(last, _measure_lag(last, times), times) for last, times in lags if suspect in times]
    span = max(times[suspect] for _, _, times in its) - min(times[suspect] for _, _, times in its)
    # Of the several collectives in a step, only the first shows who was slow.
    threshold = 0.2 * sum(lag for _, lag, _ in its) / len(its)
    telling = [last for last, lag, _ in its if lag > threshold]
    hits = telling.count(suspect)
    typical = median([lag for last, lag, _ in its if last is suspect and lag > threshold] or [0])
    loss = min(lost[suspect], typical * hits) / (span or math.inf)
    chance = _binomial_tail(len(telling) - hits, len(telling), 1 - 1 / min(len(times) for _, _, times in its))
    if loss < _LEAST_LOSS or hits < 0.75 * len(telling) or chance * len(views) > _CHANCE:
        return None
    if not _rules_out_skew(suspect, [times for _, _, times in its], lost[suspect], loss, shares):
        return None
    evidence = say([suspect.number], f"was the last to reach {hits} of {len(telling)} recent collectives")
    return [suspect], min(loss, 0.99), f"{evidence}, typically by {typical / 1e6:.3g} ms"


def _measure_lag(view: RankView, times: dict[RankView, int]) -> int:
    return times[view] - int(median(time for other, time in times.items() if other is not view))


def _rules_out_skew(
    suspect: RankView,
    arrivals: list[dict[RankView, int]],
    lost: int,
    loss: float,
    shares: dict[RankView, tuple[float, int]],
) -> bool:
    """Tell whether it is late by a measure that does not compare two hosts' clocks."""
    local = [{view: time for view, time in times.items() if view.host is suspect.host} for times in arrivals]
    if sum(_measure_lag(suspect, times) for times in local if len(times) > 1) >= lost / 2:
        return True
    others = [share for view, (share, _) in shares.items() if view.host is not suspect.host]
    return suspect in shares and bool(others) and median(others) - shares[suspect][0] >= max(loss / 2, _LEAST_LOSS)


def _find_ranks_that_never_wait(shares: dict[RankView, tuple[float, int]]) -> Found | None:
    """Find the ranks that wait so much less than the others that chance does not explain it."""
    if len(shares) < 2:
        return None
    ordered = sorted(shares, key=shares.__getitem__)
    usual = shares[ordered[len(ordered) // 2]][0]
    slow = []
    for view in ordered[: len(ordered) // 2]:
        share, count = shares[view]
        if usual - share < _LEAST_LOSS or share > usual / 3:
            break
        if _binomial_tail(round(share * count), count, usual) * len(shares) > 4 * _CHANCE:
            break
        slow.append(view)
    if not slow:
        return None
    least = shares[slow[0]][0]
    evidence = say([view.number for view in slow], f"was waiting for other ranks in {least:.0%} of the samples")
    return slow, usual - least, f"{evidence}, and a typical rank in {usual:.0%}"


def _find_busiest_rank(views: list[RankView], shares: dict[RankView, tuple[float, int]]) -> Found | None:
    """Find the rank that used clearly more CPU time than any other, where waiting ranks sleep."""
    used = {view: view.process.threads[0].cpu_seconds for view in shares}
    if len(used) < len(views) or any(view.native_samples.total() >= _LEAST_SAMPLES for view in views):
        return None
    *others, busiest = sorted(used, key=used.__getitem__)
    most = used[others[-1]]
    if most < 0.3 or used[busiest] < 1.14 * most or median(shares[view][0] for view in others) < _LEAST_LOSS:
        return None
    evidence = say(
        [busiest.number], f"used {used[busiest]:.2f} s of CPU time, and no other rank more than {most:.2f} s"
    )
    return [busiest], 1 - most / used[busiest], evidence


def _binomial_tail(most: int, count: int, chance: float) -> float:
    """Return the probability of at most `most` successes in `count` trials."""
    return sum(math.comb(count, hits) * chance**hits * (1 - chance) ** (count - hits) for hits in range(most + 1))


def _count_work(views: list[RankView]) -> tuple[Counter[Frame], int]:
    """Count the samples outside communication under each of the user's lines, innermost first, and all samples."""
    by_place = Counter(place for view in views for place in view.samples.elements())
    lines: Counter[Frame] = Counter()
    for place, count in by_place.most_common():
        if place.call is None:
            lines.update(dict.fromkeys(place.own_frames, count))
    return lines, by_place.total()


def _does_the_same_work(slow: RankView, others: list[RankView]) -> bool:
    """Tell a slow rank from one with a role of its own, such as a master, by the code that it runs."""

    def count_lines(views: list[RankView]) -> Counter[Frame]:
        places = (place for view in views for place in view.samples.elements())
        return Counter(place.own_frames[0] for place in places if place.own_frames and not place.call)

    own, usual = count_lines([slow]), count_lines(others)
    if not own or not usual:
        return True
    commonest = usual.most_common(1)[0][0]
    if slow.condition.state == "blocked":
        # A master that polls hardly runs, and may do so in the function in which its workers compute.
        return not own.keys().isdisjoint(usual)
    return any(line.function == commonest.function for line in own)


def _find_excess(slow: RankView, others: list[RankView]) -> tuple[Frame | None, float]:
    """Return the innermost line under which it spends most of the time that the others do not, and that share."""
    own, own_total = _count_work([slow])
    usual, usual_total = _count_work(others)
    excess = {line: count / own_total - usual[line] / (usual_total or 1) for line, count in own.items()}
    most = max(excess.values(), default=0)
    if most <= 0:
        return None, 0
    depth = {line: len(place.own_frames) - at for place in slow.samples for at, line in enumerate(place.own_frames)}
    line = max((line for line in excess if excess[line] >= 0.75 * most), key=depth.__getitem__)
    return line, excess[line]
