"""Represents what the walk knows about a value.

Strings, numbers, None, tuples, lists and dicts represent themselves.
"""

import operator
from pathlib import PurePosixPath
from typing import Any, Callable, Dict, FrozenSet, List, NamedTuple, Optional

from .. import Json
from .conditions import ABSENT_PASSES, EITHER, FALSE, TRUE, Test, atom_test, choose
from .finder import Found
from .syntax import Node, Source

Value = Any
Names = Dict[Any, Value]

UNKNOWN = object()
#: There is no value at all: the name is unbound, or the read has no default.
ABSENT = object()
#: In a list or among a dict's keys, this marks that there may be more items.
OPEN = object()


class Ref:
    """Something outside the code that is followed, by its dotted name."""

    def __init__(self, name: str) -> None:
        self.name = name


class Text:
    """A string of which only the start is known."""

    def __init__(self, start: str, then: Value = None) -> None:
        self.then = then
        self.start = start


class Choice:
    """One of several known strings."""

    def __init__(self, options: FrozenSet[str]) -> None:
        self.options = options


class Variable:
    """The value of an environment variable, or `default` where it is not set."""

    def __init__(self, name: str, default: Value, reads: List[Json], numeric: bool = False) -> None:
        self.name = name
        self.default = default
        self.reads = reads
        self.numeric = numeric


class Module:
    def __init__(self, name: str, found: Found, own: bool) -> None:
        self.name = name
        self.found = found
        #: It is the job's own code: its reads count, and no trial imports it.
        self.own = own
        self.source = Source(found.path, b"")
        self.tree: Optional[Node] = None
        self.names: Names = {}
        self.skimmed = False
        #: It has been followed on a path that the job certainly takes.
        self.settled = False
        self.running = False


class Scope:
    def __init__(self, module: Module, names: Names, outer: Optional["Scope"] = None) -> None:
        self.module = module
        self.names = names
        self.outer = outer
        #: Where the names in `global` and `nonlocal` statements live.
        self.declared: Dict[str, Names] = {}


class Function:
    def __init__(self, node: Node, scope: Scope, defaults: Names) -> None:
        self.node = node
        self.scope = scope
        self.defaults = defaults
        self.name = scope.module.name + "." + getattr(node, "name", "<lambda>")
        #: `staticmethod`, `classmethod` or `property`; `wrapped` under a decorator that may not call it.
        self.style = ""
        self.owner: Optional[Class] = None
        self.matters: Optional[bool] = None
        self.calls = 0
        self.running = False


class Class:
    def __init__(self, name: str, names: Names, bases: List[Value]) -> None:
        self.name = name
        self.names = names
        self.bases = bases

    def find(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        inherited = (base.find(name) for base in self.bases if isinstance(base, Class))
        return next((value for value in inherited if value is not ABSENT), ABSENT)


class Instance:
    def __init__(self, of: Class, names: Names) -> None:
        self.of = of
        self.names = names


class Method:
    """A function bound to its first argument, or a named method of a value that is not one of the job's objects."""

    def __init__(self, of: Value, function: Value) -> None:
        self.of = of
        self.function = function


Call = NamedTuple("Call", [("args", List[Value]), ("named", Names), ("node", Node)])

_COMPARISONS: Dict[str, Callable[..., Value]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "In": lambda item, items: item in items,
}
_MIRRORED = {"Lt": "Gt", "LtE": "GtE", "Gt": "Lt", "GtE": "LtE"}
_NEGATED = {"NotEq": "Eq", "NotIn": "In", "IsNot": "Is"}


def argument(call: Call, position: int, name: str, default: Value = None) -> Value:
    """Return a call's argument, whether it is given by position or by name."""
    if name in call.named:
        return call.named[name]
    if OPEN in call.args[: position + 1]:
        return UNKNOWN
    return call.args[position] if position < len(call.args) else UNKNOWN if OPEN in call.named else default


def is_plain(value: Value) -> bool:
    """Return whether `value` is fully known and cannot change."""
    if isinstance(value, tuple):
        return all(is_plain(item) for item in value)
    return value is None or isinstance(value, (str, int, PurePosixPath))


def items_of(value: Value) -> Optional[List[Value]]:
    return list(value) if isinstance(value, (tuple, list, dict)) and OPEN not in value else None


def forget(value: Value) -> None:
    """Forget what is known about an object that unread code may change."""
    if isinstance(value, (Instance, Class)) or (isinstance(value, Module) and value.own):
        value = value.names
    if isinstance(value, list):
        value[:] = [OPEN]
    elif isinstance(value, dict):
        for key, held in list(value.items()):
            if not isinstance(held, (Function, Class, Module, Ref, Instance)) and key not in (
                "__name__",
                "__file__",
            ):
                value[key] = UNKNOWN
        value[OPEN] = UNKNOWN


def merge(test: Test, one: Value, other: Value) -> Value:
    """Return the value that is `one` where `test` holds, and `other` elsewhere."""
    if one is other or (type(one) is type(other) and is_plain(one) and one == other):
        return one
    if isinstance(one, Ref) and isinstance(other, Ref) and one.name == other.name:
        return one
    if isinstance(one, (bool, Test)) and isinstance(other, (bool, Test)):
        return choose(test, truth(one), truth(other))
    if isinstance(one, (str, Choice)) and isinstance(other, (str, Choice)):
        return Choice(frozenset(s for v in (one, other) for s in ([v] if isinstance(v, str) else v.options)))
    return UNKNOWN


def truth(value: Value) -> Test:
    if isinstance(value, Test):
        return value
    if isinstance(value, Variable):
        if value.numeric:
            return ~compare("Eq", value, 0)
        return TRUE if value.default is ABSENT else atom_test(value.name, "set") | truth(value.default)
    return (TRUE if value else FALSE) if is_plain(value) else EITHER


def compare(how: str, left: Value, right: Value) -> Test:
    """Model a comparison. `how` is the name of the operator's node."""
    if how in _NEGATED:
        return ~compare(_NEGATED[how], left, right)
    if isinstance(right, Variable) and is_plain(left) and how != "In":
        return compare(_MIRRORED.get(how, how), right, left)
    items = items_of(right) if how == "In" and not isinstance(right, dict) else None
    if items is not None:
        result = FALSE
        for item in items:
            result |= compare("Eq", left, item)
        return result
    if isinstance(left, Variable):
        return _compare_variable(how, left, right)
    if right is None and isinstance(left, (Text, Choice, Function, Class, Instance, list, dict)):
        return FALSE
    if is_plain(left) and is_plain(right):
        try:
            return truth(_COMPARISONS["Eq" if how == "Is" else how](left, right))
        except TypeError:
            pass
    return EITHER


def _compare_variable(how: str, variable: Variable, right: Value) -> Test:
    name = variable.name
    if right is None and how in ("Is", "Eq"):
        present = FALSE
    elif type(right) is not (int if variable.numeric else str):
        return EITHER
    elif how == "Eq":
        present = atom_test(name, "==", str(right))
    elif variable.numeric and how in _MIRRORED:
        bound = int(right) - 1 if how in ("GtE", "Lt") else int(right)
        present = atom_test(name, ">", str(bound))
        present = present if how in ("Gt", "GtE") else ~present
    else:
        return EITHER
    if variable.default is ABSENT:
        return present
    absent = compare(how, variable.default, right)
    if present is not FALSE and not (absent.no if present.yes[0][0][1] in ABSENT_PASSES else absent.yes):
        return present
    return choose(atom_test(name, "set"), present, absent)
