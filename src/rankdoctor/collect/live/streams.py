"""Follows a collective whose ranks report their progress, so that even a hang or an abort shows how far each got."""

from collections.abc import Callable, Mapping

import msgspec

from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.messages import Answer
from rankdoctor.collect.live.session import NoAllocation, Session
from rankdoctor.launch.launcher import Path, probe_launch
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.streams import TrialEvent, TrialLog
from rankdoctor.text.words import Argv

Probe = Callable[[float], Argv]


def follow(session: Session, probes: Mapping[Path, Probe], ranks: int) -> TrialLog:
    """Run a collective, and end it once every rank has made its last report or one has made a fatal one.

    If there are several probes, they belong to an MPI launcher's branches, in order.
    """
    path, probe = _combine_branches(probes) if len(probes) > 1 else next(iter(probes.items()))
    events: list[TrialEvent] = []
    seen = ended = 0

    def done(inbox: Inbox) -> bool:
        nonlocal seen, ended
        for message in (each for each in inbox.messages[seen:] if isinstance(each, Answer)):
            value = message.value or {"kind": "error", "text": message.error, "fatal": True}
            events.append(event := msgspec.convert({**value, "host": message.host}, TrialEvent))
            ended += ranks if event.fatal else event.last
        seen = len(inbox.messages)
        return ended >= ranks

    try:
        ran, inbox = session.launch(path, probe, done)
        done(inbox)
    except NoAllocation as refusal:
        ran = refusal.ran
    return TrialLog(tuple(events), ran.status, ran.said)


def _combine_branches(probes: Mapping[Path, Probe]) -> tuple[Path, Probe]:
    first = next(iter(probes))
    at, launcher = next(
        (at, launcher)
        for at, (launcher, _) in enumerate(first)
        if isinstance(launcher, MpiLauncher) and len(launcher.children) > 1
    )
    return first[:at], lambda seconds: launcher.probe_all(
        [probe_launch(path[at + 1 :], probe(seconds)) for path, probe in probes.items()]
    )
