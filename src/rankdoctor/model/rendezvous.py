"""What names mean on a host, and whether a port can be listened on there."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import Question


class Lookup(Struct, frozen=True):
    """With neither addresses nor an error, the resolver gave no answer in time."""

    addresses: tuple[str, ...] = ()
    error: str | None = None
    temporary: bool = False
    """No name server answered."""


class Resolved(Struct, frozen=True):
    own: Lookup
    """The host's own name."""
    bindable: str | None = None
    """The first of its addresses that a socket can be bound to."""
    full_name: str | None = None
    """Python's `socket.getfqdn()`; None when it gave no answer in time."""
    others: dict[str, Lookup] = {}


class Names(Question[Resolved], frozen=True):
    by = "host.rendezvous:names"
    answer = Resolved
    about = "what the names of the job's hosts resolve to"

    names: tuple[str, ...]


class Bound(Struct, frozen=True):
    state: Literal["free", "busy", "denied"]
    holder: str | None = None
    """Who listens there, for people."""
    spare: int | None = None
    """A free port to take its place."""


class Bind(Question[Bound], frozen=True):
    by = "host.rendezvous:bind"
    answer = Bound
    about = "whether the rendezvous port is free"

    port: int


class Holds(Question[bool], frozen=True):
    by = "host.rendezvous:holds"
    answer = bool
    about = "which port this release of torchrun takes"

    path: str
    text: str
