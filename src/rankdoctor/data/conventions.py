"""The rank variables of each launcher."""

from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from rankdoctor.data import load

Role = Literal["rank", "size", "local_rank", "local_size", "node_rank", "master_addr", "master_port"]
ROLES: tuple[Role, ...] = get_args(Role)


class Convention(Struct, frozen=True, forbid_unknown_fields=True):
    """One launcher's names for each role."""

    source: str
    rank: tuple[str, ...]
    size: tuple[str, ...] = ()
    local_rank: tuple[str, ...] = ()
    local_size: tuple[str, ...] = ()
    node_rank: tuple[str, ...] = ()
    master_addr: tuple[str, ...] = ()
    master_port: tuple[str, ...] = ()
    starter: str | None = None
    """A pattern for the name and arguments of the process that starts its ranks on a host."""
    mark: str | None = None
    """Where its rank variable shows no launcher by itself, a variable that does."""
    job: tuple[str, ...] = ()
    """Variables that are equal on all ranks of a job, and differ between jobs."""

    def names(self, role: Role) -> tuple[str, ...]:
        names: tuple[str, ...] = getattr(self, role)
        return names

    def number(self, role: Role, env: dict[str, str]) -> int | None:
        """The role's value in `env`, if it is there and is a number."""
        value = next((env[name] for name in self.names(role) if name in env), "")
        return int(value) if value.isdecimal() and len(value) < 20 else None


@cache
def conventions() -> dict[str, Convention]:
    return load("conventions", dict[str, Convention])


@cache
def roles() -> dict[str, Role]:
    """The role of every known rank variable."""
    return {name: role for each in conventions().values() for role in ROLES for name in each.names(role)}
