"""Says what a job was doing when it reached its time limit. More time helps only one that was making progress."""

import re
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.logs.ledger import Event, Ledger, Pace, Place
from rankdoctor.logs.speakers import seconds_of, time_of
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import counted

_TIME_LIMIT = re.compile(r"TIME LIMIT|time limit|State: TIMEOUT|job killed: walltime|TERM_RUNLIMIT")
_OPTIONS = {"TERM_": "`-W`", "PBS": "`-l walltime`", "user-provided": "`--timeout`"}
_STILL_CONNECTING = ("rendezvous", "ssh")
_MIN_SILENCE, _SILENT_INTERVALS = 20 * 60, 10
_ZONE_STEP, _MAX_ZONE = 3600, 14 * 3600
_RECENT = 16_384
_LAST_WORDS = 2048
"""If more bytes than this follow the last progress, the job was not silent."""
_WATCH = "launch it with `rankdoctor run --stall 10m`, or use `rankdoctor inspect JOBID` while it is silent"


class _State(NamedTuple):
    title: str
    evidence: Evidence
    fix: str


def is_time_limit(event: Event) -> bool:
    is_limit = event.signature is not None and event.signature.id.endswith("-limit")
    return is_limit and _TIME_LIMIT.search(event.place.text) is not None


def describe_time_limit(finding: Finding, limit: Event, ledger: Ledger) -> Finding:
    """Return the finding, with a title and a fix for the state that the job was in."""
    option = next((option for word, option in _OPTIONS.items() if word in limit.place.text), "`--time`")
    more_time = f"ask for more with {option}, or save checkpoints and resume"
    if paces := [each for each in ledger.paces.values() if _is_recent(each, limit, ledger)]:
        state = _hung(limit, paces, ledger) or _progressing(limit, paces, more_time)
    else:
        state = _never_started(ledger) or _State(
            "the job reached its time limit, and the log does not show whether it was making progress",
            Evidence(
                "the log does not end with a series of steps; Python's buffered output is lost when a job is killed"
            ),
            f"if it was working, {more_time}; to find out, set `PYTHONUNBUFFERED=1` or {_WATCH}",
        )
    return replace(finding, title=state.title, evidence=(*finding.evidence, state.evidence), fixes=(Fix(state.fix),))


def _is_recent(pace: Pace, limit: Event, ledger: Ledger) -> bool:
    """Return whether this progress says anything about the end: it is near, and it is not a bar that was finished."""
    return _bytes_after(pace, limit, ledger) < _RECENT and "100%|" not in pace.place.text


def _bytes_after(pace: Pace, limit: Event, ledger: Ledger) -> int:
    stream = pace.place.stream
    return (limit.place.offset if stream == limit.place.stream else ledger.ends[stream]) - pace.place.offset


def _never_started(ledger: Ledger) -> _State | None:
    if ledger.of("joined") or ledger.paces:
        return None
    fix = "more time will not help; run `rankdoctor check --deep` on the job file to see why the ranks do not meet"
    members = [note for note in ledger.of("roster") if "MEMBER" in note.place.text]
    size = max((int(note.fields["size"]) for note in members), default=0)
    if (count := len({note.fields["rank"] for note in members})) < size:
        title = f"the job never started: only {count} of {size} ranks had joined when it reached its time limit"
        return _State(title, _quote(members[-1].place, "is the last rank to join"), fix)
    waits = [each for each in ledger.events.values() if each.signature and each.signature.category in _STILL_CONNECTING]
    for event in waits:
        if any(ledger.ends[stream] < offset + _LAST_WORDS for stream, (offset, _) in event.last.items()):
            title = "the job never started: its ranks were still connecting when it reached its time limit"
            return _State(title, _quote(event.place, "says"), fix)
    return None


def _hung(limit: Event, paces: list[Pace], ledger: Ledger) -> _State | None:
    """Return the state if every stream's progress stopped long before the limit, with little output after it."""
    silences = []
    for pace in paces:
        if _bytes_after(pace, limit, ledger) > _LAST_WORDS or (silence := _silence(pace, limit)) is None:
            return None
        silences.append((silence, pace.place))
    silence, place = min(silences)
    minutes = counted(round(silence / 60), "minute")
    return _State(
        f"the job seems to have hung: its progress stopped {minutes} before it reached its time limit",
        _quote(place, "is its last progress"),
        f"more time will not help a hang; to see where the ranks wait, {_WATCH}",
    )


def _silence(pace: Pace, limit: Event) -> float | None:
    """Return the seconds from the last progress to the limit, if they are too many for the job's pace."""
    end = time_of(limit.place.text)
    times = [seconds_of(each) for each in (*pace.times, end) if each]
    if not end or len(times) < 3 or None in times:
        return None
    *intervals, silence = (later - earlier for earlier, later in pairwise(filter(None, times)))
    allowed = max(_MIN_SILENCE, _SILENT_INTERVALS * max(intervals))
    # The program may log in another time zone than the scheduler does.
    is_zone = silence < _MAX_ZONE and silence % _ZONE_STEP <= 2 * max(intervals) + 60
    return silence if silence > allowed and not is_zone else None


def _progressing(limit: Event, paces: list[Pace], more_time: str) -> _State:
    pace = max(paces, key=lambda each: (each.times[-1:], each.place.stream == limit.place.stream))
    evidence = _quote(pace.place, "is its last progress")
    if pace.times and time_of(limit.place.text):
        return _State("the job reached its time limit while it was still making progress", evidence, more_time)
    return _State(
        "the job reached its time limit, and was making progress when it last wrote",
        evidence,
        f"{more_time}; if that last progress came early, it hung instead: {_WATCH}",
    )


def _quote(place: Place, verb: str) -> Evidence:
    return Evidence(f"{verb}: {place.text}", None, place.path, place.number)
