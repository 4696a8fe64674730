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
    """This pattern matches the name and arguments of the process that starts the launcher's ranks on a host."""
    mark: str | None = None
    """If the rank variable alone does not identify the launcher, this variable does."""
    job: tuple[str, ...] = ()
    """These variables are equal on all ranks of a job, and differ between jobs."""

    def names(self, role: Role) -> tuple[str, ...]:
        names: tuple[str, ...] = getattr(self, role)
        return names

    def number(self, role: Role, env: dict[str, str]) -> int | None:
        """Return the role's value in `env`, or None if it is unset or not a number."""
        value = next((env[name] for name in self.names(role) if name in env), "")
        return int(value) if value.isdecimal() and len(value) < 20 else None


@cache
def conventions() -> dict[str, Convention]:
    return load("conventions", dict[str, Convention])


@cache
def roles() -> dict[str, Role]:
    """Return the role of every known rank variable."""
    return {name: role for each in conventions().values() for role in ROLES for name in each.names(role)}
