"""Answers the questions about modules. A module counts as providing a file once a real load has shown it."""

import os
import re
import time
from typing import List, Tuple

from .. import Env, Json
from ..context import Context
from .catalog import Catalog, Module, catalog_for, short_name

_MOST_LISTED = 24
_SECONDS_TO_LOAD = 8


def library_copies(context: Context, where: Json, name: str) -> List[str]:
    """Return the paths of the modules' libraries that have this name, in any version."""
    catalog = catalog_for(context, where.get("modules", {}))
    found = _holders(catalog, "LD_LIBRARY_PATH", name) if catalog else []
    return list(dict.fromkeys(path for _, path in found))


def providers(context: Context, where: Json, variable: str, names: List[str]) -> List[Json]:
    """Return a `ModuleLoad` for each module that is not loaded, and that would put one of these files within reach."""
    catalog = catalog_for(context, where.get("modules", {}))
    if catalog is None:
        return []
    found: List[Tuple[Module, str]] = []
    for name in names:
        holders = _holders(catalog, variable, name)
        found += [pair for pair in holders if variable != "LD_LIBRARY_PATH" or os.path.basename(pair[1]) == name]
    loaded = _loaded(catalog.system.env)
    found = [(module, path) for module, path in found if module.parents or module.name not in loaded]
    first_paths = {(module, os.path.basename(path)): path for module, path in reversed(found)}
    found = [(module, path) for module, path in found if first_paths[module, os.path.basename(path)] == path]
    found.sort(key=lambda pair: len(pair[0].parents))
    catalog.system.deadline = time.monotonic() + min(_SECONDS_TO_LOAD, context.seconds / 3)
    loads = [_try(catalog, module, variable, path) for module, path in found[:_MOST_LISTED]]
    loads = [each for each in loads if each]
    versions = {(tuple(each["names"][:-1]), short_name(each["names"][-1])) for each in loads}
    if len(loads) > 1 and len(versions) == 1:
        parents, name = versions.pop()
        default = _loaded(catalog.system.load([*parents, name])[0] or {})
        for each in loads:
            each["is_default"] = each["names"][-1] in default
    return loads


def versions(context: Context, name: str, env: Env) -> List[Json]:
    """Return a `ModuleLoad` for each version of a module, or else of the module whose name is closest."""
    from difflib import get_close_matches

    context.env = dict(context.env, **env)
    catalog = catalog_for(context, {})
    if catalog is None:
        return []
    modules = catalog.named(name) or catalog.named(name + "/")
    if not modules:
        names = {short_name(each.name).lower() for each in catalog.modules}
        close = get_close_matches(short_name(name).lower(), sorted(names), 1, 0.75)
        modules = [each for each in catalog.modules if short_name(each.name).lower() in close]
    modules.sort(key=lambda each: (each.name != name, len(each.parents)))
    return [{"names": [*each.parents, each.name]} for each in modules[:_MOST_LISTED]]


def _holders(catalog: Catalog, variable: str, name: str) -> List[Tuple[Module, str]]:
    patterns = {
        "PATH": re.escape(name),
        "LD_LIBRARY_PATH": re.escape(name.partition(".so")[0]) + r"\.so.*",
        "PYTHONPATH": re.escape(name) + r"(\.py|(\..*)?\.so)?",
    }
    return catalog.holders(variable, patterns[variable], _stem(name))


def _try(catalog: Catalog, module: Module, variable: str, path: str) -> Json:
    """Load a module, and describe the result. Return nothing if the file stays out of reach."""
    system, names = catalog.system, [*module.parents, module.name]
    env, complaint = system.load(names)
    if complaint:
        catalog.describe([module])
        if module.description and module.description.prerequisites:
            names[-1:-1] = module.description.prerequisites
            env, complaint = system.load(names)
    load: Json = {"names": names, "path": path, "init": system.init_directory, "complaint": complaint}
    if env is None:
        return load if _reaches({name: ":".join(each) for name, each in module.paths.items()}, variable, path) else {}
    before, after = _loaded(system.env), _loaded(env)
    load.update(is_tried=True, replaces=[each for each in before if each not in after])
    load["names"] = [each for each in names[:-1] if each not in before] + names[-1:]
    return load if _reaches(env, variable, path) else {}


def _reaches(env: Env, variable: str, path: str) -> bool:
    """Tell whether a search with these variables finds the file."""
    directory = os.path.realpath(os.path.dirname(path))
    if directory in map(os.path.realpath, filter(None, env.get(variable, "").split(":"))):
        return True
    if variable != "PYTHONPATH":
        return False
    # A module's own Python finds its own packages, and EasyBuild's Python finds those under EBPYTHONPREFIXES.
    prefix = re.sub(r"/lib[^/]*/python[^/]*/site-packages/.*", "", path)
    has_python = prefix + "/bin" in env.get("PATH", "").split(":") and os.path.exists(prefix + "/bin/python3")
    return has_python or prefix in env.get("EBPYTHONPREFIXES", "").split(":")


def _loaded(env: Env) -> List[str]:
    return [each for each in env.get("LOADEDMODULES", "").split(":") if each]


def _stem(name: str) -> str:
    """Return the part of a file's name that its module is likely to be named for: `hdf5` for `libhdf5_hl.so.200`."""
    return re.split(r"[._-]", re.sub(r"^lib(?=.*\.so)", "", name))[0] or name
