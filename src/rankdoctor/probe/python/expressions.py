"""Evaluates expressions as far as they can be known, in the syntax of any Python version."""

import ast
import builtins
import operator
import os
import re
from pathlib import PurePosixPath
from typing import Callable, Dict, List, Optional

from ..secrets import is_withheld
from .calls import Calls
from .conditions import PERHAPS, TRUE, Test, both
from .options import Parser
from .syntax import Node, kind
from .values import (
    ABSENT,
    OPEN,
    UNKNOWN,
    Call,
    Class,
    Function,
    Instance,
    Method,
    Module,
    Names,
    Ref,
    Scope,
    Text,
    Value,
    Variable,
    compare,
    forget,
    is_plain,
    items_of,
    truth,
)

_CONSTANTS = {
    "ctypes.DEFAULT_MODE": 0,
    "os.name": "posix",
    "os.sep": "/",
    "os.path.sep": "/",
    "os.pardir": "..",
    "os.path.pardir": "..",
    "os.curdir": ".",
    "typing.TYPE_CHECKING": False,
    "typing_extensions.TYPE_CHECKING": False,
    "builtins.True": True,
    "builtins.False": False,
    "builtins.None": None,
}
_CONSTANTS.update(
    (module + ".RTLD_" + flag, getattr(os, "RTLD_" + flag))
    for module in ("os", "ctypes", "DLFCN")
    for flag in ("GLOBAL", "LOCAL", "LAZY", "NOW")
)
_OPERATORS: Dict[str, Callable[..., Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "BitOr": operator.or_,
}
_BUILTINS = {*vars(builtins), "exit", "quit", "execfile"}
_methods: Dict[type, Optional[Callable[..., Value]]] = {}


class Expressions(Calls):
    def value(self, node: Node) -> Value:
        """Evaluate a node with the method that is named after its type, as `ast.NodeVisitor` does."""
        if node is None or not self.ways:
            return UNKNOWN
        if type(node) not in _methods:
            _methods[type(node)] = getattr(type(self), "_" + kind(node), None)
        method = _methods[type(node)]
        if method:
            return method(self, node)
        for inner in ast.iter_child_nodes(node):
            self.value(inner)
        return UNKNOWN

    def _Constant(self, node: Node) -> Value:
        value = node.value if hasattr(node, "value") else node.s if kind(node) == "Str" else node.n
        return value if is_plain(value) else UNKNOWN

    _Str = _Num = _NameConstant = _Constant

    def _Index(self, node: Node) -> Value:
        return self.value(node.value)

    _Await = _Index

    def _Name(self, node: Node) -> Value:
        scope: Optional[Scope] = self.scope
        while scope:
            names = scope.declared.get(node.id, scope.names)
            if node.id in names:
                return names[node.id]
            scope = scope.outer
        return self.outside("builtins." + node.id) if node.id in _BUILTINS else UNKNOWN

    def outside(self, name: str) -> Value:
        """Return the value of a dotted name in code that is not followed."""
        if name == "sys.platform":
            return "linux" if self.python.version >= (3,) else "linux2"
        if name in ("sys.argv", "sys.version_info", "sys.prefix"):
            version = (*self.python.version, "final", 0)
            return {"sys.argv": self.argv, "sys.version_info": version, "sys.prefix": self.python.prefix}[name]
        return _CONSTANTS[name] if name in _CONSTANTS else Ref(re.sub(r"^os\.(?=sys\.)", "", name))

    def _Attribute(self, node: Node) -> Value:
        of = self.value(node.value)
        # After `add = parser.add_argument`, options are declared by calls that are not followed.
        if isinstance(of, Parser) and node.attr.startswith("add_"):
            of.is_open = True
        return self.attribute(of, node.attr, node)

    def attribute(self, of: Value, name: str, node: Node) -> Value:
        if name in ("__dict__", "__path__"):
            forget(of)
        if isinstance(of, (Ref, Module)):
            return of.names[name] if isinstance(of, Module) and name in of.names else self.outside(of.name + "." + name)
        if isinstance(of, Instance) and name in of.names:
            return of.names[name]
        if isinstance(of, (Instance, Class)):
            owner = of.of if isinstance(of, Instance) else of
            found = owner.find(name)
            of = owner.names.get("@self", of)
            if not isinstance(found, Function):
                return UNKNOWN if found is ABSENT or OPEN in of.names else found
            if found.style == "property":
                return self.enter(found, Call([of], {}, node))
            if found.style == "classmethod":
                return Method(owner, found)
            return found if found.style == "staticmethod" or of is owner else Method(of, found)
        if isinstance(of, PurePosixPath) and name in ("parent", "parents", "name", "stem"):
            return tuple(of.parents) if name == "parents" else getattr(of, name)
        if isinstance(of, tuple) and name in ("major", "minor") and of[:3] == self.python.version:
            return of[1] if name == "minor" else of[0]
        return UNKNOWN

    def _Call(self, node: Node) -> Value:
        if kind(node.func) == "Attribute":
            of = self.value(node.func.value)
            callee = self.attribute(of, node.func.attr, node)
            callee = Method(of, node.func.attr) if callee is UNKNOWN else callee
        else:
            callee = self.value(node.func)
        args = self._items(node.args) + ([OPEN] if getattr(node, "starargs", None) else [])
        named: Names = {OPEN: UNKNOWN} if getattr(node, "kwargs", None) else {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            named.update({keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {OPEN: UNKNOWN})
        if isinstance(callee, Ref) and callee.name == "builtins.getattr" and len(args) == 2:
            return self.attribute(args[0], args[1], node) if isinstance(args[1], str) else UNKNOWN
        return self.call(callee, Call(args, named, node)) if self.ways else UNKNOWN

    def _items(self, nodes: List[Node]) -> List[Value]:
        items: List[Value] = []
        for node in nodes:
            if kind(node) == "Starred":
                more = items_of(self.value(node.value))
                items += [OPEN] if more is None or len(more) > 256 else more
            else:
                items.append(self.value(node))
        return items

    def _List(self, node: Node) -> Value:
        return self._items(node.elts)

    _Set = _List

    def _Tuple(self, node: Node) -> Value:
        return tuple(self._items(node.elts))

    def _Dict(self, node: Node) -> Value:
        pairs = [(self.value(key), self.value(value)) for key, value in zip(node.keys, node.values)]
        result = {key: value for key, value in pairs if is_plain(key)}
        if not all(is_plain(key) for key, _ in pairs):
            forget(result)
        return result

    def _Subscript(self, node: Node) -> Value:
        of, index = self.value(node.value), node.slice
        if kind(index) == "Slice":
            ends = [end and self.value(end) for end in (index.lower, index.upper, index.step)]
            key = slice(*ends) if is_plain(tuple(ends)) else UNKNOWN
        else:
            key = self.value(index)
        if isinstance(of, Ref) and of.name == "os.environ":
            return self.read(key, ABSENT, node)
        if of is self.argv and OPEN not in of and key == slice(1, None):
            return self.arguments
        if (isinstance(of, str) or items_of(of) is not None) and (is_plain(key) or isinstance(key, slice)):
            try:
                return UNKNOWN if is_withheld(of[key]) else of[key]
            except (LookupError, TypeError, ValueError):
                pass
        return UNKNOWN

    def _JoinedStr(self, node: Node) -> Value:
        text = ""
        for part in [self.concrete(self.value(part)) for part in node.values]:
            if not isinstance(part, (str, int)) or len(text) > 4096:
                return Text(text + getattr(part, "start", ""), part)
            text += str(part)
        return text

    def _FormattedValue(self, node: Node) -> Value:
        value = self.value(node.value)
        return value if node.conversion == -1 and node.format_spec is None else UNKNOWN

    def _BinOp(self, node: Node) -> Value:
        left, right, how = self.value(node.left), self.value(node.right), kind(node.op)
        if how == "Div" and isinstance(left, PurePosixPath):
            return self.compute(left.joinpath, [right])
        if how == "Add" and isinstance(left, list) and isinstance(right, list) and len(left + right) < 256:
            return left + right
        if how == "Mod" and isinstance(left, str):
            whole = self.compute(left.__mod__, [right]) if not re.search(r"%[\d.]*(\d{4}|\*)", left) else UNKNOWN
            return whole if whole is not UNKNOWN else Text(left.partition("%")[0])
        result = self.compute(_OPERATORS[how], [left, right]) if how in _OPERATORS else UNKNOWN
        if result is UNKNOWN and how == "Add" and isinstance(left, (str, Text)):
            return Text(left) if isinstance(left, str) else left
        return result

    def _UnaryOp(self, node: Node) -> Value:
        value = self.value(node.operand)
        if kind(node.op) == "Not":
            return _settle(~truth(value))
        return -value if kind(node.op) == "USub" and isinstance(value, int) else UNKNOWN

    def _BoolOp(self, node: Node, at: int = 0) -> Value:
        first = self.value(node.values[at])
        if at + 1 == len(node.values):
            return first
        is_or = kind(node.op) == "Or"
        goes_on = ~truth(first) if is_or else truth(first)
        rest: List[Value] = []
        self.branch(goes_on, lambda: rest.append(self._BoolOp(node, at + 1)))
        if not rest or not goes_on.no:
            return rest[0] if rest else first
        if is_or and isinstance(first, Variable) and not first.numeric and first.default in (None, ""):
            return Variable(first.name, rest[0], first.reads)
        return truth(first) | truth(rest[0]) if is_or else truth(first) & truth(rest[0])

    def _Compare(self, node: Node) -> Value:
        left, result = self.value(node.left), TRUE
        for how, comparator in zip(map(kind, node.ops), node.comparators):
            right = self.value(comparator)
            if how.endswith("In") and isinstance(right, Ref) and right.name == "os.environ":
                result &= self.has(left, node) if how == "In" else ~self.has(left, node)
            else:
                result &= compare(how, left, right)
            left = right
        return _settle(result)

    def _IfExp(self, node: Node) -> Value:
        return self.branch(truth(self.value(node.test)), lambda: self.value(node.body), lambda: self.value(node.orelse))

    def _NamedExpr(self, node: Node) -> Value:
        value = self.value(node.value)
        self.store(node.target, value)
        return value

    def _Lambda(self, node: Node) -> Function:
        arguments = node.args
        names = [parameter_name(p) for p in getattr(arguments, "posonlyargs", []) + arguments.args]
        defaults = dict(zip(reversed(names), reversed([self.value(d) for d in arguments.defaults])))
        for parameter, default in zip(getattr(arguments, "kwonlyargs", []), getattr(arguments, "kw_defaults", [])):
            defaults[parameter.arg] = self.value(default)
        # The names in a class body are not visible from its methods.
        scope = self.scope.outer if "@body" in self.scope.names and self.scope.outer else self.scope
        return Function(node, scope, defaults)

    def _Yield(self, node: Node) -> Value:
        self.value(node.value)
        self.returns.append((self.ways, UNKNOWN))
        self.ways = both(self.ways, PERHAPS)
        return UNKNOWN

    _YieldFrom = _Yield

    def _ListComp(self, node: Node) -> Value:
        outer, first = self.scope, node.generators[0]
        items = items_of(self.value(first.iter))
        self.scope = Scope(outer.module, {}, outer)
        parts = [node.key, node.value] if kind(node) == "DictComp" else [node.elt]
        results: Value = UNKNOWN
        if items is not None and self.unrolls(items) and len(node.generators) == 1 and not first.ifs:
            results, repeats = [], self.repeats
            self.repeats *= len(items)
            for item in items:
                self.store(first.target, item)
                results.append([self.value(part) for part in parts][-1])
            self.repeats = repeats
        else:
            for generator in node.generators:
                self.store(generator.target, UNKNOWN)
            self.perhaps(lambda: [self.value(part) for part in first.ifs + parts])
        self.scope = outer
        return results if kind(node) != "DictComp" else UNKNOWN

    _GeneratorExp = _SetComp = _DictComp = _ListComp

    def unrolls(self, items: List[Value]) -> bool:
        """Return whether a loop is short enough to be followed item by item."""
        return len(items) <= 16 and self.repeats * len(items) <= 64

    def bind(self, name: str, value: Value) -> None:
        module = self.scope.module
        # A statement that skimming left out may assign it too.
        if module.skimmed and is_plain(value):
            data = b"\n" + module.source.data
            value = UNKNOWN if any((start + name).encode() in data for start in ("\n", "global ")) else value
        self.assign(self.scope.declared.get(name, self.scope.names), name, value)

    def store(self, target: Node, value: Value) -> None:
        how = kind(target)
        if how == "Name":
            self.bind(target.id, value)
        elif how in ("Tuple", "List"):
            items = items_of(value)
            fits = items is not None and len(items) == len(target.elts)
            for at, inner in enumerate(target.elts):
                self.store(inner, items[at] if items and fits else UNKNOWN)
        elif how == "Starred":
            self.store(target.value, UNKNOWN)
        elif how == "Attribute":
            self._store_attribute(self.value(target.value), target.attr, value)
        elif how == "Subscript":
            self._store_item(self.value(target.value), self.value(target.slice), value)

    def _store_attribute(self, of: Value, name: str, value: Value) -> None:
        dotted = of.name + "." + name if isinstance(of, (Ref, Module)) else ""
        self.patch(of, name)
        if dotted == "sys.argv":
            forget(self.argv)
        elif dotted in ("sys.path", "sys.meta_path", "builtins.__import__"):
            self.extend_path(None)
        elif dotted == "os.environ":
            self.write(UNKNOWN)
        elif dotted == "mpi4py.rc.initialize":
            self.initialises_mpi = value is True
        elif isinstance(of, (Instance, Class, Module)):
            self.assign(of.names, name, value)
        elif isinstance(value, Parser):
            value.is_open = True

    def _store_item(self, of: Value, key: Value, value: Value) -> None:
        name = of.name if isinstance(of, Ref) else ""
        if name == "os.environ":
            self.write(key, value)
        elif name == "sys.modules":
            self.provide(key)
        elif name == "sys.path":
            self.extend_path(None)
        elif isinstance(of, dict) and is_plain(key):
            self.assign(of, key, value)
        else:
            forget(of)


def parameter_name(node: Node) -> str:
    """Return a parameter's name. Python 2 has names and strings where Python 3 has `arg` nodes."""
    return node if isinstance(node, str) else str(getattr(node, "arg", None) or getattr(node, "id", ""))


def _settle(test: Test) -> Value:
    return test if test.yes and test.no else bool(test.yes)
