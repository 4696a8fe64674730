"""Follows imports through source files, as far as extension modules and known frameworks."""

import ast
import copy
import os
import re
import time
from typing import Dict, List, Optional, Set, Tuple

from .. import Json
from .conditions import EITHER
from .environ import Environ
from .finder import Found, may_define
from .plan import extension_step, is_small, plan_framework
from .planned import Planned
from .syntax import Source, kind
from .values import OPEN, UNKNOWN, Module, Ref, Scope, Value

_MAX_INSTALLED, _MAX_OWN, _FEW_OWN = 600, 1500, 50
# An installed file with none of these is only skimmed.
_WORTH_PARSING = (b"CDLL", b"LoadLibrary", b"load_library", b"sys.path", b"addsitedir", b"setdlopenflags")
_SETS = re.compile(rb"""environ(?:\[|\.setdefault\()["'](\w+)["'](?:,|\] *=[^=])""")
_MAGIC = re.compile(rb"sys\.modules|__path__|meta_path")
_CHANGES_PATH = rb"sys\.(path|modules|meta_path)|from sys import|addsitedir|\bpip3?\b|\bexec\(|chdir"
_ERRORS = ("ImportError", "OSError", "RuntimeError")


class Imports(Environ):
    def start_imports(self, path: List[str]) -> None:
        self.path = path
        self.path_is_known = not self.finder.has_own_hook
        #: The job's own code has changed the path, and the order of its directories is still certain.
        self.path_is_changed, self.order_is_known = False, True
        #: The job's own code has changed a module that is not its own.
        self.patches = False
        self.modules: Dict[str, Module] = {}
        #: Names that the code puts into `sys.modules` or into another package's module. `module.*` is a computed one.
        self.provided: Set[str] = set()
        #: Installed packages that are the job itself.
        self.own_packages: Set[str] = set()
        self.missing: Dict[str, Json] = {}
        self.broken: Optional[Json] = None
        #: For a missing module: the installed module whose import asks for it, if any.
        self.importers: Dict[str, List[str]] = {}
        #: What the job's own code imports unguarded, by module and by the name that it takes from it.
        self.imported: Dict[Tuple[str, str], Json] = {}
        self.packages: Dict[str, str] = {}
        #: The variables that each installed package assigns somewhere.
        self.sets_of: Dict[str, Set[str]] = {}
        self.compiled: List[Source] = []
        #: The installed module that the job's own code is importing.
        self.entry: List[str] = []
        self.dlopen_flags: Value = os.RTLD_NOW
        #: The job's own code has opened a library by a computed name, so no trial can repeat the later loads exactly.
        self.doubtful = False
        #: The job has changed its directory, or run a command that may have created files.
        self.files_may_differ = False
        self.path_is_relative = False
        self.initialises_mpi = True
        self._records: Dict[str, List[Json]] = {}
        for record in self.table["frameworks"]:
            self._records.setdefault(record["modules"][0].partition(".")[0], []).append(record)
        self._plans: Dict[Tuple[str, str], List[Planned]] = {}
        self._counts = {True: 0, False: 0}
        self._framework: Optional[str] = None
        self._settled: Set[str] = set()
        #: The gaps that a limit has left in the job's own code.
        self.cut_off: List[str] = []
        # Each kind of module gets a share of the time, so that some is always left for the script itself.
        now = time.monotonic()
        shares = {"installed": 0.5, "own": 0.6, "skimmed": 0.8}
        self._ends = {name: now + share * (self.deadline - now) for name, share in shares.items()}

    def import_module(self, name: str, may_be_attribute: bool = False) -> Value:
        """Import the dotted `name` and its parents, and return it."""
        entry = self.entry
        if self.scope.module.own or not self.scope.module.name:
            self.entry = [name]
            if not may_be_attribute:
                self.note_import(name)
        try:
            return self._import(name, may_be_attribute)
        finally:
            self.entry = entry

    def note_import(self, module: str, name: str = "") -> None:
        """Record an unguarded import in the job's own code, which a trial may repeat."""
        reached = self.reached()
        if reached is False or self.stage == "dead" or any(map(self.handler, _ERRORS)):
            return
        if self.patches and self.provided & {module, module + "." + name, module + ".*"}:
            return
        certain = bool(reached) and self.stage == "main"
        if certain > self.imported.get((module, name), {"certain": -1})["certain"]:
            self.imported.pop((module, name), None)
            self.imported[module, name] = {"place": self.place(), "certain": certain, "after": len(self.loads)}
            self.imported[module, name]["prepared"] = self.patches or not self.path_is_known

    def absolute(self, name: str, level: int) -> Optional[str]:
        """Return the full name of the module that the current one imports as `name` with `level` leading dots."""
        module = self.scope.module
        package = module.names.get("__package__")
        parts = module.name.split(".")[: None if module.found.directories else -1]
        parts = package.split(".") if package and isinstance(package, str) else parts
        if level:
            return ".".join([*parts[: len(parts) + 1 - level], *filter(None, [name])]) if level <= len(parts) else None
        implicit = self.python.version < (3,) and parts and "absolute_import" not in module.names
        if implicit and self.finder.find_in(name.partition(".")[0], [os.path.dirname(module.found.path)]):
            return ".".join([*parts, name])
        return name

    def note_no_package(self) -> None:
        """Note a relative import that leads out of the current module's package, if it has one."""
        package = self.scope.module.names.get("__package__") or ""
        if isinstance(package, str):
            self._note_broken({"package": package}, rb"\.__package__|__(name|path|spec)__ *=[^=]")

    def note_missing_name(self, module: Module, name: str, line: int) -> None:
        """Note that a name is imported from `module`, which the walk has not seen define it."""
        if name[:2] == "__" or module.found.origin != "own" or not (module.tree or module.found.kind == "namespace"):
            return
        # A line of a `.pth` file may have imported the standard module of that name.
        early = self.finder.mapped or any("distutils" not in line for _, line in self.finder.hooks)
        if OPEN in module.names or (early and self.finder.find_in(module.name, self.python.stdlib)):
            return
        text = module.source.data
        if module is self.scope.module:
            text = b"\n".join(module.source.lines()[: line - 1] + module.source.lines()[line:])
        if module.name + "." + name not in self.provided and not may_define(text, name):
            path = (module.found.directories or [module.found.path])[0]
            near = sorted(each for each in self.finder.listing(path) if each.startswith(name + "."))
            record = {"package": module.name, "name": name, "path": path, "near": near}
            self._note_broken(record, rb"setattr\((?!self)|\.__dict__|__class__ *=|\." + name.encode() + b" *=[^=]")

    def _note_broken(self, record: Json, workarounds: bytes) -> None:
        """Record a broken import, unless the job's code so far matches `workarounds` and so may make it work."""
        if self.broken or self.handlers or not (self.scope.module.own and self.reached() and self.path_is_known):
            return
        sources = [self.scope.module.source, *self.compiled]
        if not any(re.search(workarounds + rb"|sys\.modules|_getframe|currentframe", each.data) for each in sources):
            self.broken = dict(record, place=self.place())

    def _import(self, name: str, may_be_attribute: bool) -> Value:
        parts = name.split(".")
        parent: Optional[Module] = None
        for count in range(1, len(parts) + 1):
            dotted = ".".join(parts[:count])
            module = self.modules.get(dotted) or self._find(dotted, parent)
            if module is None:
                if not (may_be_attribute and count == len(parts)):
                    self.note_missing(dotted)
                return Ref(name)
            if parent is None:
                if self._is_contested(module):
                    self.gap("`{}`, which has two copies on the job's `sys.path`".format(dotted))
                    self.note_unseen_code()
                    module = self.modules[dotted] = Module(dotted, Found("opaque", "", [], "own"), True)
                if self.scope.module.own or not self.scope.module.name:
                    self._note_package(module)
                if module.found.origin == "stdlib":
                    return self._import_stdlib(name, module)
                if self._is_framework(module):
                    return self._import_framework(name, module, may_be_attribute)
            self.execute(module)
            if parent:
                parent.names.setdefault(parts[count - 1], module)
            parent = module
        return parent

    def _find(self, name: str, parent: Optional[Module]) -> Optional[Module]:
        # A namespace package's directories follow changes to the path.
        if parent and parent.found.kind == "namespace":
            again = self.finder.dotted(parent.name, self.path)
            parent.found = again if again and again.kind == "namespace" else parent.found
        found = self.finder.below(name, parent.found) if parent else self.finder.top(name, self.path)
        if found is None:
            return None
        own = found.origin == "own" or name.partition(".")[0] in self.own_packages
        return self.modules.setdefault(name, Module(name, found, own))

    def _is_contested(self, module: Module) -> bool:
        """Return whether the job's changes to the path may give it another copy of a top-level module."""
        if module.settled or not (self.path_is_changed and module.found.path and self.stage == "main"):
            return False
        paths = [self.path] if self.order_is_known else [[directory] for directory in self.path]
        found = filter(None, (self.finder.top(module.name, path) for path in paths))
        copies = {each.path: each.origin for each in found if each.kind != "namespace"}
        return bool(copies.keys() - {module.found.path}) and "own" in [module.found.origin, *copies.values()]

    def _note_package(self, module: Module) -> None:
        found = module.found
        if found.origin != "stdlib" and found.path:
            self.packages.setdefault(module.name, os.path.dirname((found.directories or [found.path])[0]))

    def note_missing(self, name: str) -> None:
        """Record that a module was not found, unless something may still supply it."""
        ancestors = [self.modules[name[:at]] for at, letter in enumerate(name) if letter == "."]
        # Such a package can supply modules that are not files, such as `six.moves`.
        if any(m.found.kind in ("opaque", "extension") or _MAGIC.search(m.source.data) for m in ancestors):
            return
        if name in self.provided or any(m.found.kind == "source" and m.tree is None for m in ancestors):
            return
        needed = bool(self.reached())
        needed = not self.may_raise("ImportError", EITHER) and needed
        # Code that has been given a package may have added to its `__path__`.
        certain = needed and self.path_is_known and not any(OPEN in m.names for m in ancestors)
        importer = self.scope.module
        is_skimmed = importer.skimmed or (importer.name and not importer.own)
        if is_skimmed and not (certain and self.depth == 0 and self._really_imports(name)):
            return
        if certain > self.missing.get(name, {"certain": -1})["certain"]:
            self.missing[name] = {"module": name, "place": self.place(), "certain": certain}
            self.missing[name].update(may_come=needed > certain, parent=ancestors[-1].found.path if ancestors else None)
            by_package = importer.name and not importer.own
            self.importers[name] = self.entry if by_package else []

    def _really_imports(self, name: str) -> bool:
        """Return whether the module's full syntax tree has the import too. Odd quoting can mislead the skimmer."""
        module = self.scope.module
        tree = self.syntax.parse(module.source) if module.source.data else None
        if tree is None:
            return not module.source.data
        last = name.rpartition(".")[2]
        return any(kind(node).startswith("Import") and last in ast.dump(node) for node in ast.walk(tree))

    def _import_stdlib(self, name: str, module: Module) -> Value:
        if module.found.kind == "extension":
            self.execute(module)
        elif self.table["stdlib"].get(module.name):
            self._import(self.table["stdlib"][module.name], False)
        return Ref(name)

    def execute(self, module: Module) -> None:
        """Follow a module's body once, and once more if the first time was on a branch that the job may not take."""
        settled = bool(self.reached()) and not any(self.handler(error) for error in _ERRORS)
        if module.found.kind == "extension":
            flags = self.dlopen_flags
            known = isinstance(flags, int)
            step = extension_step(module.found.path)
            step.update(is_global=not known or bool(flags & os.RTLD_GLOBAL), now=known and not flags & os.RTLD_LAZY)
            planned = Planned("import", module.name, [step])
            planned.direct, ways = module.own, self.ways
            self.plan(planned)
            self.ways = ways if module.found.origin == "stdlib" else self.ways
            return
        if module.found.kind != "source" or module.running or module.settled or (module.tree and not settled):
            return
        if module.tree is None and not self._read(module):
            return
        module.settled = settled
        if settled and module.own:
            self.compiled.append(module.source)
        saved = (self.scope, self.ways, self.journal, self.returns, self.depth, self.site)
        outer = self.departures() - len(self.returns)
        self.scope, self.journal, self.returns, self.depth = Scope(module, module.names), [], [], 0
        module.names.setdefault("__name__", module.name)
        module.names.update(__file__=module.found.path, __path__=tuple(module.found.directories))
        module.names.setdefault(
            "__package__", module.name if module.found.directories else module.name.rpartition(".")[0]
        )
        module.running = True
        self.block(getattr(module.tree, "body", []))
        module.running = False
        ways = saved[1] if outer == self.departures() else self.ways
        self.scope, _, self.journal, self.returns, self.depth, self.site = saved
        self.ways = ways

    def _read(self, module: Module) -> bool:
        if not module.own and self.stage != "main":
            return False
        is_past_limit = self._counts[module.own] >= (_MAX_OWN if module.own else _MAX_INSTALLED)
        is_past_limit = is_past_limit or time.monotonic() > self._ends["own" if module.own else "installed"]
        if is_past_limit:
            self.blind, self.has_group = True, UNKNOWN
            if not module.own:
                self.note_limit("the rest of some installed packages", is_own=False)
                return False
            if not self._may_skim(module):
                return False
        self._counts[module.own] += 1
        data = module.source.data or self.finder.read(module.found.path)
        module.source = Source(module.found.path, data or b"")
        is_read_whole = module.own and not is_past_limit
        if data is not None and (is_read_whole or any(word in data for word in _WORTH_PARSING)):
            module.tree = self.syntax.parse(module.source)
            if self.is_large:
                self.syntax.drop_bodies(module.source)
        elif data is not None:
            module.tree, module.skimmed = self.syntax.skim(module.source), True
        if data and not module.own:
            names = self.sets_of.setdefault(module.name.partition(".")[0], set())
            names.update(map(bytes.decode, _SETS.findall(data)) if b"environ" in data else ())
            if b"init_process_group" in data:
                names.add("@group")
        if module.tree is None:
            module.settled = True
            if module.own:
                if self.reached() and not self.handler("SyntaxError"):
                    self.compiled.append(module.source)
                self.gap("`{}`, which cannot be read as Python".format(module.found.path))
                self.note_unseen_code()
        return module.tree is not None

    def _may_skim(self, module: Module) -> bool:
        """Tell whether a module of the job's own that is past the limit can still be followed by its imports alone.

        That shows whether it leaves the path as it is, so that the script's later imports can be judged.
        """
        if not self.cut_off:
            # A function that changes the path may be called by a statement that skimming leaves out.
            read = (each.source.data for each in self.modules.values() if each.own)
            if any(re.search(rb"\n[ \t].*(?:" + _CHANGES_PATH + b")", data) for data in read):
                self.note_unseen_code()
        self.note_limit("some of the job's own modules", is_own=True)
        self.maybe_set.add("*")
        self.patches = True
        if self.path_is_known and time.monotonic() < self._ends["skimmed"]:
            module.source = Source(module.found.path, self.finder.read(module.found.path) or b"")
            if not re.search(_CHANGES_PATH, module.source.data):
                return True
        self.note_unseen_code()
        return False

    def note_limit(self, what: str, is_own: bool) -> None:
        gap = what + ", because a time or size limit was reached"
        if gap not in self.gaps:
            self.gaps.insert(0, gap)
            if is_own:
                self.cut_off.append(gap)

    def note_unseen_code(self) -> None:
        """Note that the job runs code of its own that the walk cannot see."""
        self.path_is_known = False
        self.maybe_set.add("*")

    def plan(self, planned: Planned) -> None:
        """Add a load at the current line, or replace a weaker load with the same key."""
        reached = self.reached()
        name = os.path.basename(planned.target)
        planned.caught = {error for error in _ERRORS if self.handler(error)}
        if planned.when != "always":
            planned.when, planned.order = planned.when if reached and not planned.caught else "optional", 1
        elif not reached:
            late = planned.kind == "dlopen" and reached is None and self.stage != "dead"
            # The name may be a fallback, or be opened only if it exists.
            stem = name.partition(".so")[0] + ".so"
            late = late and not any(p.caught and stem in p.target for p in self.loads.values())
            late = late and ("/" not in planned.target or self.fs.exists(planned.target))
            is_multi_rank = self.is_multi_rank or all(any(atom[1:] == (">", "1") for atom in way) for way in self.ways)
            planned.when = "optional"
            if late and self.in_group("driver_libraries", name):
                planned.when = "gpu"
            elif late and (is_multi_rank or self.in_group("collective_libraries", name)):
                planned.when = "distributed"
        planned.order = planned.order if self.stage == "main" else 2
        planned.place, planned.doubtful = self.place(), self.doubtful
        planned.framework = planned.framework or self._framework
        if not planned.modules:
            planned.modules = [name for name in self.entry if self.is_importable(name)]
            planned.direct = planned.direct or not planned.modules
        old = self.loads.get(planned.key)
        if old is None or planned.strength() > old.strength():
            self.loads[planned.key] = planned
        if "ImportError" in planned.caught or (planned.kind == "dlopen" and "OSError" in planned.caught):
            self.may_raise(planned.steps[-1]["raises"], EITHER)

    def is_importable(self, name: str) -> bool:
        """Return whether a trial may import `name`."""
        parts = name.split(".")
        modules = [self.modules.get(".".join(parts[:count])) for count in range(1, len(parts) + 1)]
        known = [module for module in modules if module]
        return bool(known) and not any(module.own and module.found.kind != "namespace" for module in known)

    def frameworks_of(self, package: str) -> List[Json]:
        """Return the records in `frameworks.toml` for a top-level package."""
        return self._records.get(package, [])

    def _plan_framework(self, record: Json, package: Found) -> List[Planned]:
        """Return new copies of a framework's loads. A project imports it in hundreds of guarded places."""
        key = (record["modules"][0], package.path)
        if key not in self._plans:
            self._plans[key] = plan_framework(self.finder, record, package)
        return [copy.copy(each) for each in self._plans[key]]

    @property
    def is_large(self) -> bool:
        """Tell whether the job's own code is a library, most of whose functions have nothing to do with the launch."""
        return self._counts[True] > _FEW_OWN

    def _is_framework(self, package: Module) -> bool:
        return (
            self._framework != package.name
            and bool(package.found.directories)
            and bool(self.frameworks_of(package.name))
        )

    def _import_framework(self, name: str, package: Module, may_be_attribute: bool) -> Value:
        plans: List[Tuple[Json, List[Planned]]] = [
            (record, self._plan_framework(record, package.found))
            for record in self.frameworks_of(package.name)
            if any((name + ".").startswith(module + ".") for module in record["modules"])
            and record["modules"][0] not in self._settled
        ]
        value: Value = Ref(name)
        if is_small(self.finder, package.found) or any(not planned[0].steps for _, planned in plans):
            outer, self._framework = self._framework, package.name
            value = self._import(name, may_be_attribute)
            self._framework = outer
        for record, (first, *late) in plans:
            if self.reached() and not self.handlers:
                self._settled.add(record["modules"][0])
            scope, self.scope = self.scope, Scope(Module(package.name, package.found, False), {})
            for needed in record.get("imports", []) if first.steps and isinstance(value, Ref) else []:
                self._import(needed, False)
            self.scope = scope
            if package.name == "mpi4py" and self.initialises_mpi:
                self.note_mpi()
            walked = {step["targets"][0] for p in self.loads.values() if p.key != first.key for step in p.steps}
            first.steps = [step for step in first.steps if step["targets"][0] not in walked or "variants" in step]
            for planned in [first, *late] if first.steps else late:
                planned.framework, planned.direct = record["name"], package.own or planned is not first
                planned.modules = [] if package.own else first.modules
                planned.steps = [dict(step, settings=self.settings) for step in planned.steps]
                self.plan(planned)
        return value
