"""A modelled process: a program's start and its later `dlopen`s, in the real loader's order.

A load reports every library that it lacks, but no fault that only follows from one. Symbols are checked only if
every file in their scope has its libraries and versions.
"""

import contextlib
import copy
import os
import re
from collections import Counter
from typing import Dict, List, Optional, Set, Tuple

from .. import Env, Json
from ..files import HOST, FileSystem, contents, status, tidy
from . import glibc
from .binding import Blame, undefined
from .elf import ET_EXEC, Elf, ElfError, read_elf
from .objects import Edge, Loaded, Outcome
from .search import Search

_GLIBC_LOADER = re.compile(r"(ld-linux.*|ld64)\.so\.\d$")
# A file built against another release can lack thousands of symbols, and a few say as much as all.
_SYMBOLS_EXAMINED, _SYMBOLS_REPORTED = 64, 8


class Process:
    """A modelled process.

    Unversioned symbols that begin with one of `supplied` count as defined, which serves for an interpreter's own
    symbols.
    """

    def __init__(
        self,
        env: Env,
        cwd: str,
        fs: Optional[FileSystem] = None,
        supplied: Tuple[bytes, ...] = (),
    ) -> None:
        self._env, self._cwd, self.fs, self._supplied = dict(env), cwd, fs or HOST, supplied
        self._unknown: Optional[str] = "no program has been started"
        self.objects: List[Loaded] = []
        self.roots: List[Edge] = []  # the program, then each `dlopen` that mapped a file which is still there
        self._names: Dict[str, Loaded] = {}
        self._global: List[Loaded] = []

    def start(self, executable: str) -> Outcome:
        """Start a program. The files that did load stay loaded, even if the start fails."""
        directory, base = os.path.split(os.path.join(self._cwd, executable))
        path = os.path.join(tidy(self.fs, directory), base)
        try:
            elf = read_elf(path, self.fs)
        except OSError as error:
            return self._give_up(f"`{path}` cannot be read: {error.strerror}", path)
        except ElfError as error:
            outcome = self._give_up(f"`{path}` cannot be examined: {error}", path)
            if str(error) == "it is truncated":
                outcome.unknown = None
                outcome.faults.append(_fault("unusable", path, [], path=path, via="path", detail=str(error)))
            return outcome
        if not elf.interpreter:
            return self._give_up(f"`{path}` is {'not a program' if elf.needed else 'statically linked'}", path)
        main = Loaded(elf, executable, path, "path")
        main.origin = os.path.dirname(self.fs.realpath(path))
        outcome = self._start(main, elf.interpreter, self.fs.is_secure(path))
        self.fs.review(outcome)
        return outcome

    def start_plain(self, machine: int) -> Outcome:
        """Start a program that needs only libc, with this machine's usual loader."""
        if machine not in glibc.MACHINES:
            return self._give_up("the loader for that architecture is not modelled")
        interpreter = glibc.MACHINES[machine].interpreter
        try:
            elf = copy.copy(read_elf(interpreter, self.fs))
        except (OSError, ElfError):
            return self._give_up(f"there is no glibc loader for {glibc.MACHINES[machine].name} here")
        elf.soname, elf.requests = None, [("libc.so.6", False)]
        main = Loaded(elf, "", "", "path")
        main.origin = self._cwd
        return self._start(main, interpreter, False)

    def _give_up(self, why: str, path: Optional[str] = None) -> Outcome:
        self._unknown = why
        outcome = Outcome(why)
        outcome.path = path
        return outcome

    def _start(self, main: Loaded, interpreter: str, secure: bool) -> Outcome:
        path, elf = main.path, main.elf
        if elf.machine not in glibc.MACHINES or elf.bits != 64 or elf.order != "<":
            return self._give_up(f"`{path}` is built for a processor whose loader is not modelled", path)
        interpreter = os.path.join(self._cwd, interpreter)
        outcome = self._give_up(f"`{path}` is not linked against glibc", path)
        try:
            loader = read_elf(interpreter, self.fs)
            if not glibc.is_glibc(loader) or loader.machine != elf.machine:
                return outcome
        except (OSError, ElfError):
            name = glibc.MACHINES[elf.machine].name
            if self.fs.live and name != os.uname().machine:
                return self._give_up(f"`{path}` is built for {name}", path)
            if _GLIBC_LOADER.search(interpreter) and not status(self.fs, interpreter):
                outcome.unknown = None
                outcome.faults.append(_fault("missing", interpreter, [path], trail=[{"stage": "path"}]))
            return outcome
        outcome.unknown = self._unknown = None
        self._main, self._glibc = main, glibc.describe(loader, {} if secure else self._env)
        self._search = Search(self.fs, self._glibc, main, self._env, self._cwd, secure)
        self.objects, self._names = [main], {elf.soname: main} if elf.soname else {}
        self._add(Loaded(loader, interpreter, interpreter, "path", main))
        outcome.root = Edge(main.name, main, "path")
        self.roots = [outcome.root]
        self._preload(outcome, secure)
        self._global = self._link(main, 0, outcome, dlopen=False, now=False)
        outcome.libraries = [each.as_json() for each in self._global[1:]]
        return outcome

    def _preload(self, outcome: Outcome, secure: bool) -> None:
        names = re.split("[ :]", self._env.get("LD_PRELOAD", ""))
        names = [name for name in names if not (secure and "/" in name)]
        listed = re.sub("#.*", "", os.fsdecode(contents(self.fs, "/etc/ld.so.preload")))
        for name in filter(None, names + re.split("[ :\t\n\0]", listed)):
            edge, fault = self._request(name, self._main, False, secure and "/" not in name)
            if fault:
                outcome.faults.append(dict(fault, kind="preload", detail=fault["detail"] or "it was not found"))
            elif edge.target and edge.via != "loaded":
                edge.target.via = "preload"
                self._main.edges.append(edge._replace(via="preload"))

    def dlopen(
        self,
        name: str,
        opener: Optional[str] = None,
        is_global: bool = False,
        now: bool = True,
        keep: bool = False,
    ) -> Outcome:
        """Open `name` from the object at `opener`, or the program. A failure is undone unless `keep`."""
        outcome = Outcome(self._unknown)
        if self._unknown:
            return outcome
        count, names = len(self.objects), dict(self._names)
        outcome.root, fault = self._request(name.partition("\0")[0], self._object(opener), True)
        root = outcome.root.target
        if not root:
            outcome.faults += [fault] if fault else []
            self.fs.review(outcome)
            return outcome
        if len(self.objects) > count:
            root.parent = None
        scope = self._link(root, count, outcome, dlopen=True, now=now)
        outcome.path = root.path
        outcome.libraries = [each.as_json() for each in self.objects[count:]]
        self.fs.review(outcome)
        if not outcome.ok and not keep:
            self.objects, self._names = self.objects[:count], names
            return outcome
        if outcome.libraries:
            self.roots.append(outcome.root)
        if is_global:
            self._global += [each for each in scope if each not in self._global]
        return outcome

    def loaded(self, name: str) -> Optional[str]:
        """Return the path of the loaded object with this name or soname."""
        return self._names[name].path if name in self._names else None

    def defining(self, symbol: str) -> Optional[str]:
        """Return the path of the first loaded object that defines `symbol`."""
        for each in self.objects:
            with contextlib.suppress(OSError, ElfError):
                if each.path and each.elf.defines(symbol):
                    return each.path
        return None

    def copies(self, name: str, opener: Optional[str] = None) -> List[Tuple[str, str]]:
        """Return the path and stage of each file called `name` on the opener's search path, the winner first."""
        if self._unknown:
            return []
        requester = self._object(opener)
        winner = self._search.find(name, requester)[0]
        return self._search.copies(name, requester, winner)

    def candidates(self, name: str, requester: Optional[Loaded]) -> List[Tuple[str, str]]:
        """Return the same as `copies`, but simply in the order of the stages, which is faster."""
        return self._search.copies(name, requester or self._main)

    def _object(self, path: Optional[str]) -> Loaded:
        """Return the object at `path`. A file that is not loaded is returned on its own, with no ancestors."""
        if not path:
            return self._main
        if path in self._names:
            return self._names[path]
        path = os.path.join(self._cwd, path)
        try:
            elf = read_elf(path, self.fs)
        except (OSError, ElfError):
            return self._main
        return next((each for each in self.objects if each.elf is elf), Loaded(elf, path, path, "path"))

    def _add(self, item: Loaded) -> None:
        self.objects.append(item)
        for name in (item.name, item.path, item.elf.soname):
            if name:
                self._names.setdefault(name, item)

    def _request(
        self, name: str, requester: Loaded, dlopen: bool, set_id_only: bool = False
    ) -> Tuple[Edge, Optional[Json]]:
        """Find and map one library. Return its edge, and its fault if it has one."""
        if name in self._names or not name:
            return Edge(name, self._names.get(name, self._main), "loaded"), None
        found, trail = self._search.find(name, requester, set_id_only)
        if not found:
            return Edge(name, None, None), _fault("missing", name, requester.chain(), trail=trail)
        problem = found.problem
        if found.elf:
            # The kernel maps the program, so the loader does not know it by its inode.
            for each in self.objects[1:]:
                if each.elf.status.identity == found.elf.status.identity:
                    self._names[name] = each
                    return Edge(name, each, "loaded"), None
            problem = self._refusal(found.elf, dlopen)
            if not problem:
                self._add(Loaded(found.elf, name, found.path, found.via, requester))
                return Edge(name, self.objects[-1], found.via, found.owner), None
        fault = _fault("unusable", name, requester.chain(), path=found.path, via=found.via, detail=problem)
        return Edge(name, None, found.via, found.owner), dict(fault, trail=trail)

    def _refusal(self, elf: Elf, dlopen: bool) -> str:
        """Return the reason why the loader refuses to map the file, or ""."""
        version = self._glibc.version
        if elf.type == ET_EXEC or (elf.is_pie and version >= (2, 30)):
            return "it is a program, not a library"
        if not elf.tags:
            return "it has no dynamic section"
        if dlopen and elf.no_open:
            return "it was linked with `-z nodlopen`"
        if dlopen and version >= (2, 41) and _needs_executable_stack(elf):
            # That value came with 2.42, and was taken into the 2.41 that distributions ship.
            forced = "glibc.rtld.execstack=2" in self._env.get("GLIBC_TUNABLES", "")
            if not forced and not any(_needs_executable_stack(each.elf) for each in self.objects):
                return "it needs an executable stack, which `dlopen` does not give from glibc 2.41 on"
        return ""

    def _link(self, root: Loaded, first_new: int, outcome: Outcome, dlopen: bool, now: bool) -> List[Loaded]:
        """Load and check everything that `root` needs. Return its scope: itself and its dependencies, breadth first."""
        old = set(self.objects[:first_new])
        scope, lacking = [root], set()
        for item in scope:
            for name, optional in () if item in old else item.elf.requests:
                edge, fault = self._request(self._search.expand(name, item) or name, item, dlopen)
                if fault and optional:
                    continue
                item.edges.append(edge)
                if fault:
                    item.is_broken = True
                    if (edge.name, fault["path"]) not in lacking:
                        lacking.add((edge.name, fault["path"]))
                        outcome.faults.append(fault)
            for dependency in item.dependencies():
                if dependency not in scope:
                    scope.append(dependency)
        new = [each for each in scope if each not in old and each.path]
        for item in new:
            outcome.faults += self._version_faults(item) + self._isa_faults(item)
        visible = self._global + [each for each in scope if each not in self._global]
        if not any(each.is_broken for each in visible):
            now = now or bool(self._env.get("LD_BIND_NOW"))
            try:
                for item in _dependencies_first(root, set(new)):
                    outcome.faults += self._symbol_faults(item, visible, now)
            except (OSError, ElfError) as error:
                outcome.unknown = f"the symbols of `{item.path}`, or of a library it uses, cannot be read: {error}"
        return scope

    def _version_faults(self, item: Loaded) -> List[Json]:
        faults = []
        edges = {edge.name: edge for edge in item.edges}
        for need in item.elf.version_needs.values():
            edge = edges.get(need.file) or Edge(need.file, self._names.get(need.file), "loaded")
            versions = edge.target.elf.versions if edge.target else None
            if versions and not need.weak and need.name not in versions.values():
                item.is_broken = True
                faults.append(self._mismatch("version", item, edge, need.name))
        return faults

    def _isa_faults(self, item: Loaded) -> List[Json]:
        level = self._glibc.refused_level(item.elf)
        if not level:
            return []
        chain = item.requester.chain() if item.requester else []
        return [_fault("isa", item.name, chain, path=item.path, via=item.via, detail=level)]

    def _symbol_faults(self, item: Loaded, scope: List[Loaded], now: bool) -> List[Json]:
        lacking = undefined(item, scope, self._glibc, now, self._supplied)
        if not lacking:
            return []
        blame = Blame(item, scope, lambda name: self._readable_copies(name, item))
        faults = []
        counts: Dict[Optional[Edge], int] = Counter()
        for reference, lazy in sorted(lacking, key=lambda each: each[1])[:_SYMBOLS_EXAMINED]:
            edge = blame.library(reference)
            counts[edge] += 1
            if counts[edge] <= _SYMBOLS_REPORTED:
                faults.append(dict(self._mismatch("symbol", item, edge, os.fsdecode(reference.name)), lazy=lazy))
        return faults

    def _readable_copies(self, name: str, requester: Loaded) -> List[Elf]:
        copies = []
        for path, _ in self._search.copies(name, requester):
            with contextlib.suppress(OSError, ElfError):
                elf = read_elf(path, self.fs)
                if elf.symbols and elf is not self._names[name].elf:
                    copies.append(elf)
        return copies

    def _mismatch(self, kind: str, item: Loaded, edge: Optional[Edge], detail: str) -> Json:
        """Build the fault of a library that is loaded but lacks what `item` needs from it."""
        if not edge or not edge.target:
            return _fault(kind, "", item.chain(), detail=detail)
        target = edge.target
        fault = _fault(kind, edge.name, item.chain(), path=target.path, via=target.via, detail=detail)
        if edge.via == "loaded" and target.requester:
            fault["loaded_for"] = target.requester.path or None
        fault["trail"] = self._search.find(edge.name, item)[1]
        return fault


def _fault(kind: str, name: str, chain: List[str], **fields: object) -> Json:
    blank: Json = {"path": None, "via": None, "detail": "", "loaded_for": None, "lazy": False, "trail": []}
    return {"kind": kind, "name": name, "chain": chain, **blank, **fields}


def _needs_executable_stack(elf: Elf) -> bool:
    # Without a PT_GNU_STACK header, x86-64 assumes an executable stack and the other architectures do not.
    return elf.machine == 62 if elf.stack_flags is None else bool(elf.stack_flags & 1)


def _dependencies_first(root: Loaded, new: Set[Loaded]) -> List[Loaded]:
    """Return the new objects in the order in which they are relocated."""
    order, seen = [], {root}
    stack = [(root, root.dependencies())]
    while stack:
        item, rest = stack[-1]
        if not rest:
            order.append(item)
            stack.pop()
        elif rest[-1] in seen:
            rest.pop()
        else:
            seen.add(rest[-1])
            stack.append((rest[-1], rest[-1].dependencies()))
    return [each for each in order if each in new]
