"""Lists a site's modules, down through its hierarchy, and finds those that hold a file.

A site may have thousands. Lmod's cache describes them all at once. Without it, the modules whose names suggest the file
are described first, and the others only if that finds nothing and there is time.
"""

import glob
import os
import re
from typing import Callable, Dict, Iterator, List, Optional, Set, Tuple

from .. import Env
from ..context import Context
from ..files import HOST
from .system import Description, System, find_system

SECONDS = 8
_BATCH = 200
_OPENS_MORE = re.compile(
    r"gcc|gnu|intel|oneapi|llvm|clang|aocc|nvhpc|pgi|cuda|mpi|mvapich|prgenv|stack|env|^\d{4}", re.I
)
_HOLDS_PACKAGES = re.compile(r"py|conda|bundle", re.I)
_PREFIX_VARIABLE = re.compile(r"^EBROOT|^EBPYTHONPREFIXES$|^CMAKE_PREFIX_PATH$|_(ROOT|HOME|PREFIX|DIR)$")
_UNDER_PREFIX = {"PATH": [], "LD_LIBRARY_PATH": ["lib", "lib64"], "PYTHONPATH": ["lib*/python*/site-packages"]}
_catalogs: Dict[str, "Optional[Catalog]"] = {}


class Module:
    def __init__(self, root: str, name: str, parents: List[str], description: Optional[Description]) -> None:
        self.root, self.name = root, name
        self.parents = parents
        """The modules that have to be loaded first, to put `root` on MODULEPATH."""
        self.description = description
        self.is_shown = False
        """The module command has described it. The cache has only its PATH and LD_LIBRARY_PATH."""

    @property
    def paths(self) -> Dict[str, List[str]]:
        return self.description.paths if self.description else {}

    def directories(self, variable: str) -> List[str]:
        """Return the directories that it adds to a search path, then those of its installation that could be added."""
        prefixes = [each for name, values in self.paths.items() if _PREFIX_VARIABLE.search(name) for each in values]
        prefixes += [os.path.dirname(each) for each in self.paths.get("PATH", ())]
        found = list(self.paths.get(variable, ()))
        for prefix in sorted(set(prefixes) - {"/", "/usr"}):
            for under in _UNDER_PREFIX[variable]:
                found += glob.glob(os.path.join(glob.escape(prefix), under)) if "*" in under else [prefix + "/" + under]
        return list(dict.fromkeys(found))


class Catalog:
    def __init__(self, system: System) -> None:
        self.system = system
        self.modules: List[Module] = []
        self._roots: Set[str] = set()
        self._holders: Dict[Tuple[str, str], List[Tuple[Module, str]]] = {}
        self._listings: Dict[str, List[str]] = {}
        self._cached, self._cached_additions = system.spider_cache()
        self._add_roots([(root, []) for root in system.env["MODULEPATH"].split(":") if root])

    def holders(self, variable: str, pattern: str, stem: str) -> List[Tuple[Module, str]]:
        """Return each module that has a file whose name matches, with the file's path. `stem` is its likely name."""
        if (variable, pattern) in self._holders:
            return self._holders[variable, pattern]
        wanted, stem = re.compile(pattern), stem.lower()

        def is_likely(module: Module) -> bool:
            name = short_name(module.name).lower()
            provides = " ".join(module.paths.get("provides", ())).lower()
            is_alike = stem[:4] in name or name in stem or stem + "/" in provides
            return is_alike or (variable == "PYTHONPATH" and bool(_HOLDS_PACKAGES.search(name)))

        found = self._holders[variable, pattern] = []
        for batch in self._batches(is_likely, lambda: bool(found), in_full=variable == "PYTHONPATH"):
            for module in batch:
                if self.system.is_late and not is_likely(module):
                    continue
                for directory in module.directories(variable):
                    names = filter(wanted.fullmatch, self._list(directory))
                    found.extend((module, directory + "/" + name) for name in names)
        return found

    def named(self, name: str) -> List[Module]:
        """Return the versions of a module, whatever the case of its name."""

        def matches() -> List[Module]:
            return [each for each in self.modules if short_name(each.name).lower() == short_name(name).lower()]

        for _ in self._batches(lambda _: False, lambda: bool(matches()), in_full=False):
            pass  # Describing the modules uncovers the lower levels of a hierarchy.
        return matches()

    def _batches(
        self, is_likely: Callable[[Module], bool], is_done: Callable[[], bool], in_full: bool
    ) -> Iterator[List[Module]]:
        """Describe and yield the likely modules, and then the others. Describing one may add more to the catalog.

        With `in_full`, what the cache says of a module is not enough.
        """
        seen: Set[Module] = set()
        for is_first_pass in (True, False):
            while is_first_pass or not self.system.is_late:
                batch = [each for each in self.modules if each not in seen]
                if is_first_pass:
                    batch = [each for each in batch if is_likely(each)] or [
                        each for each in batch if each.description is None and _OPENS_MORE.search(each.name)
                    ]
                del batch[_BATCH:]
                if not batch:
                    break
                seen.update(batch)
                self.describe([each for each in batch if in_full or each.description is None])
                yield batch
            if is_done():
                return

    def describe(self, modules: List[Module]) -> None:
        """Have the module command describe these, and add the modules that they would make available."""
        modules = [each for each in modules if not each.is_shown]
        for root in dict.fromkeys(each.root for each in modules):
            group = [each for each in modules if each.root == root]
            shown = self.system.show(root, [each.name for each in group])
            for module in group:
                path = os.path.normpath(root + "/" + module.name)
                module.description = shown.get(path + ".lua") or shown.get(path) or module.description
                module.is_shown = True
                self._add_roots([(each, [*module.parents, module.name]) for each in module.paths.get("MODULEPATH", ())])

    def _add_roots(self, roots: List[Tuple[str, List[str]]]) -> None:
        for root, parents in roots:
            root = os.path.normpath(root)
            if root in self._roots or not root.startswith("/"):
                continue
            self._roots.add(root)
            cached = self._cached.get(root, {})
            self.modules += [Module(root, name, parents, cached.get(name)) for name in cached or self._walk(root)]
            for name, more in self._cached_additions.get(root, {}).items():
                roots += [(each, [*parents, name]) for each in more]

    def _walk(self, root: str) -> Iterator[str]:
        """Yield the names of the module files under a directory of MODULEPATH."""
        for directory, subdirectories, files in os.walk(root, followlinks=True):
            is_deep = directory[len(root) :].count("/") > 3
            subdirectories[:] = [] if is_deep or self.system.is_late else sorted(set(subdirectories) - {".git"})
            for name in sorted(files):
                if not re.fullmatch(r"\.(version|modulerc|modulecache).*|default|.*[~#]|-.*", name):
                    yield re.sub(r"\.lua$", "", os.path.relpath(directory + "/" + name, root))

    def _list(self, directory: str) -> List[str]:
        if directory not in self._listings:
            try:
                self._listings[directory] = os.listdir(directory)
            except OSError:
                self._listings[directory] = []
        return self._listings[directory]


def short_name(name: str) -> str:
    """Return a module's name without its version: `bio/samtools` for `bio/samtools/1.9`."""
    return name.rpartition("/")[0] or name


def catalog_for(context: Context, submitted: Env) -> Optional[Catalog]:
    """Return the catalog of the ranks' modules. All searches of one launch share it, and its time.

    `submitted` has the module system's variables in the user's shell. They apply if the launcher has dropped them.
    """
    if context.fs is not HOST:
        return None
    env = context.env if context.env.get("MODULEPATH") else dict(context.env, **submitted)
    key = env.get("MODULEPATH", "")
    if key not in _catalogs:
        system = find_system(env, context.cwd, min(SECONDS, context.seconds / 4))
        _catalogs[key] = Catalog(system) if system else None
    return _catalogs[key]
