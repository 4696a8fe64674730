"""Walks a job from its entry point, then through the functions that it was not seen to call."""

import os
import re
import sys
from collections import Counter
from typing import Callable, List, Optional

from .. import Json
from ..files import FileSystem
from .command import Command, behind_shim, read_command
from .conditions import ALWAYS, PERHAPS
from .finder import Finder, Found
from .statements import OutOfTime, Statements, is_in_script, matters, text_of
from .syntax import Source, Syntax
from .values import OPEN, Call, Module

_IMPORTS = re.compile(rb"\bimport\b|import_module|__import__")
_CONSOLE_SCRIPT = re.compile(rb"(?ms)^from (\w+)[\w.]* import \w+\s*^if __name__ == .*sys\.exit\([\w.]+\(\)\)\s*\Z")


class Walk(Statements):
    def __init__(self, finder: Finder, syntax: Syntax, table: Json, deadline: float) -> None:
        super().__init__(finder, syntax, table, deadline)
        self.start_environ()
        self.start_imports(finder.path)
        self.start_calls()
        self.script: Optional[str] = None
        self.script_state = "present"
        #: The file that Python runs without importing it.
        self.by_path = ""
        #: What Python puts first on the path.
        self.directory = ""
        for name in ("sitecustomize", "usercustomize") if "S" not in self.python.flags else ():
            found = finder.top(name)
            text = (finder.read(found.path) or b"") if found else b""
            if re.search(rb"sys\.path|addsitedir|meta_path|sys\.modules", text):
                self.path_is_known = False
            if b"environ" in text:
                self.maybe_set.update(map(bytes.decode, re.findall(rb"[\"']([A-Z_]+)[\"']", text)))

    def run(self, command: Command, imports: List[str]) -> None:
        def work() -> None:
            main = self._main(command)
            for name in imports:
                self.import_module(name)
            main()
            self._leftovers()

        self.bounded(work)

    def bounded(self, work: Callable[[], object]) -> None:
        """Run `work`, and record a gap if it runs out of time or stack."""
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, 5000))
        try:
            work()
        except (OutOfTime, RecursionError):
            self.note_limit("the rest of the job's code", is_own=True)
            self.blind = True
            self.mark_uncertain()
        finally:
            sys.setrecursionlimit(limit)

    def mark_uncertain(self) -> None:
        """Mark the findings as uncertain, since unread functions may have set any variable or changed the path."""
        for record in [*self.reads, *self.missing.values()] if self.stage == "leftover" else []:
            record["certain"] = False

    def _main(self, command: Command) -> Callable[[], None]:
        """Set up `sys.path` and `sys.argv`, and return a function that runs the program."""
        cwd = self.python.cwd
        self.argv[:] = [command.target if command.kind == "script" else "-" + command.kind[0], *command.args]
        self.arguments[:] = command.args
        directory, module = cwd, None
        if command.kind == "script":
            self.script = behind_shim(os.path.join(cwd, command.target), self.python.env, cwd, self.fs)
            directory = os.path.dirname(self.fs.realpath(self.script))
            module = self._script(self.script)
            self.script = os.path.normpath(self.script)
        elif command.kind == "code":
            module = Module("__main__", Found("source", "-c", [], "own"), True)
            module.source = Source("-c", os.fsencode(command.target) + b"\n")
        elif command.kind == "stdin":
            self.gap("a program that is read from standard input")
        safe = self.python.version >= (3, 11) and self.python.setting("PYTHONSAFEPATH")
        if (
            module
            and command.kind == "script"
            and os.path.basename(module.found.path) != os.path.basename(command.target)
        ):
            directory = os.path.dirname(module.found.path)
        if not safe and "P" not in self.python.flags:
            self.path.insert(0, directory)
            self.directory, self.path_is_relative = directory, command.kind == "code"
        if command.kind == "module":
            return lambda: self._run_module(command)
        return lambda: self.execute(module) if module else None

    def _script(self, path: str) -> Optional[Module]:
        found = self.finder.find_in("__main__", [os.path.normpath(path)], "own")
        if found is None and self.fs.isfile(path) and self.fs.allows(path, os.R_OK):
            found = Found("source", os.path.normpath(path) if not self.fs.is_link(path) else path, [], "own")
        if found is None:
            self.script = os.path.join(path, "__main__.py") if self.fs.isdir(path) else self.script
            readable = self.fs.isdir(path) or not self.fs.exists(path)
            self.script_state = "absent" if readable and not _is_barred(path, self.fs) else "unreadable"
            if self.fs.exists(path) and not self.fs.isdir(path) and not self.fs.isfile(path):
                self.script_state = "present"
                self.gap("a program that is not in a regular file")
            return None
        if found.path.endswith(".pyc"):
            self.gap("a program that is given as a .pyc file")
            return None
        console = _CONSOLE_SCRIPT.search((self.finder.read(found.path) or b"")[:2000])
        if console and os.path.basename(os.path.dirname(self.fs.realpath(path))) == "bin":
            self._adopt(console.group(1).decode())
        module = Module("__main__", found, True)
        if self.fs.realpath(found.path) == self.fs.realpath(path):
            self.by_path, module.names["__package__"] = found.path, None
        return module

    def _adopt(self, package: str) -> None:
        """Treat an installed package as the job's own code, because it is the entry point."""
        found = self.finder.top(package)
        if not self.frameworks_of(package) and found and found.origin != "stdlib":
            self.own_packages.add(package)

    def _run_module(self, command: Command) -> None:
        name = command.target
        if name in ("mpi4py", "mpi4py.run", "mpi4py.futures") and self.finder.top("mpi4py"):
            self.import_module("mpi4py.MPI")
            args = command.args
            while args[:1] in (["-rc"], ["--rc"], ["-p"], ["--profile"]):
                args = args[2:]
            self._main(read_command(args))()
            return
        package = name.partition(".")[0]
        self._adopt(package)
        found = self.finder.dotted(name)
        if found and found.directories:
            name += ".__main__"
            found = self.finder.below(name, found)
        if not found or not (found.origin == "own" or package in self.own_packages):
            self.import_module(name)
            if found:
                self.gap("what `{}` runs".format(command.target))
            return
        if "." in name:
            self.import_module(name.rpartition(".")[0])
        self.script, module = found.path, Module(name, found, True)
        module.names["__name__"] = "__main__"
        self.execute(module)

    def _leftovers(self) -> None:
        """Follow the functions that were not seen to be called, if they may import, load or read something."""
        sources = {id(f.scope.module): f.scope.module.source for f in self.functions}
        words: Counter[bytes] = Counter()
        for source in sources.values():
            words.update(re.findall(rb"\w+", source.data))
        for module in self.modules.values():
            if module.own and id(module) not in sources:
                words.update(re.findall(rb"\w+", module.source.data))
        entered = {id(function.node) for function in self.functions if function.calls}
        known = len(self.functions)
        is_large = self.is_large
        for at, function in enumerate(self.functions):
            node = function.node
            if function.calls or id(node) in entered:
                continue
            entered.add(id(node))
            # A library's functions import its optional features, which are several times the code that the job runs.
            follows_imports = not is_large or is_in_script(function)
            if not (matters(function) or (follows_imports and _IMPORTS.search(text_of(function)))):
                continue
            named = words[node.name.encode()] > 1 or node.decorator_list or function.owner
            self.stage = "leftover" if named and at < known else "dead"
            self.ways, self.handlers = PERHAPS, []
            self.enter(function, Call([OPEN], {}, node))
        self.ways = ALWAYS


def _is_barred(path: str, fs: FileSystem) -> bool:
    """Return whether a directory on the way to `path` cannot be entered."""
    try:
        fs.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
