"""Finds the symbols that a file's relocations need but its scope lacks, and the library that should define each."""

import os
import re
from bisect import bisect
from typing import Callable, Dict, List, Optional, Tuple

from .elf import Elf
from .glibc import Glibc
from .objects import Edge, Loaded
from .symbols import Reference, Wanted

# Everything needs the runtime's own files, so needing one says nothing about a symbol.
RUNTIME = re.compile(r"(ld-linux.*|ld64|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+))\.so")
_MANGLING = re.compile(rb"^_Z(?:T[VIST])?N?K?|^_+")
_SHORT_PREFIXES = (b"Py", b"cu")


def _undefined_names(item: Loaded, scope: List[Loaded], given: Tuple[bytes, ...]) -> Wanted:
    """Return the names that no file in the scope defines.

    It does not matter which file defines one, so likely suppliers are asked first.
    """
    symbols = item.elf.symbols
    files = {each.elf for each in scope}
    earlier = [binding for binding in symbols.bindings if binding[0] <= files]
    suppliers, wanted = earlier[-1] if earlier else (frozenset(), symbols.wanted)
    named = {edge.name: [edge.target] for edge in item.edges if edge.target}
    likely = sorted(item.dependencies(), key=lambda each: -each.elf.symbols.count)
    order = list(dict.fromkeys(likely + scope))
    left, before = {}, suppliers
    for version, names in wanted.items():
        if given and not version:
            names = {name for name in names if not name.startswith(given)}
        for each in (named.get(version.file, []) if version else []) + order:
            if not names:
                break
            rest = each.elf.symbols.lacking(names, version)
            if len(rest) < len(names):
                suppliers, names = suppliers | {each.elf}, rest
        if names:
            left[version] = names
    if suppliers != before and not given:
        symbols.bindings.append((suppliers, left))
    return left


def undefined(
    item: Loaded, scope: List[Loaded], glibc: Glibc, now: bool, given: Tuple[bytes, ...]
) -> List[Tuple[Reference, bool]]:
    """Return the references that cannot be bound, in the order of relocation, and whether each is lazy."""
    symbols = item.elf.symbols
    names = _undefined_names(item, scope, given)
    left = [each for each in symbols.references if each.name in names.get(each.version, ())] if names else []
    if item.elf.interpreter:
        # A program holds its own copy of a library's variable, which still has to come from somewhere.
        numbers = [number for number, kind in symbols.relocations(False) if kind == glibc.machine.copy]
        others = [each.elf.symbols for each in scope if each is not item]
        for copied in symbols.references_at(numbers):
            if not copied.weak and not any(other.satisfies(copied) for other in others):
                left.append(copied)
    left += _version_conflicts(item, scope, glibc)
    if not left:
        return []
    wanted = {each.number: each for each in left}
    now = now or item.elf.binds_now
    lazy: Dict[int, bool] = {}
    for number, kind in symbols.relocations():
        if number in wanted:
            lazy[number] = lazy.get(number, True) and not now and kind == glibc.machine.jump_slot
    return [(wanted[number], is_lazy) for number, is_lazy in lazy.items()]


def _version_conflicts(item: Loaded, scope: List[Loaded], glibc: Glibc) -> List[Reference]:
    """Return the versioned references whose look-up fails when it reaches the library that their version names."""
    found = []
    for name, target, _, _ in item.edges:
        if not target:
            continue
        symbols = target.elf.symbols
        aborts = glibc.requires_versions and not symbols.is_versioned
        if aborts or glibc.ties_versions_to_files:
            for each in item.elf.symbols.references:
                named = each.version and each.version.file == name
                if named and (aborts if symbols.satisfies(each) else glibc.ties_versions_to_files):
                    earlier = scope[: scope.index(target)]
                    if not any(other.elf.symbols.satisfies(each) for other in earlier):
                        found.append(each)
    return found


class Blame:
    """Works out which of a file's libraries should have defined a symbol."""

    def __init__(self, item: Loaded, scope: List[Loaded], other_copies: Callable[[str], List[Elf]]) -> None:
        self._direct = [edge for edge in item.edges if edge.target]
        self._copies = [(edge, other_copies(edge.name)) for edge in self._direct]
        self._stems: List[Tuple[Optional[Edge], List[bytes]]] = []
        edges = self._direct + [Edge(each.name, each, "loaded") for each in scope]
        left = item.elf.symbols.wanted
        for edge in edges:
            assert edge.target
            before, symbols = left, edge.target.elf.symbols
            left = {version: symbols.lacking(names, version) for version, names in before.items()}
            stems = sorted(_MANGLING.sub(b"", name) for each in left for name in before[each] - left[each])
            innocent = edge.target is scope[0] or RUNTIME.match(os.path.basename(edge.name))
            self._stems.append((None if innocent else edge, stems))

    def library(self, reference: Reference) -> Optional[Edge]:
        """Return the likely supplier, judged by the symbol's version, by other copies, or by similar names."""
        for edge in self._direct:
            if reference.version and reference.version.file == edge.name:
                return edge
        for edge, copies in self._copies:
            if any(copy.symbols.satisfies(reference) for copy in copies):
                return edge
        stem = _MANGLING.sub(b"", reference.name)
        best, supplier = 0, None
        for candidate, stems in self._stems:
            at = bisect(stems, stem)
            for neighbour in stems[max(at - 1, 0) : at + 1]:
                shared = len(os.path.commonprefix([stem, neighbour]))  # noqa: RUF071 (these are not paths)
                if shared > best:
                    best, supplier = shared, candidate
        if best > 2 or (best == 2 and stem.startswith(_SHORT_PREFIXES)):
            return supplier
        # A library that supplies nothing was presumably linked for the missing symbol.
        unused = [edge for edge, stems in self._stems[: len(self._direct)] if edge and not stems]
        return unused[0] if len(unused) == 1 and not stem.startswith(b"Py") else None
