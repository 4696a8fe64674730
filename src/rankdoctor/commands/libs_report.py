"""Gives the answer of `libs` the options and formats that the other commands have."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from rankdoctor.model.loads import Fault
from rankdoctor.model.report import Evidence, Finding, LoadedFile, Report, Setup, Unchecked
from rankdoctor.model.tree import LibraryTree, Node
from rankdoctor.render.tree import alike_faults, details_of, is_harmless, title_of

MANUALS = {
    "load-missing": "The loader's search finds no file for a library that is needed.",
    "load-unusable": "The file that the loader chooses for a library cannot be loaded.",
    "load-version": "The copy of a library that loads lacks a symbol version that is needed.",
    "load-symbol": "No loaded file defines a symbol that is needed.",
    "load-preload": "A library in LD_PRELOAD cannot be loaded, and is ignored.",
}


def apply_options(tree: LibraryTree, ignored: Collection[str], strict: bool) -> LibraryTree:
    """Return the tree without the ignored faults, and with the verdict that follows from `ignored` and `strict`."""
    faults, optional = (
        tuple(each for each in some if _rule(each) not in ignored) for some in (tree.faults, tree.optional_faults)
    )
    only_ignored_faults = faults != tree.faults and all(map(is_harmless, faults))
    verdict = ("incomplete" if tree.unknown else "pass") if only_ignored_faults else tree.verdict
    is_warned = strict and bool(faults or optional)
    return replace(tree, faults=faults, optional_faults=optional, verdict="fail" if is_warned else verdict)


def as_report(tree: LibraryTree, subject: str) -> Report:
    findings = [
        Finding(
            rule=_rule(faults[0]),
            category="library-missing" if faults[0].kind in ("missing", "preload") else "library-mismatch",
            severity="warning" if optional or is_harmless(faults[0]) else "error",
            confidence="confirmed",
            subject=faults[0].name or None,
            title=title_of(faults),
            evidence=tuple(
                Evidence(" ".join(line.split()).removeprefix("note: ")) for line in details_of(faults[0], optional)
            ),
        )
        for faults, optional in alike_faults(tree)
    ]
    files = tuple(each for root in tree.roots for each in _files(root, None))
    return Report(
        verdict=tree.verdict,
        findings=findings,
        unchecked=[Unchecked("the load", tree.unknown, required=True)] if tree.unknown else [],
        files=(subject,),
        made_by="libs",
        setups=(Setup(subject, (), (), files),) if files else (),
    )


def _rule(fault: Fault) -> str:
    return f"load-{fault.kind}"


def _files(node: Node, needed_by: str | None) -> Iterator[LoadedFile]:
    if not node.repeated:
        yield LoadedFile(node.name, node.path, node.via, needed_by)
    for each in node.needs:
        yield from _files(each, node.path)
