"""Follows statements, keeping track of the conditions under which each is reached."""

import ast
import re
import time
from typing import List, Set

from .conditions import ALWAYS, EITHER, PERHAPS, Test, Ways, both, either
from .expressions import Expressions, parameter_name
from .state import Handler
from .syntax import Node, body_of, kind
from .values import (
    ABSENT,
    OPEN,
    UNKNOWN,
    Call,
    Class,
    Function,
    Module,
    Names,
    Ref,
    Scope,
    Value,
    forget,
    items_of,
    merge,
    truth,
)

_MAX_CALLS, _MAX_ROUTINE_CALLS, _MAX_DEPTH = 40, 2, 20
_MATTERS = re.compile(rb"environ|getenv|putenv|CDLL|LoadLibrary|load_library|init_process_group|sys\.path")
_MANY = re.compile(rb"(?i)(world|gpu|device|rank|proc|task|size).*(> *1|>= *2|!= *1)\b|if [\w.]*distributed:")
_EXITS = ("exit", "_exit", "quit", "abort", "Abort", "die", "fail", "fatal")
_PLAIN_CONTEXT = re.compile("catch_warnings|redirect_|open$")
_STAR_NAMES = {
    "os": ("environ", "getenv", "path"),
    "ctypes": ("CDLL", "cdll", "RTLD_GLOBAL"),
    "mpi4py": ("MPI",),
}


class OutOfTime(Exception):
    pass


class Statements(Expressions):
    def block(self, statements: List[Node]) -> None:
        module = self.scope.module
        if time.monotonic() > self.deadline:
            raise OutOfTime
        for statement in statements:
            if not self.ways:
                break
            if module.own:
                self.site = (module, statement)
            self.value(statement)

    def _Import(self, node: Node) -> None:
        for alias in node.names:
            name = self.absolute(alias.name, 0) or alias.name
            module = self.import_module(name)
            if not alias.asname and "." in alias.name:
                top = name.rsplit(".", alias.name.count("."))[0]
                package = self.modules.get(top)
                module = package if package and (package.tree or package.found.kind == "namespace") else Ref(top)
            self.bind(alias.asname or alias.name.partition(".")[0], module)

    def _ImportFrom(self, node: Node) -> None:
        name = self.absolute(node.module or "", node.level or 0)
        module = self.import_module(name) if name else UNKNOWN
        if not name:
            self.note_no_package()
        for alias in node.names:
            if alias.name == "*":
                for star in _STAR_NAMES.get(name or "", ()):
                    self.bind(star, self._import_name(module, star, node))
                for star, value in list(getattr(module, "names", {}).items()):
                    if isinstance(star, str) and not star.startswith("_"):
                        self.bind(star, value)
            else:
                if name and self.scope.module.own:
                    self.note_import(name, alias.name)
                self.bind(alias.asname or alias.name, self._import_name(module, alias.name, node))

    def _import_name(self, module: Value, name: str, node: Node) -> Value:
        if isinstance(module, Module):
            is_submodule = isinstance(module.names.get(name, module), Module) and bool(module.found.directories)
            is_submodule = is_submodule or bool(self.frameworks_of(module.name))
        else:
            name_of = getattr(module, "name", "")
            is_submodule = name_of in self.modules and bool(self.frameworks_of(name_of))
        if is_submodule:
            self.import_module(module.name + "." + name, may_be_attribute=True)
        if isinstance(module, Module) and name not in module.names:
            self.note_missing_name(module, name, node.lineno)
        return self.attribute(module, name, node)

    def _Assign(self, node: Node) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.store(target, value)

    def _AnnAssign(self, node: Node) -> None:
        if node.value:
            self.store(node.target, self.value(node.value))

    def _AugAssign(self, node: Node) -> None:
        old = self.value(node.target)
        self.value(node.value)
        forget(old)
        self.store(node.target, UNKNOWN)

    def _Delete(self, node: Node) -> None:
        for target in node.targets:
            if kind(target) == "Subscript":
                of = self.value(target.value)
                forget(of)
                if isinstance(of, Ref) and of.name in ("sys.path", "sys.modules"):
                    self.call(Ref(of.name + ".pop"), Call([], {}, node))

    def _Global(self, node: Node) -> None:
        for name in node.names:
            scope = self.scope.outer
            while scope and name not in scope.names:
                scope = scope.outer
            self.scope.declared[name] = scope.names if scope and kind(node) != "Global" else self.scope.module.names

    _Nonlocal = _Global

    def _Exec(self, node: Node) -> None:
        self.call(Ref("builtins.exec"), Call([], {}, node))

    def _If(self, node: Node) -> None:
        test, is_multi_rank = truth(self.value(node.test)), self.is_multi_rank

        def body() -> None:
            if test.no and not is_multi_rank:
                self.is_multi_rank = any(
                    map(_MANY.search, self.scope.module.source.lines()[node.lineno - 1 : node.lineno])
                )
            self.block(node.body)
            self.is_multi_rank = is_multi_rank

        self.branch(test, body, lambda: self.block(node.orelse))

    def _Assert(self, node: Node) -> None:
        if "O" not in self.python.flags:
            self.branch(~truth(self.value(node.test)), lambda: self._raise("AssertionError"))

    def _Raise(self, node: Node) -> None:
        raised = getattr(node, "exc", None) or getattr(node, "type", None)
        name = _last_name(getattr(raised, "func", raised))
        args = [self.value(arg) for arg in getattr(raised, "args", [])]
        if name == "SystemExit":
            self.leave(Call(args, {}, node))
        else:
            self._raise(name)

    def _raise(self, error: str) -> None:
        # The exception may be of a class that derives from any that is caught.
        names = [error] + [name for clauses in self.handlers for clause in clauses for name in clause.names]
        if not any(self.may_raise(name, Test([], ALWAYS)) for name in names):
            self.fail()

    def _Return(self, node: Node) -> None:
        value = self.value(node.value) if node.value else None
        self.returns.append((self.ways, value))
        self.ways = []

    def _Break(self, node: Node) -> None:
        self.jumps += 1
        self.jumped[kind(node)] = either(self.jumped[kind(node)], self.ways)
        self.ways = []

    _Continue = _Break

    def _For(self, node: Node) -> None:
        is_for = kind(node) != "While"
        items = items_of(self.value(node.iter)) if is_for else None
        before, departures, jumps, jumped = self.ways, self.departures(), self.jumps, self.jumped
        self.jumped = {"Break": [], "Continue": []}

        def iteration(item: Value = UNKNOWN) -> None:
            if is_for:
                self.store(node.target, item)
            self.block(node.body)
            self.ways, self.jumped["Continue"] = either(self.ways, self.jumped["Continue"]), []

        if items is not None and self.unrolls(items):
            repeats, self.repeats = self.repeats, self.repeats * len(items)
            for item in items:
                iteration(item)
            self.repeats = repeats
            self.block(node.orelse)
            if self.jumps != jumps:
                self._unbind(node)
        else:
            # The body is followed once, for all of its iterations.
            self._unbind(node)
            self.value(getattr(node, "test", None))
            self.perhaps(iteration)
            self.perhaps(lambda: self.block(node.orelse))
            self._unbind(node)
        self.jumps = jumps
        self.ways = before if departures == self.departures() else either(self.ways, self.jumped["Break"])
        self.jumped = jumped

    _While = _AsyncFor = _For

    def _unbind(self, node: Node) -> None:
        """Forget the names that statements within `node` assign."""
        for inner in ast.iter_child_nodes(node):
            if kind(inner) in ("Assign", "AugAssign", "AnnAssign"):
                for target in getattr(inner, "targets", None) or [inner.target]:  # type: ignore[attr-defined]
                    for name in getattr(target, "elts", [target]):
                        if kind(name) == "Name":
                            self.bind(name.id, UNKNOWN)
            elif hasattr(inner, "body"):
                self._unbind(inner)

    def _Match(self, node: Node) -> None:
        self.value(node.subject)
        for case in node.cases:
            self.perhaps(lambda: self.block(case.body))  # noqa: B023

    def _With(self, node: Node) -> None:
        suppressed: Set[str] = set()
        for item in getattr(node, "items", [node]):
            name = _last_name(getattr(item.context_expr, "func", None))
            if name in ("suppress", "raises"):
                suppressed |= _caught(item.context_expr.args)
            elif not _PLAIN_CONTEXT.match(name) and any(kind(each).startswith("Import") for each in node.body):
                # A context manager around an import is there to tolerate its failure, or to change where it looks.
                suppressed.add("ImportError")
            self.value(item.context_expr)
            self.store(item.optional_vars, UNKNOWN)
        self._guard(node.body, [Handler(suppressed, True, [])] if suppressed else [], [[]], [])

    _AsyncWith = _With

    def _Try(self, node: Node) -> None:
        clauses = getattr(node, "handlers", [])
        handlers = [
            Handler(_caught(getattr(c.type, "elts", [c.type])), not _raises_or_exits(c.body), []) for c in clauses
        ]
        self._guard(node.body, handlers, [clause.body for clause in clauses], getattr(node, "orelse", []))
        ways, self.ways = self.ways, self.ways or PERHAPS
        self.block(getattr(node, "finalbody", []))
        self.ways = ways and self.ways

    _TryStar = _TryExcept = _TryFinally = _Try

    def _guard(self, body: List[Node], handlers: List[Handler], bodies: List[List[Node]], orelse: List[Node]) -> None:
        if not handlers:
            self.block(body + orelse)
            return
        before, departures, first = self.ways, self.departures(), len(self.journal)
        self.handlers.append(handlers)
        self.block(body)
        self.handlers.pop()
        self.block(orelse)
        ends = self.ways
        # The body may have stopped anywhere.
        if any(handler.swallows for handler in handlers):
            self._join(first)
        for handler, statements in zip(handlers, bodies):
            self.ways = []
            for ways in handler.reached or [both(before, PERHAPS)]:
                self.ways = either(self.ways, ways)
            start, first = self.ways, len(self.journal)
            self.block(statements)
            self._join(first)
            # An exception that the walk did not predict is no reason to doubt what follows.
            ends = either(ends, self.ways) if handler.reached or (start and not ends) else ends
        self.ways = before if departures == self.departures() else ends

    def _join(self, first: int) -> None:
        """Allow for the possibility that the assignments from this journal entry on were not made."""
        for names, name, old in self.journal[first:]:
            if name in names and (old is not ABSENT or names is not self.scope.names):
                names[name] = merge(EITHER, old, names[name])

    def _FunctionDef(self, node: Node) -> None:
        function = self._Lambda(node)
        if self.scope.module.own:
            self.functions.append(function)
        value: Value = function
        for decorator in reversed(node.decorator_list):
            is_call = kind(decorator) == "Call"
            maker = self.value(decorator.func if is_call else decorator)
            name = getattr(maker, "name", "")
            if name in ("builtins.staticmethod", "builtins.classmethod", "builtins.property"):
                function.style = name[9:]
            elif isinstance(maker, Function) and maker.scope.module.own:
                value = self.call(self.value(decorator), Call([value], {}, node))
            else:
                # The decorator may supply arguments.
                function.defaults = {}
                if not self.in_group("decorates", name):
                    function.style = function.style or "wrapped"
        self.bind(node.name, value)

    _AsyncFunctionDef = _FunctionDef

    def _ClassDef(self, node: Node) -> None:
        bases = [self.value(base) for base in node.bases]
        outer, names = self.scope, {"@body": True}
        self.scope = Scope(outer.module, names, outer)
        self.block(node.body)
        self.scope = outer
        made = Class(outer.module.name + "." + node.name, names, bases)
        for member in made.names.values():
            if isinstance(member, Function):
                member.owner = made
        # In a dataclass, a NamedTuple or a similar class, what the body assigns is only a default.
        if node.decorator_list or any(not isinstance(b, Class) or OPEN in b.names for b in bases):
            forget(names)
        self.bind(node.name, made)

    def _is_routine(self, function: Function, call: Call) -> bool:
        """Tell whether this is one more call of a library's helper, which can show nothing new about the launch."""
        if function.calls < _MAX_ROUTINE_CALLS or not self.is_large or is_in_script(function) or matters(function):
            return False
        # It may pass a variable's name or a path on to a function that matters.
        return not any(isinstance(each, str) and re.fullmatch(r"[A-Z_\d]+|\S*(/|\.so)\S*", each) for each in call.args)

    def enter(self, function: Function, call: Call) -> Value:
        """Follow a call to a function, and return its result."""
        is_spent = function.calls >= _MAX_CALLS or self._is_routine(function, call)
        if function.running or is_spent or self.depth >= _MAX_DEPTH:
            self.note_escape(call._replace(args=[arg for arg in call.args if arg is not function], named={}))
            return UNKNOWN
        saved = (self.scope, self.returns, self.jumps, self.site)
        before = self.ways
        self.scope, self.returns = (
            Scope(function.scope.module, _parameters(function, call), function.scope),
            [],
        )
        departures = self.departures()
        function.calls, function.running, self.depth = function.calls + 1, True, self.depth + 1
        if isinstance(body_of(function.node, function.scope.module.source), list):
            self.block(function.node.body)
            returns = [*self.returns, (self.ways, None)]
        else:
            value = self.value(function.node.body)
            returns = [(self.ways, value)]
        function.running, self.depth = False, self.depth - 1
        self.returns = []
        ends: Ways = []
        result = ABSENT
        for ways, value in returns:
            if ways:
                result = value if result is ABSENT else merge(Test(ends, ways), result, value)
                ends = either(ends, ways)
        # A function that only fails ends a branch. Outside any branch, it is more likely overridden.
        self.ways = before if departures == self.departures() and (ends or before == ALWAYS) else ends
        self.scope, self.returns, self.jumps, self.site = saved
        return UNKNOWN if result is ABSENT else result


def text_of(function: Function) -> bytes:
    lines = function.scope.module.source.lines()
    return b"\n".join(lines[function.node.lineno - 1 : getattr(function.node, "end_lineno", None)])


def matters(function: Function) -> bool:
    """Tell whether a function's own text touches variables, libraries, the process group or the path."""
    if function.matters is None:
        function.matters = bool(_MATTERS.search(text_of(function)))
    return function.matters


def is_in_script(function: Function) -> bool:
    return bool(function.scope.module.names.get("__name__") == "__main__")


def _parameters(function: Function, call: Call) -> Names:
    arguments = function.node.args
    order = [parameter_name(p) for p in getattr(arguments, "posonlyargs", []) + arguments.args]
    declared = order + [p.arg for p in getattr(arguments, "kwonlyargs", [])]
    is_open = OPEN in call.args or OPEN in call.named
    names = {name: UNKNOWN if is_open else function.defaults.get(name, UNKNOWN) for name in declared}
    args = call.args[: call.args.index(OPEN)] if OPEN in call.args else call.args
    names.update(zip(order, args))
    names.update((name, value) for name, value in call.named.items() if name in declared)
    if arguments.vararg:
        extra = args[len(order) :]
        names[parameter_name(arguments.vararg)] = (*extra, OPEN) if OPEN in call.args else tuple(extra)
    if arguments.kwarg:
        rest = {name: value for name, value in call.named.items() if name not in declared}
        names[parameter_name(arguments.kwarg)] = {**rest, OPEN: UNKNOWN} if is_open else rest
    return {**names, "@class": function.owner, "@self": args[0] if args else None}


def _last_name(node: Node) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _caught(nodes: List[Node]) -> Set[str]:
    """Return the exceptions that these expressions name. One that is not clearly a class may catch any."""
    names = {_last_name(node) for node in nodes}
    plain = re.compile(r"[A-Z][a-z]|OSError|IOError|EOFError|JSON")
    return {name if plain.match(name) else "BaseException" for name in names}


def _raises_or_exits(body: List[Node]) -> bool:
    """Return whether a handler's body raises or exits."""
    calls = [getattr(statement.value, "func", None) for statement in body if kind(statement) == "Expr"]
    return any(kind(statement) == "Raise" for statement in body) or any(_last_name(c) in _EXITS for c in calls)
