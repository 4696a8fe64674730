"""Works out which copy of each library a program, a library or a Python import would load."""

import os
from collections import deque
from typing import Literal, cast

import msgspec

from rankdoctor import __version__
from rankdoctor.model.loads import Fault, Load, Stage
from rankdoctor.model.tree import LibraryTree, Node, ShadowedCopy
from rankdoctor.probe import Env, Json
from rankdoctor.probe.loader import Elf, ElfError, read_elf
from rankdoctor.probe.loader.elf import ET_DYN, ET_EXEC
from rankdoctor.probe.loader.glibc import MACHINES
from rankdoctor.probe.loader.objects import Edge, Loaded, Outcome
from rankdoctor.probe.loader.process import Process

_IMPORT_SECONDS = 60


class UnreadableInput(Exception):
    """The file or module that was named cannot be examined. The message is for the user."""


def trace(target: str | None, module: str | None, env: Env, cwd: str) -> LibraryTree:
    """Return the library tree of `target`, a file or a soname, opened after importing `module`. Either may be None."""
    file = _locate(target, env, cwd) if target else None
    elf = _read(file) if file else None
    if module:
        if elf and _is_program(elf):
            raise UnreadableInput(f"`{file}` is a program, and --import goes with a library")
        process, loads = _import(module, env, cwd)
        return _import_tree(process, loads, process.dlopen(file or target, keep=True) if target else None)
    if file and elf and _is_program(elf):
        if not elf.interpreter and not elf.needed:
            return LibraryTree(version=__version__, verdict="pass", roots=(Node(file, file, "path"),))
        process = Process(env, cwd)
        return _tree(process, [process.start(file)])
    if elf and elf.bits != 64:
        return LibraryTree(version=__version__, verdict="incomplete", unknown=f"`{file}` is a 32-bit file")
    native = next((number for number, each in MACHINES.items() if each.name == os.uname().machine), 0)
    process = Process(env, cwd, supplied=(b"Py", b"_Py"))
    start = process.start_plain(elf.machine if elf else native)
    return _tree(process, [start, process.dlopen(file or target or "", keep=True)])


def _locate(target: str, env: Env, cwd: str) -> str | None:
    """Return the file that `target` names, or None if it is a soname."""
    path = os.path.join(cwd, target)
    if "/" in target or os.path.isfile(path):
        return path
    return None if ".so" in target else _on_path(target, env, cwd) or path


def _on_path(name: str, env: Env, cwd: str) -> str | None:
    paths = (os.path.join(cwd, directory, name) for directory in os.get_exec_path(env))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def _read(path: str) -> Elf:
    try:
        elf = read_elf(path)
        if elf.type not in (ET_DYN, ET_EXEC):
            raise ElfError("it is neither a program nor a shared library")
        _ = elf.symbols  # a corrupt table is the input's fault, not the load's
    except OSError as error:
        raise UnreadableInput(f"cannot read `{path}`: {error.strerror}") from error
    except ElfError as error:
        raise UnreadableInput(f"cannot read `{path}`: {error}") from error
    return elf


def _is_program(elf: Elf) -> bool:
    # libc names an interpreter too, and older linkers do not flag a position-independent program.
    return elf.type == ET_EXEC or elf.is_pie or bool(elf.interpreter and not elf.soname)


def _import(module: str, env: Env, cwd: str) -> tuple[Process, list[Load]]:
    """Model an import by the `python` on PATH. Return the resulting process, and the loads that it made."""
    from rankdoctor.data import frameworks
    from rankdoctor.probe.python.job import PythonJob
    from rankdoctor.probe.python.loads import LoadPlan

    python = _on_path("python", env, cwd) or _on_path("python3", env, cwd)
    if not python:
        raise UnreadableInput("--import needs `python` or `python3` on PATH")
    job = PythonJob(python, [], env, cwd, [module], frameworks.table(), _IMPORT_SECONDS)
    facts, plan = job.facts(), LoadPlan(job.plan(), job.finder.fs)
    loads = [load for load in msgspec.convert(plan.loads(env), list[Load]) if load.when != "unreached"]
    # If the loader stops the interpreter, there is a tree to show. Otherwise there is only its error message.
    if not facts.get("version") and not _is_fatal(loads[0]):
        raise UnreadableInput(f"`{python}` does not start: {facts['start_error'] or 'it gave no answer'}")
    for missing in facts.get("missing", ()):
        if missing.get("place") is None and f"{module}.".startswith(f"{missing['module']}."):
            raise UnreadableInput(f"`{python}` has no module `{missing['module']}`")
    return plan.process(env), loads


def _is_fatal(load: Load) -> bool:
    return load.when == "always" and any(not each.lazy and each.kind != "preload" for each in load.faults)


def _import_tree(process: Process, loads: list[Load], opened: Outcome | None) -> LibraryTree:
    """Return the trees of all that an import loads, or only that of the library `opened` after it."""
    faults = tuple(fault for load in loads if load.when == "always" for fault in load.faults)
    unknown = next((load.unknown for load in loads if load.unknown and load.when == "always"), None)
    fails = any(map(_is_fatal, loads))
    if opened:
        tree = _tree(process, [opened])
        unknown = tree.unknown or unknown
        verdict = _verdict(fails or not opened.ok, unknown)
        return msgspec.structs.replace(tree, verdict=verdict, faults=faults + tree.faults, unknown=unknown)
    return LibraryTree(
        version=__version__,
        verdict=_verdict(fails, unknown),
        roots=_nodes(process, process.roots),
        faults=faults,
        optional_faults=tuple(fault for load in loads if load.when != "always" for fault in load.faults),
        unknown=unknown,
    )


def _tree(process: Process, outcomes: list[Outcome]) -> LibraryTree:
    """Return the tree of the last load, with the faults of all the loads."""
    last = outcomes[-1]
    faults: list[Json] = [fault for outcome in outcomes for fault in outcome.faults]
    return LibraryTree(
        version=__version__,
        verdict=_verdict(not all(outcome.ok for outcome in outcomes), last.unknown),
        roots=_nodes(process, [last.root] if last.root else []),
        faults=msgspec.convert(faults, tuple[Fault, ...]),
        unknown=last.unknown,
    )


def _verdict(fails: bool, unknown: str | None) -> Literal["pass", "fail", "incomplete"]:
    return "fail" if fails else "incomplete" if unknown else "pass"


def _nodes(process: Process, roots: list[Edge]) -> tuple[Node, ...]:
    """Build the tree's nodes. A file's dependencies are listed once, under the first request in the loader's order."""
    first_requests: dict[Loaded, Edge] = {}
    for root in roots:
        queue = deque([root])
        while queue:
            edge = queue.popleft()
            if edge.target and edge.target not in first_requests:
                first_requests[edge.target] = edge
                queue += edge.target.edges

    def node(edge: Edge, asker: Loaded | None) -> Node:
        item = edge.target
        shadows = [] if "/" in edge.name or not edge.via else process.candidates(edge.name, asker)
        if item:
            shadows = [each for each in shadows if each[0] != item.path and not os.path.samefile(each[0], item.path)]
        is_first = item is not None and first_requests[item] is edge
        first_asker = item.requester.path or None if item and item.requester else None
        return Node(
            edge.name,
            item.path if item else None,
            cast("Stage | None", edge.via),
            first_asker if edge.via == "loaded" else edge.owner,
            repeated=item is not None and not is_first,
            shadows=tuple(ShadowedCopy(path, cast("Stage", via)) for path, via in (shadows if item else shadows[1:])),
            needs=tuple(node(each, item) for each in item.edges) if item and is_first else (),
        )

    return tuple(node(root, root.target.requester if root.target and root.via != "loaded" else None) for root in roots)
