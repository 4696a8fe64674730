"""The results of a collective trial whose ranks report their progress as they go."""

from typing import Any

from msgspec import Struct


class TrialEvent(Struct, frozen=True):
    """One report of one rank. Each collective has its own kinds; `error` is a failure of the probe itself."""

    host: str
    kind: str
    rank: int | None = None
    seconds: float = 0
    """The time is counted from this rank's start."""
    text: str = ""
    values: dict[str, Any] = {}
    last: bool = False
    """No more events are expected from this rank."""
    fatal: bool = False
    """No more events are expected from any rank."""


class TrialLog(Struct, frozen=True):
    """The events and the result of a whole launch. Every HostView of the group shares one."""

    events: tuple[TrialEvent, ...]
    status: int | None
    """The status is 0 once no more events were expected, None after a timeout, and otherwise the launcher's own."""
    said: str = ""
