"""Reads a Python program as a rank would run it, and plans its loads and trials."""

import os
import re
import time
import zlib
from typing import Dict, List, Optional, Set, Tuple

from .. import Env, Json
from ..files import HOST, FileSystem
from .command import read_command
from .finder import Finder
from .interpreter import Interpreter
from .planned import Planned
from .syntax import Source, Syntax
from .walk import Walk

_ACTS = re.compile("__main__|^antigravity")
# Code that patches a module, or sets a variable, for the imports after it.
_PREPARES = (
    rb"(?!self\.)(\w+(\.\w+)+ *=[^=]|[\w.]*(environ|sys\.modules)(\[.*\] *=[^=]|\.(setdefault|update|pop))"
    rb"|[\w.]*(sys\.path|load_dotenv|setattr|putenv|patch\w*|addsitedir)[.(])"
)
_UNMASKS = re.compile(rb"(pop\(|del [\w.]*\[|unsetenv\().\w+_VISIBLE_DEVICES|(HIP|ROCR)_VISIBLE_DEVICES.\] *=[^=]")


class PythonJob:
    """An analysed Python job.

    `args` follow the interpreter, `imports` are examined first and count as certain, and `seconds` limits the analysis.
    """

    interpreter_kind = Interpreter

    def __init__(
        self,
        interpreter: str,
        args: List[str],
        env: Env,
        cwd: str,
        imports: List[str],
        frameworks: Json,
        seconds: float,
        fs: FileSystem = HOST,
    ) -> None:
        self._deadline = time.monotonic() + seconds
        self._command = read_command(args)
        self.given = interpreter
        self._table = frameworks
        self._python = self.interpreter_kind(interpreter, self._command.flags, env, cwd, seconds, fs)
        self.finder = Finder(
            self._python, [record["modules"][0].partition(".")[0] for record in frameworks["frameworks"]]
        )
        self._syntax = Syntax(self._python, self._deadline)
        self._walk = self.new_walk()
        self._planned: List[Planned] = []
        self._syntax_error = None
        self._prepares: Optional[Tuple[Dict[str, int], Set[str]]] = None
        if self._python.version:
            self._walk.run(self._command, imports)
            for position, planned in enumerate(self._walk.loads.values()):
                planned.position = position
                planned.prepared = planned.kind == "dlopen" and not planned.modules and self._is_prepared(planned.place)
            self._planned = sorted(self._walk.loads.values(), key=lambda planned: planned.order)
            self._planned += self._unreached()
            self._syntax_error = self._syntax.error(self._walk.compiled, self._walk.by_path)
        ctypes = self.finder.find_in("_ctypes", self._python.stdlib)
        self._ctypes = ctypes.path if ctypes and ctypes.kind == "extension" else None

    def facts(self) -> Json:
        """Return the job's `PythonFacts`."""
        python, walk = self._python, self._walk
        if not python.version:
            gaps = [] if python.error else ["everything: " + python.silence]
            return {"executable": self.given, "start_error": python.error, "gaps": gaps, "cut_off": gaps}
        versions = {r["name"]: self.finder.version(r["distributions"]) for r in self._table["frameworks"]}
        return {
            "executable": self.given,
            "version": python.version,
            "prefix": python.prefix,
            "script": walk.script,
            "script_state": walk.script_state,
            "syntax_error": self._syntax_error,
            "packages": walk.packages,
            "versions": {name: version for name, version in versions.items() if version},
            "missing": list(walk.missing.values()),
            "broken": walk.broken,
            "reads": walk.all_reads(),
            "parser": walk.parser(),
            "mpi_start": walk.mpi_start,
            "rendezvous": walk.rendezvous,
            "gpu_uses": walk.gpu_uses,
            "sets_visible": any(b"_VISIBLE_" in each.data and _UNMASKS.search(each.data) for each in self.own_sources())
            or walk.settings.get("CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES" in walk.set_when),
            "code": {each.path: zlib.crc32(each.data) for each in (walk.compiled + self.own_sources())[:200]},
            "gaps": walk.gaps[:20],
            "cut_off": walk.cut_off,
        }

    def plan(self) -> Json:
        """Return what the loader model and the trials need of the analysis, as plain data."""
        python, walk = self._python, self._walk
        importers = {name: list(filter(walk.is_importable, walk.importers.get(name, []))) for name in walk.missing}
        tops = {name.partition(".")[0] for name in walk.missing}
        own = {name: module for name, module in walk.modules.items() if module.own and "." not in name}
        return {
            "given": self.given,
            "executable": python.executable,
            "flags": self._command.flags,
            "prefix": python.prefix,
            "cwd": python.cwd,
            "ctypes": self._ctypes,
            "path": self.finder.path,
            "frameworks": self.finder.frameworks,
            "loads": [planned.to_json() for planned in self._planned],
            "missing": importers,
            "own": sorted(name for name, module in own.items() if module.found.directories or name in tops),
        }

    def imports(self, origins: Tuple[str, ...] = ("installed",)) -> List[Json]:
        """Return the job's own imports that a trial may make, of modules with one of these origins."""
        walk, found = self._walk, []
        names = {module.partition(".")[0] for module, _ in walk.imported}
        tops = [walk.modules[name] for name in names if name in walk.modules]
        usual = {top.name for top in tops if top.found.origin in origins and top.found == self.finder.top(top.name)}
        for (module, name), record in walk.imported.items():
            is_tried = module.partition(".")[0] in usual and module not in walk.missing and not _ACTS.search(module)
            if is_tried and walk.is_importable(module):
                prepared = record["prepared"] or walk.doubtful or self._is_prepared(record["place"])
                found.append(dict(record, target=module, name=name, prepared=prepared))
        return found

    def _is_prepared(self, place: Optional[Json]) -> bool:
        """Tell whether the job may change a module or a variable before it reaches `place`."""
        if self._prepares is None:
            self._prepares = self._preparations()
        first_lines, at_import = self._prepares
        if place is None:
            return bool(at_import)
        return bool(at_import - {place["path"]}) or place["line"] > first_lines.get(place["path"], place["line"])

    def _preparations(self) -> Tuple[Dict[str, int], Set[str]]:
        """Find the job's code that may change a module or a variable, which a trial of its imports does not do.

        Return the first such line of each file, and the files that have one at their top level.
        """
        first_lines, at_import = {}, set()
        for source in {each.path: each for each in self.own_sources()}.values():
            first = re.search(rb"(?m)(^|;)[ \t]*" + _PREPARES, source.data)
            if first:
                first_lines[source.path] = source.data.count(b"\n", 0, first.start()) + 1
                if re.search(rb"(?m)^" + _PREPARES, source.data):
                    at_import.add(source.path)
            if len(at_import) > 1:
                break  # Every import is then prepared by a file other than its own.
        return first_lines, at_import

    @property
    def walk(self) -> Walk:
        return self._walk

    def own_sources(self) -> List[Source]:
        return [module.source for module in self._walk.modules.values() if module.own] + self._walk.compiled

    def distributions(self) -> Dict[str, List[str]]:
        """Return the possible distribution names of each installed package that the job certainly imports."""
        walk = self._walk
        certain = (module.partition(".")[0] for (module, _), each in walk.imported.items() if each["certain"])
        names = [name for name in certain if name in walk.modules and walk.modules[name].found.origin == "installed"]
        known = {
            name: [each for record in walk.frameworks_of(name) for each in record["distributions"]] for name in names
        }
        return {name: known[name] or [name] for name in names}

    def new_walk(self) -> Walk:
        return Walk(self.finder, self._syntax, self._table, self._deadline)

    def _unreached(self) -> List[Planned]:
        """Return the loads of installed frameworks that the job may use unseen, each in a separate process."""
        walk = self._walk
        reached: Dict[Optional[str], List[Planned]] = {}
        for planned in walk.loads.values():
            reached.setdefault(planned.framework, []).append(planned)
        used = {name for name, loads in reached.items() if name and any(p.when == "always" for p in loads)}
        own = [m.source.data for m in walk.modules.values() if m.own] + [s.data for s in walk.compiled]
        text = b" ".join(own + [os.fsencode(arg) for arg in self._command.args])
        result = []
        for record in self._table["frameworks"]:
            name, module = record["name"], record["modules"][0]
            if record["unreached"] == "named":
                wanted = walk.blind and name.encode() in text
            else:
                guarded = any(planned.caught for planned in reached.get(name, []))
                wanted = walk.blind or not (used or guarded)
            found = self.finder.top(module.partition(".")[0]) if wanted and name not in used else None
            if not found or found.kind == "namespace" or (found.origin == "own" and not walk.blind):
                continue
            apart = self.new_walk()
            apart.bounded(lambda: apart.import_module(module))  # noqa: B023
            for planned in sorted(apart.loads.values(), key=lambda planned: planned.order):
                if planned.when == "always" or (planned.when == "distributed" and walk.blind):
                    planned.when = "unreached"
                elif planned.when != "optional":
                    continue
                planned.key, planned.process = "unreached:{}:{}".format(module, planned.key), module
                result.append(planned)
        return result
