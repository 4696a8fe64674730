"""The shell's variables on one path through a script, and how they are merged where paths join."""

import re
from itertools import takewhile
from typing import NamedTuple

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import SEARCH_PATHS, Environment
from rankdoctor.text.traced import Loose, Traced, is_known, joined, standing_for

Value = str | tuple[str, ...] | None
"""A string, an array, or None for a variable that is unset."""

ARGUMENTS = "@"
ALL_EXPORTED = "-a"
"""These are stored as variables, under impossible names, so that they branch and merge with the others."""

_ALWAYS_EXPORTED = ("PATH", "HOME")
_OWN = ("IFS", "PWD", "OLDPWD")
_SEARCH_PATHS = (*SEARCH_PATHS, "LIBRARY_PATH", "CPATH")
_SOME_OPTIONS = f"--{UNKNOWN}="


class Variable(NamedTuple):
    value: Value
    exported: bool | None = False
    """None if it depends on the path that was taken."""
    kind: str = ""
    """`i` for an integer, `A` for an associative array, whose entries are variables named `NAME[KEY]`, and `?`
    for an attribute that is not modelled."""


class State:
    def __init__(self, variables: dict[str, Variable], open: bool) -> None:
        self.variables, self.open = variables, open
        self.live = True
        """False once this path has ended, as at `exit`."""

    @classmethod
    def starting(cls, env: Environment, cwd: str, arguments: tuple[str, ...]) -> "State":
        variables = {name: Variable(None) for name in env.absent}
        variables |= {name: Variable(value, True) for name, value in env.values.items()}
        own: dict[str, Value] = {ARGUMENTS: arguments, "PWD": cwd, "IFS": " \t\n"}
        return cls(variables | {name: Variable(value) for name, value in own.items()}, env.open)

    def copy(self) -> "State":
        return State(dict(self.variables), self.open)

    def get(self, name: str) -> Value:
        if variable := self.variables.get(name):
            return variable.value
        return UNKNOWN if self.open else None

    def set(self, name: str, value: Value, exported: bool | None = None) -> None:
        old = self.variables.get(name) or Variable(None, name in _ALWAYS_EXPORTED)
        if exported is None:
            exported = (ALL_EXPORTED in self.variables and name.isidentifier()) or old.exported
        self.variables[name] = Variable(value, exported, old.kind)

    def allow_unknown_setup(self, origin: str) -> None:
        """Allow for a set-up line with unknown effects, which may extend search paths and set any unset variable."""
        self.open = True
        self.variables = {name: each for name, each in self.variables.items() if each.value is not None}
        for name in _SEARCH_PATHS:
            if isinstance(old := self.get(name), str) and not old.startswith(UNKNOWN):
                self.set(name, joined((standing_for(UNKNOWN, origin), old), ":"))

    def environment(self) -> Environment:
        values = {name: each.value for name, each in self._strings() if each.exported and isinstance(each.value, str)}
        values |= {name: UNKNOWN for name, each in self._strings() if each.exported is None and each.value is not None}
        absent = frozenset(name for name, each in self.variables.items() if each.value is None)
        return Environment(values, self.open, absent)

    def unexported(self) -> dict[str, str]:
        return {
            name: each.value for name, each in self._strings() if each.exported is False and isinstance(each.value, str)
        }

    def _strings(self) -> list[tuple[str, Variable]]:
        return [each for each in self.variables.items() if each[0].isidentifier() and each[0] not in _OWN]


def merge_states(*states: State) -> State:
    """Merge the states of several paths into one that holds whichever path was taken."""
    live = [each for each in states if each.live] or [states[0]]
    if len(live) == 1:
        return live[0]
    result = live[0].copy()
    for other in live[1:]:
        result.open |= other.open
        for name in result.variables | other.variables:
            left, right = result.variables.get(name), other.variables.get(name)
            if left is not right and left != right:
                both = [each for each in (left, right) if each]
                value = _merge_values(left.value if left else None, right.value if right else None)
                flags = {each.exported if each else name in _ALWAYS_EXPORTED for each in (left, right)}
                exported = flags.pop() if len(flags) == 1 else None
                kind = both[0].kind if both[0].kind == both[-1].kind else "?"
                result.variables[name] = Variable(value, exported, kind)
    return result


def _merge_values(left: Value, right: Value) -> Value:
    """Merge two values: keep the words that both start with, and make the rest UNKNOWN."""
    if left == right and left is not None:
        return left
    if isinstance(left, tuple) or isinstance(right, tuple):
        first, second = (each if isinstance(each, tuple) else (each,) if each else () for each in (left, right))
        items = enumerate(zip(first, second, strict=False))
        same = next((at for at, (a, b) in items if a != b or isinstance(a, Loose)), min(len(first), len(second)))
        return (*first[:same], Loose.of(_unknown_tail([*first[same : same + 1], *second[same : same + 1]])))
    one, other = Traced(left or ""), Traced(right or "")
    pairs = zip(str(one).split(" "), str(other).split(" "), strict=False) if one and other else ()
    same = sum(len(a) + 1 for a, _ in takewhile(lambda pair: pair[0] == pair[1] and is_known(pair[0]), pairs))
    longer = max(one, other, key=len)
    rest = _unknown_tail([each.cut(same).strip() for each in (one, other) if len(each) > same])
    return joined((longer.cut(0, min(same, len(longer))), " " if same > len(longer) else "", rest))


def _unknown_tail(tails: list[str]) -> Traced:
    """Return the unknown text that replaces the differing ends of two values.

    If the ends are options, the result still looks like an option, so that it is not mistaken for a launcher's program.
    """
    tails = [each for each in tails if each]
    options = bool(tails) and all(re.match(r"--?[A-Za-z_]", each) for each in tails)
    origin = next((each for each in reversed(tails) if is_known(each)), tails[-1] if tails else "")
    if options:
        return standing_for(_SOME_OPTIONS, Traced(origin).strip("-").partition("=")[0])
    return standing_for(UNKNOWN, origin)
