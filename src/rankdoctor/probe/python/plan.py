"""Plans the loads that a job makes, as far as they can be known without its environment.

A step is a dict like a `Step` of the frameworks' data, with its patterns resolved into paths. `raises` is
the exception that Python code sees when it fails.
"""

import itertools
import os
import re
from fnmatch import fnmatchcase
from typing import List, Optional

from .. import Json
from .finder import Finder, Found
from .planned import Planned


def extension_step(path: str) -> Json:
    return {"kind": "extension", "targets": [path], "raises": "ImportError"}


def is_small(finder: Finder, package: Found) -> bool:
    """Return whether a package with a framework's name is too small to be one of its releases."""
    return len(set().union(*map(finder.listing, package.directories)) - {"__pycache__"}) <= 8


def plan_framework(finder: Finder, record: Json, package: Found) -> List[Planned]:
    """Plan the import and the late loads of an installed framework, without those that this build lacks."""
    site = os.path.dirname(package.directories[0] if package.directories else package.path)
    small = is_small(finder, package)
    holder = _file_containing(finder, package, record["gpu"].get("content")) if small and "gpu" in record else None
    cuda = _cuda_major(finder, record["gpu"], site, holder) if "gpu" in record else "*"
    first = Planned("import", record["modules"][0], [])
    first.modules = [first.target]
    late: List[Planned] = []
    for step in record["steps"]:
        if "when" in step and not cuda:
            continue
        if "only_if" in step and not re.search(step["only_if"][1], _text(finder, site, step["only_if"][0])):
            continue
        step = dict(step, raises="OSError", preload=_preloads(finder, step.get("preload", []), cuda or "*"))
        if step["kind"] == "extension":
            modules = [(name, finder.dotted(name)) for name in step["targets"]]
            paths = [(name, found.path) for name, found in modules if found and found.kind == "extension"][:1]
            first.modules += [name for name, _ in paths]
            step.update(targets=[path for _, path in paths], raises="ImportError")
        elif step["kind"] == "file":
            step["targets"] = _matching(finder, site, step["targets"])[:1]
        elif step["kind"] == "mpi":
            step = _mpi_step(finder, step, package)
        else:
            openers = _matching(finder, site, step.get("openers", []))
            step["opener"] = openers[0] if openers else holder
            step["directories"] = [site + "/" + directory for directory in step.get("directories", [])]
        if step["targets"] and "when" in step:
            late.append(Planned("dlopen", step["targets"][0], [step], step["when"]))
        elif step["targets"]:
            first.steps.append(step)
    return [first, *late]


def _mpi_step(finder: Finder, step: Json, package: Found) -> Json:
    variants = {}
    for abi in ("mpich", "openmpi", "mpiabi"):
        found = finder.find_in("MPI." + abi, package.directories)
        if found:
            variants[abi] = found.path
    if not variants:
        found = finder.find_in("MPI", package.directories)
        return extension_step(found.path) if found and found.kind == "extension" else dict(step, targets=[])
    python = finder.python
    # Each prefix whose site directory is in use, in the same order: the venv, the user's base, the base Python.
    prefixes = [python.prefix] + [re.sub(r"/lib(64)?/p.*", "", entry) for entry in python.sites]
    directories = [p + "/lib" for p in dict.fromkeys(prefixes) if p not in ("/usr", "/usr/local") or p == python.prefix]
    return dict(step, variants=variants, directories=[f for f in directories if f != "/usr/lib"], raises="RuntimeError")


def _cuda_major(finder: Finder, rule: Json, site: str, holder: Optional[str]) -> str:
    """Return CUDA's major version for a GPU build, "*" if that is not known, and "" for any other build."""
    for file in rule["files"]:
        setting = r"(?m)(?:^|['\"])" + rule["setting"] + r"(?:['\"][,:]|(?:: [^=\n]*)? *=) *['\"]?(\d*)"
        versions = re.findall(setting, _text(finder, site, file))
        if versions:
            return str(max(versions))
    return "*" if holder or finder.version(rule.get("distributions", [])) else ""


def _file_containing(finder: Finder, package: Found, content: Optional[str]) -> Optional[str]:
    """Return a file of the package that contains `content`, preferring a library."""
    if not content or not package.directories:
        return None
    paths = package.directories[:1]
    for path in itertools.islice(paths, 120):
        if finder.fs.isdir(path):
            paths += [path + "/" + name for name in sorted(finder.listing(path))]
    holders = [path for path in paths[:120] if content.encode() in (finder.read(path) or b"")]
    return min(holders, key=lambda path: ".so" not in os.path.basename(path), default=None)


def _preloads(finder: Finder, libraries: List[str], cuda: str) -> List[List[str]]:
    """Return each library's name, followed by its path if a wheel has it."""
    preloads = []
    for library in libraries:
        component, name = library.split("/")
        directories = ("nvidia/" + component, "nvidia/cu" + cuda, component)
        patterns = [directory + "/lib/" + name + ".so.*[0-9]" for directory in directories]
        paths = [path for entry in finder.path for path in _matching(finder, entry, patterns)]
        preloads.append([name, *paths[:1]])
    return preloads


def _matching(finder: Finder, directory: str, patterns: List[str]) -> List[str]:
    matches = []
    for pattern in patterns:
        paths = [directory]
        for part in pattern.split("/"):
            if "*" in part:
                paths = [p + "/" + n for p in paths for n in sorted(finder.listing(p)) if fnmatchcase(n, part)]
            else:
                paths = [p + "/" + part for p in paths if part in finder.listing(p)]
        matches += paths
    return matches


def _text(finder: Finder, site: str, file: str) -> str:
    return os.fsdecode(finder.read(site + "/" + file) or b"")
