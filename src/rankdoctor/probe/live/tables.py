"""Stores equal stacks, environments and lists of libraries once: on each node, and again when the nodes are merged."""

from typing import Any, Dict, FrozenSet, List, Tuple

from .. import Env


class Table:
    """Gives equal values equal indexes."""

    def __init__(self) -> None:
        self._indexes: Dict[Any, int] = {}
        self.values: List[Any] = []

    def add(self, value: Any) -> int:
        if value not in self._indexes:
            self._indexes[value] = len(self.values)
            self.values.append(value)
        return self._indexes[value]


class Environments:
    """Keeps one environment for each set of names. Ranks differ only in a few values."""

    def __init__(self) -> None:
        self._indexes: Dict[FrozenSet[str], int] = {}
        self.values: List[Env] = []

    def add(self, env: Env) -> Tuple[int, Env]:
        """Return the index of the stored environment, and the variables in which `env` differs from it."""
        index = self._indexes.setdefault(frozenset(env), len(self.values))
        if index == len(self.values):
            self.values.append(env)
        stored = self.values[index]
        return index, {name: value for name, value in env.items() if stored[name] != value}
