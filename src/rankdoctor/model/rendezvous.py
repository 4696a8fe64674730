"""How host names resolve on a host, and whether a port is free there."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import Question


class Lookup(Struct, frozen=True):
    """The result of resolving a name. With neither addresses nor an error, the resolver timed out."""

    addresses: tuple[str, ...] = ()
    error: str | None = None
    temporary: bool = False
    """No name server answered."""


class Resolved(Struct, frozen=True):
    own: Lookup
    """This is the lookup of the host's own name."""
    bindable: str | None = None
    """This is the first of its addresses that a socket can be bound to."""
    full_name: str | None = None
    """This is the result of `socket.getfqdn()`, or None if that timed out."""
    others: dict[str, Lookup] = {}


class Names(Question[Resolved], frozen=True):
    by = "host.rendezvous:names"
    answer = Resolved
    about = "what the names of the job's hosts resolve to"

    names: tuple[str, ...]


class Bound(Struct, frozen=True):
    state: Literal["free", "busy", "denied"]
    holder: str | None = None
    """This describes the process that listens on the port."""
    spare: int | None = None
    """This free port can be used instead."""


class Bind(Question[Bound], frozen=True):
    by = "host.rendezvous:bind"
    answer = Bound
    about = "whether the rendezvous port is free"

    port: int


class FileContains(Question[bool], frozen=True):
    """Asks whether a file contains a text."""

    by = "host.rendezvous:holds"
    answer = bool
    about = "what this release of torch or Open MPI has"

    path: str
    text: str
