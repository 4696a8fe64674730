"""Holds the state of the walk and what it has found. The modules that follow statements and calls build on it.

The walk is an abstract interpretation of the job's code. It knows constants, the job's own functions and objects, and
environment variables, and it tracks the conditions under which the current line is reached.
"""

import abc
import os
import re
from fnmatch import fnmatchcase
from typing import Callable, Dict, List, NamedTuple, Optional, Set, Tuple

from .. import Json
from ..secrets import is_withheld
from .conditions import ALWAYS, MAYBE, PERHAPS, Atom, Test, Ways, both, either
from .finder import Finder, Found
from .planned import Planned
from .syntax import Node, Syntax
from .values import ABSENT, UNKNOWN, Call, Function, Module, Names, Scope, Value, merge

# A handler is an `except` clause or a `suppress`. It `swallows` the exception unless it raises again or exits.
Handler = NamedTuple("Handler", [("names", Set[str]), ("swallows", bool), ("reached", List[Ways])])

_PARENTS = {
    "ImportError": {"ModuleNotFoundError"},
    "KeyError": {"LookupError"},
    "OSError": {"EnvironmentError", "IOError"},
}
_RANK_VARIABLE = re.compile(r"RANK|SIZE|MASTER|^(SLURM|PMI|OMPI|MPI|TORCHELASTIC|HOROVOD)")


class State(abc.ABC):
    def __init__(self, finder: Finder, syntax: Syntax, table: Json, deadline: float) -> None:
        self.finder = finder
        self.syntax = syntax
        self.table = table
        self.deadline = deadline
        self.python, self.fs = finder.python, finder.fs

        self.scope = Scope(Module("", Found("opaque", "", [], "own"), False), {})
        self.ways: Ways = ALWAYS
        self.handlers: List[List[Handler]] = []
        self.returns: List[Tuple[Ways, Value]] = []
        #: Counts `break` and `continue` in the current loop.
        self.jumps = 0
        self.jumped: Dict[str, Ways] = {"Break": [], "Continue": []}
        #: The enclosing loops repeat this line this many times.
        self.repeats = 1
        self.exits = 0
        #: Each assignment with the old value, so that a branch can be undone.
        self.journal: List[Tuple[Names, Value, Value]] = []
        #: The statement of the job's own code that is being followed.
        self.site: Tuple[Optional[Module], Node] = (None, None)
        #: The number of active calls within the current import.
        self.depth = 0
        #: The current line is under a test for several GPUs or ranks.
        self.is_multi_rank = False
        #: After "main" comes "leftover" for functions not seen to be called, and "dead" for those that nothing names.
        self.stage = "main"

        self.argv: List[Value] = []
        #: `sys.argv[1:]`
        self.arguments: List[Value] = []
        self.functions: List[Function] = []
        self.loads: Dict[str, Planned] = {}
        self.gaps: List[str] = []
        #: The job may import modules that the walk has not seen.
        self.blind = False
        self.mpi_start: Optional[Tuple[Optional[Json], bool]] = None

    @abc.abstractmethod
    def block(self, statements: List[Node]) -> None: ...

    @abc.abstractmethod
    def enter(self, function: Function, call: Call) -> Value: ...

    def place(self, node: Node = None) -> Optional[Json]:
        """Return the line of the job's own code that leads here."""
        module, statement = self.site
        if module is None:
            return None
        node = node if node is not None and self.scope.module is module else statement
        return module.source.place(node.lineno, node.col_offset)

    def gap(self, what: str, blind: bool = True) -> None:
        """Record something that the walk cannot follow. `blind` says that it may hide imports."""
        place = self.place()
        text = "{} at {}:{}".format(what, os.path.basename(place["path"]), place["line"]) if place else what
        if text not in self.gaps and self.stage != "dead":
            self.gaps.append(text)
            self.blind = self.blind or blind

    def in_group(self, group: str, name: str) -> bool:
        """Return whether `name` is in one of the groups of names in `frameworks.toml`."""
        start = name[:3]
        return any(fnmatchcase(name, p) for p in self.table["names"][group] if p.startswith(start))

    def reached(self) -> Optional[bool]:
        """Return whether this line is reached, or None if the variables that no launcher sets do not decide that."""
        answers = [[self.holds(atom) for atom in way] for way in self.ways]
        if any(all(way) for way in answers):
            return True
        return None if any(False not in way for way in answers) else False

    def holds(self, atom: Atom) -> Optional[bool]:
        name, test, operand = atom
        if atom == MAYBE or test in (">", "<=") or _RANK_VARIABLE.search(name):
            return None
        value = self.python.env.get(name)
        # The atom may come from a truth test, for which an empty value is false.
        if value == "" and test in ("set", "unset"):
            return None
        if is_withheld(value) and test in ("==", "!="):
            return None
        return {"set": bool(value), "unset": not value, "==": value == operand, "!=": value != operand}[test]

    def note_mpi(self, certain: bool = True) -> None:
        certain = certain and bool(self.reached()) and not self.handler("ImportError")
        if self.stage != "dead" and (self.mpi_start is None or certain > self.mpi_start[1]):
            self.mpi_start = (self.place(), certain)

    def handler(self, error: str) -> Optional[Handler]:
        """Return the handler that would swallow `error` if it were raised here."""
        names: Optional[Set[str]] = {error, "Exception", "BaseException", *_PARENTS.get(error, ())}
        for clauses in reversed(self.handlers):
            for clause in clauses:
                if names is None or names & clause.names:
                    if clause.swallows:
                        return clause
                    # A clause that raises again may raise any other exception.
                    names = None
                    break
        return None

    def may_raise(self, error: str, passes: Test) -> bool:
        """Note that this line raises unless `passes`, and return whether the job continues after that."""
        handler = self.handler(error)
        if handler:
            handler.reached.append(both(self.ways, passes.no))
            self.ways = both(self.ways, passes.yes)
        return handler is not None

    def departures(self) -> int:
        """Count the paths that have left the current block other than by failing."""
        caught = sum(len(clause.reached) for clauses in self.handlers for clause in clauses)
        return self.exits + self.jumps + len(self.returns) + caught

    def assign(self, names: Names, name: Value, value: Value) -> None:
        self.journal.append((names, name, names.get(name, ABSENT)))
        names[name] = value

    def branch(self, test: Test, yes: Callable[[], Value], no: Callable[[], Value] = lambda: None) -> Value:
        """Follow both sides of a test, and join what they assign and return."""
        before, departures, journal = self.ways, self.departures(), self.journal
        starts = [both(before, test.yes), both(before, test.no)]
        if not all(starts):
            return yes() if starts[0] else no() if starts[1] else UNKNOWN
        ends, results, changes = [], [], []
        touched = {}
        for start, side in zip(starts, (yes, no)):
            self.ways, self.journal = start, []
            results.append(side())
            ends.append(self.ways)
            changes.append({(id(names), name): names[name] for names, name, _ in self.journal if name in names})
            for names, name, old in reversed(self.journal):
                touched[id(names), name] = names
                names[name] = old
                if old is ABSENT:
                    del names[name]
        self.journal = journal
        for key, names in touched.items():
            one, other = (change.get(key, names.get(key[1], ABSENT)) for change in changes)
            if names is self.scope.names and not all(ends):
                value = one if ends[0] else other
            elif one is ABSENT or other is ABSENT:
                # A name that is used must be bound, but an attribute or a key may be tested for, or inherited.
                value = (other if one is ABSENT else one) if names is self.scope.names else UNKNOWN
            else:
                value = merge(test, one, other)
            if value is not ABSENT:
                self.assign(names, key[1], value)
        # A side that fails ends the job, so what follows is as certain as it was.
        self.ways = before if departures == self.departures() and any(ends) else either(ends[0], ends[1])
        return merge(test, *results)

    def perhaps(self, side: Callable[[], Value]) -> None:
        """Follow code that may or may not run."""
        self.branch(Test(PERHAPS, PERHAPS), side)
