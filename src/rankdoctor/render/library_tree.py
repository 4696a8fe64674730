"""Arranges a Setup's libraries as a tree."""

from collections.abc import Iterator

from rankdoctor.model.report import LoadedFile

_DEEPEST = 40


def indented(files: tuple[LoadedFile, ...]) -> Iterator[tuple[int, LoadedFile]]:
    """Yield each file with its depth in the tree, under the file that needs it."""
    paths = {each.path for each in files}
    children: dict[str | None, list[LoadedFile]] = {}
    for each in files:
        children.setdefault(each.needed_by if each.needed_by in paths else None, []).append(each)
    while children:
        pending = [(0, each) for each in reversed(children.pop(None, []) or children.popitem()[1])]
        while pending:
            depth, file = pending.pop()
            yield min(depth, _DEEPEST), file
            pending += [(depth + 1, each) for each in reversed(children.pop(file.path or "", []))]
