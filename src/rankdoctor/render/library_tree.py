"""Arranges a Setup's libraries as a tree."""

from collections.abc import Iterator

from rankdoctor.model.report import LoadedFile

_DEEPEST = 40


def indented(files: tuple[LoadedFile, ...]) -> Iterator[tuple[int, LoadedFile]]:
    """Each file with its depth, under the one that needs it."""
    paths = {each.path for each in files}
    under: dict[str | None, list[LoadedFile]] = {}
    for each in files:
        under.setdefault(each.needed_by if each.needed_by in paths else None, []).append(each)
    while under:
        left = [(0, each) for each in reversed(under.pop(None, []) or under.popitem()[1])]
        while left:
            depth, file = left.pop()
            yield min(depth, _DEEPEST), file
            left += [(depth + 1, each) for each in reversed(under.pop(file.path or "", []))]
