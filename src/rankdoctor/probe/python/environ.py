"""Records the job's reads of environment variables, except for those that it has set itself."""

import re
from pathlib import PurePosixPath
from typing import Dict, List, Optional, Set

from .. import Json
from ..secrets import is_withheld
from .conditions import ABSENT_PASSES, ALWAYS, EITHER, MAYBE, TRUE, Atom, Test, Ways, atom_test, both, either, neither
from .state import State
from .syntax import Node
from .values import ABSENT, OPEN, UNKNOWN, Call, Choice, Ref, Text, Value, Variable, argument, is_plain

_NAME = re.compile(r"[A-Z_][A-Z0-9_]*$")
_SETTING = re.compile(r"MASTER_|GLOO_|NCCL_|TORCH|RANK$|WORLD_SIZE$")
_INIT = "torch.distributed.init_process_group"


class Environ(State):
    def start_environ(self) -> None:
        self.reads: List[Json] = []
        self.set_when: Dict[str, Ways] = {}
        #: The constants that the job certainly assigns.
        self.settings: Dict[str, str] = {}
        #: Code that was not read may have set these names by now. "*" means all names.
        self.maybe_set: Set[str] = set()
        #: What `torch.distributed.is_initialized()` returns.
        self.has_group: Value = False
        self.rendezvous: List[Json] = []
        self._assigned: List[Json] = []
        self._tested: Dict[str, Optional[Json]] = {}

    def is_touched(self, name: str) -> bool:
        """Return whether the job may have set the variable by now."""
        return name in self.set_when or name in self.maybe_set or "*" in self.maybe_set

    def record(self, name: str, place: Optional[Json], required: bool, by: Optional[str] = None) -> List[Json]:
        """Record a read of the variable for each way that reaches this line, and return those reads."""
        if not (self.scope.module.own and place and _NAME.match(name)) or self.stage == "dead":
            return []
        self._tested[name] = place
        sure = not {name, "*"} & self.maybe_set
        reads = []
        for way in both(self.ways, neither(self.set_when.get(name, []))):
            given = [atom for atom in way if atom != MAYBE]
            read = {"name": name, "place": place, "required": required, "given": given, "by": by}
            reads.append(dict(read, certain=sure and MAYBE not in way))
        self.reads += reads
        return reads

    def read(self, name: Value, default: Value, node: Node) -> Value:
        """Model `os.environ[name]` if `default` is ABSENT, and otherwise `os.environ.get`."""
        if not isinstance(name, str):
            return UNKNOWN
        reads = self.record(name, self.place(node), default is ABSENT and not self.handler("KeyError"))
        if default is ABSENT:
            self.may_raise("KeyError", self.has(name))
        if self.is_touched(name):
            return self.settings.get(name, UNKNOWN)
        inner = default
        while isinstance(inner, Variable):
            for read in inner.reads:
                if not read["required"] and read["place"]["line"] >= node.lineno:
                    read["given"] = [(name, "unset", ""), *read["given"]]
            inner = inner.default
        return Variable(name, default, reads)

    def has(self, name: Value, node: Node = None) -> Test:
        """Model `name in os.environ`."""
        if not isinstance(name, str):
            return EITHER
        if node is not None and self.scope.module.own:
            self._tested[name] = self.place(node)
        if self.is_touched(name):
            return TRUE if self.set_when.get(name) == ALWAYS else EITHER
        return atom_test(name, "set")

    def require(self, variable: Variable, error: str) -> Value:
        """Note that `variable` is used in a way that raises `error` on None, and return the default that remains."""
        unset: List[Atom] = []
        last = variable
        while isinstance(last.default, Variable):
            unset.append((last.name, "unset", ""))
            last = last.default
        if last.default is not None:
            return variable.default
        before, absent = self.ways, [(*unset, (last.name, "unset", ""))]
        if not self.may_raise(error, Test(neither(absent), absent)) and last.reads and both(before, absent):
            self.ways = both(before, [tuple(unset)])
            self.record(last.name, last.reads[0]["place"], True)
            self.ways = before
        return ABSENT if last is variable else variable.default

    def number(self, value: Value) -> Value:
        """Model `int(value)`."""
        if isinstance(value, Variable):
            default = self.require(value, "TypeError")
            if default == "" and not self.handler("ValueError"):
                default = self.require(Variable(value.name, None, value.reads), "ValueError")
            if isinstance(default, Variable):
                return Variable(value.name, _numeric(default), value.reads, numeric=True)
            return _numeric(Variable(value.name, default, value.reads))
        return _numeric(value)

    def fail(self) -> None:
        """End the job with an error here. If the reason is an unset variable, record that the job requires it."""
        for way in self.ways:
            name, test, _ = way[-1] if way else MAYBE
            if test in ABSENT_PASSES and (name, "set", "") not in way:
                self.ways = [way[:-1]]
                self.record(name, self._tested.get(name), True)
        self.ways = []

    def write(self, name: Value, value: Value = UNKNOWN, default: Value = ABSENT) -> None:
        """Model an assignment to `os.environ`, or `setdefault` if `default` is given."""
        if isinstance(name, str) and _SETTING.match(name) and self.stage == "main":
            ways = self.ways if default is ABSENT else both(self.ways, self.has(name).no)
            given = value if default is ABSENT else default
            text = self.concrete(given) if name.startswith("MASTER_") else given
            record = {"name": name, "ways": ways, "place": self.place(), "literal": isinstance(given, str)}
            self._assigned.append(dict(record, value=text if isinstance(text, str) else None))
        # A function that was not seen to be called may have run at any time.
        if self.stage == "leftover":
            for read in self.reads:
                read["certain"] = read["certain"] and isinstance(name, str) and read["name"] != name
        elif self.stage == "main" and isinstance(name, str):
            self.set_when[name] = either(self.set_when.get(name, []), self.ways)
            self.settings.pop(name, None)
            if isinstance(value, str) and self.ways == ALWAYS:
                self.settings[name] = value
        elif self.stage == "main" and not (isinstance(name, Text) and name.start.startswith(("NCCL", "CUDA"))):
            self.maybe_set.add("*")

    def update(self, call: Call) -> None:
        for names in [*call.args, call.named]:
            for name, value in names.items() if isinstance(names, dict) else [(OPEN, UNKNOWN)]:
                self.write(name, value)

    def concrete(self, value: Value) -> Value:
        """Return `value` as it is in this rank's environment."""
        while isinstance(value, Variable) and not value.numeric:
            value = self.python.env.get(value.name, value.default)
        if value is ABSENT or is_withheld(value):
            return UNKNOWN
        return str(value) if isinstance(value, PurePosixPath) else value

    def init_process_group(self, call: Call) -> None:
        """Model the call, following `_env_rendezvous_handler` in torch/distributed/rendezvous.py."""
        backend = self.concrete(argument(call, 0, "backend"))
        method = self.concrete(argument(call, 1, "init_method"))
        store = argument(call, 5, "store")
        if isinstance(backend, Ref) and ".Backend." in backend.name:
            backend = backend.name.rpartition(".")[2]
        backends = backend.options if isinstance(backend, Choice) else [backend]
        mpi = [str(name).lower() == "mpi" for name in backends]
        if any(mpi):
            self.note_mpi(all(mpi))
        if self.stage != "dead" and self.place() and len(self.rendezvous) < 8:
            self._note_rendezvous(call, backends, method if store is None else UNKNOWN)
        method = method.start if isinstance(method, Text) else "env://" if method is None else method
        methods = method.options if isinstance(method, Choice) else [method]
        from_env = [not isinstance(m, str) or m.startswith("env:") for m in methods]
        before, self.has_group = self.ways, True if self.ways == ALWAYS else UNKNOWN
        if all(mpi) or not any(from_env) or "store" in call.named or (len(call.args) > 5 and store is not None):
            return
        if any(mpi) or not all(map(is_plain, backends)) or method != "env://" or store is not None:
            self.ways = both(before, EITHER.yes)
        needed = (("RANK", 4, "rank"), ("WORLD_SIZE", 3, "world_size"))
        names = [name for name, position, keyword in needed if argument(call, position, keyword, -1) == -1]
        for name in [*names, "MASTER_ADDR", "MASTER_PORT"]:
            self.record(name, self.place(call.node), not self.handler("ValueError"), _INIT)
        self.ways = before
        self.may_raise("ValueError", EITHER)

    def _note_rendezvous(self, call: Call, backends: Value, method: Value) -> None:
        if isinstance(method, Text):
            method = "".join(method.start.partition("://")[:2]) if "://" in method.start else UNKNOWN
        record: Json = {
            "place": self.place(call.node),
            "ways": self.ways if self.stage == "main" else EITHER.yes,
            "guarded": bool(self.handler("RuntimeError")),
            "backends": sorted(str(b or "").lower() for b in backends) if all(map(is_plain, backends)) else None,
            "method": method if isinstance(method, str) else None if method else "env://",
            "sets": self._assigned[-40:]
            + [{"name": n} for n in sorted(self.maybe_set) if n == "*" or _SETTING.match(n)],
        }
        for key, position, name in (("size", 3, "WORLD_SIZE"), ("rank", 4, "RANK")):
            given = argument(call, position, name.lower(), -1)
            record[key] = given if type(given) is int else {name: -1, "@index": 0}.get(getattr(given, "name", ""))
        self.rendezvous.append(record)

    def all_reads(self) -> List[Json]:
        """Return the strongest read for each name, line and condition."""
        best: Dict[object, Json] = {}
        for read in self.reads:
            key = (read["name"], read["place"]["path"], read["place"]["line"], frozenset(read["given"]))
            best[key] = max(best.get(key, read), read, key=lambda r: (r["required"], r["certain"]))
        return list(best.values())


def _numeric(value: Value) -> Value:
    if isinstance(value, Variable):
        return Variable(value.name, _numeric(value.default), value.reads, numeric=True)
    if value is None or value is ABSENT:
        return ABSENT
    try:
        return int(value) if isinstance(value, (str, int)) else UNKNOWN
    except ValueError:
        return UNKNOWN
