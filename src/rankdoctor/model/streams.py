"""What comes back from a collective whose ranks report as they go."""

from typing import Any

from msgspec import Struct


class Event(Struct, frozen=True):
    """One report of one rank. Each collective has its own kinds; `error` is a failure of the probe itself."""

    host: str
    kind: str
    rank: int | None = None
    seconds: float = 0
    """Since this rank began."""
    text: str = ""
    values: dict[str, Any] = {}
    last: bool = False
    """Nothing more is awaited from this rank."""
    fatal: bool = False
    """Nothing more is awaited from any rank."""


class Course(Struct, frozen=True):
    """The whole launch. Every HostView of the group has the same one."""

    events: tuple[Event, ...]
    status: int | None
    """0 once nothing more was awaited, None when the time ran out, and otherwise the launcher's own."""
    said: str = ""
