"""Writes a `LibraryTree` as text. `click.echo` strips the colours when the output is not a terminal."""

import os
from collections.abc import Iterator
from itertools import groupby

from click import style

from rankdoctor.model.loads import Fault, Searched
from rankdoctor.model.tree import LibraryTree, Node
from rankdoctor.probe.loader.binding import RUNTIME
from rankdoctor.render.safe import printable
from rankdoctor.text.wording import counted

_STAGES = {
    "rpath": "RPATH",
    "runpath": "RUNPATH",
    "cache": "ld.so.cache",
    "default": "default path",
    "loaded": "already loaded",
    "preload": "preloaded",
}


def as_text(tree: LibraryTree) -> str:
    listed_shadows = {copy.path for node in _walk(tree) if not node.repeated for copy in node.shadows}
    lines = [line for root in tree.roots for line in _node_lines(root, None, "", "", listed_shadows)]
    for faults, optional in alike_faults(tree):
        label, colour = ("warning", "yellow") if optional or is_harmless(faults[0]) else ("error", "red")
        head = f"{style(label, fg=colour, bold=True)}: {style(title_of(faults), bold=True)}"
        lines += ["", head, *details_of(faults[0], optional)]
    lines += ["", _summary(tree)]
    return "\n".join(lines).lstrip("\n") + "\n"


def alike_faults(tree: LibraryTree) -> Iterator[tuple[list[Fault], bool]]:
    """Yield each group of faults that is reported as one, and whether its load is optional."""
    for faults, optional in ((tree.faults, False), (tree.optional_faults, True)):
        for _, alike in groupby(faults, lambda fault: (fault.kind, fault.name, fault.chain, fault.lazy)):
            yield list(alike), optional


def is_harmless(fault: Fault) -> bool:
    """Return whether the load succeeds despite this fault."""
    return fault.lazy or fault.kind == "preload"


def _walk(tree: LibraryTree) -> list[Node]:
    nodes = list(tree.roots)
    for node in nodes:
        nodes += node.needs
    return nodes


def _stage(stage: str | None) -> str:
    return _STAGES.get(stage or "", stage or "")


def _base(path: str) -> str:
    return printable(os.path.basename(path))


def _headline(node: Node, parent: Node | None) -> str:
    name = printable(node.name)
    if not node.path:
        return style(f"{name}  {'cannot be loaded' if node.via else 'not found'}", fg="red", bold=True)
    if node.via == "path" and (parent is None or node.name == node.path):
        return style(printable(node.path), bold=True)
    why = _stage(node.via)
    if node.owner and node.via == "loaded":
        why += f" for {_base(node.owner)}"
    elif node.owner and (parent is None or node.owner != parent.path):
        why += f" of {_base(node.owner)}"
    return f"{style(name, bold=True)}  {printable(node.path)}  {style(f'[{why}]', fg='cyan')}"


def _node_lines(node: Node, parent: Node | None, lead: str, indent: str, listed_shadows: set[str]) -> Iterator[str]:
    shown, folded = [], []
    for each in node.needs:
        # A repeated library gets its own line only if it shadows a copy that has not been listed yet.
        if not each.repeated or any(copy.path not in listed_shadows for copy in each.shadows):
            shown.append(each)
            listed_shadows.update(copy.path for copy in each.shadows)
        elif not RUNTIME.match(each.name):
            folded.append(each)
    yield lead + _headline(node, parent)
    for copy in node.shadows:
        text = f"shadows {printable(copy.path)}  [{_stage(copy.via)}]"
        yield indent + ("│ " if shown or folded else "  ") + style(text, fg="yellow")
    for number, each in enumerate(shown, 1):
        branch, stem = ("└─ ", "   ") if number == len(shown) and not folded else ("├─ ", "│  ")
        yield from _node_lines(each, node, indent + branch, indent + stem, listed_shadows)
    if folded:
        names = ", ".join(printable(each.name) for each in folded)
        yield f"{indent}└─ {style(f'shown elsewhere: {names}', dim=True)}"


def title_of(faults: list[Fault]) -> str:
    fault = faults[0]
    name, path = printable(fault.name), printable(fault.path or "")
    details = ", ".join(f"`{printable(each.detail)}`" for each in faults[:4])
    if len(faults) > 4:
        details += " and more"
    if fault.kind == "missing":
        return f"`{name}` is not found"
    if fault.kind == "preload":
        return f"`{name}` cannot be preloaded, and is ignored: {printable(fault.detail)}"
    if fault.kind == "unusable":
        return f"`{path}` cannot be loaded: {printable(fault.detail)}"
    if fault.kind == "isa":
        return f"`{path}` needs an {printable(fault.detail)} CPU, which this host does not have"
    if fault.kind == "version":
        return f"`{path}` lacks version {details}"
    return f"no loaded file defines {details}"


def details_of(fault: Fault, optional: bool) -> Iterator[str]:
    if fault.chain and fault.kind != "preload":
        yield "  needed by " + " > ".join(f"`{_base(path)}`" for path in fault.chain)
    if fault.kind == "symbol" and fault.path:
        yield f"  note: the likely owner is `{printable(fault.name)}`, loaded from `{printable(fault.path)}`"
    if fault.via == "preload":
        yield "  note: that copy was preloaded"
    elif fault.loaded_for:
        yield f"  note: that copy was already loaded, for `{_base(fault.loaded_for)}`"
    if fault.lazy:
        yield "  note: bound lazily, so the load passes and a call ends the process"
    if optional:
        yield "  note: the import itself passes without this load"
    if fault.kind in ("missing", "unusable", "preload") and fault.trail:
        yield "  searched, in order:"
        for number, searched in enumerate(fault.trail, 1):
            stopped = fault.path if number == len(fault.trail) else None
            yield f"    {number}. {_stage(searched.stage):<16} {_searched(searched, stopped)}"
            for path, reason in searched.rejected:
                yield f"       {'':<16} passed over `{printable(path)}`: {reason}"


def _searched(searched: Searched, stopped: str | None) -> str:
    if stopped:
        return f"stopped at `{printable(stopped)}`"
    if searched.skipped:
        return f"skipped: {searched.skipped}"
    if not searched.directories:
        if searched.rejected:
            return "no usable file"
        return "not listed" if searched.stage == "cache" else "no such file"
    directories = ", ".join(f"`{printable(directory)}`" for directory in searched.directories)
    owner = f" (set by `{_base(searched.owner)}`)" if searched.owner else ""
    return f"{'no usable file' if searched.rejected else 'not'} in {directories}{owner}"


def _summary(tree: LibraryTree) -> str:
    if tree.verdict == "fail":
        is_strict = (tree.faults or tree.optional_faults) and all(map(is_harmless, tree.faults))
        return style(
            "the load has warnings, which count as errors" if is_strict else "the load would fail", fg="red", bold=True
        )
    if tree.verdict == "incomplete":
        return f"{style('not checked', fg='yellow', bold=True)}: {printable(tree.unknown or '')}"
    files = {node.path for node in _walk(tree)}
    shadowed = {copy.path for node in _walk(tree) for copy in node.shadows}
    counts = counted(len(files), "file")
    if shadowed:
        counts += f", {len(shadowed)} shadowed cop{'y' if len(shadowed) == 1 else 'ies'}"
    return f"{style('the load would pass', fg='green', bold=True)}: {counts}"
