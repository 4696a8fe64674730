"""What a repository says about its own files: `rankdoctor.toml`, `pyproject.toml`, and comments in a job file."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

import msgspec
import msgspec.toml

from rankdoctor.data.site import site_path
from rankdoctor.launch.grammar import UsageError
from rankdoctor.model.report import Finding
from rankdoctor.text.source import Source

_COMMENT = re.compile(r"#\s*rankdoctor:\s*ignore(-file)?(?:\[([^\]\n]*)\])?")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    per_file_ignores: dict[str, tuple[str, ...]] = {}
    strict: bool = False


class Project:
    """A repository's lint settings. Each file uses the nearest settings file above it."""

    def __init__(self, rules: Collection[str]) -> None:
        self._rules = rules
        self.files: list[str] = []
        """The settings files that were read."""
        self._found: dict[str, tuple[str, Settings]] = {}
        self._without_excludes: set[str] = set()
        """The directories, as they were written, whose settings exclude nothing."""

    def excludes(self, path: str) -> bool:
        directory, _, name = path.rpartition("/")
        is_plain = name not in ("", ".", "..")
        if is_plain and directory in self._without_excludes:
            return False
        relative, settings = self._settings_for(path)
        if is_plain and directory and not settings.exclude:
            self._without_excludes.add(directory)
        return any(_matches(relative, pattern) for pattern in settings.exclude)

    def ignored(self, path: str) -> set[str]:
        relative, settings = self._settings_for(path)
        by_file = (rules for pattern, rules in settings.per_file_ignores.items() if _matches(relative, pattern))
        return set(settings.ignore).union(*by_file)

    def is_strict(self, path: str) -> bool:
        return self._settings_for(path)[1].strict

    def _settings_for(self, path: str) -> tuple[str, Settings]:
        path = os.path.abspath(path)
        root, settings = self._nearest(os.path.dirname(path))
        return path.removeprefix(root).lstrip("/"), settings

    def _nearest(self, directory: str) -> tuple[str, Settings]:
        if directory not in self._found:
            own = self._read(f"{directory}/rankdoctor.toml") or self._read(f"{directory}/pyproject.toml")
            is_top = directory == "/" or os.path.exists(f"{directory}/.git")
            self._found[directory] = (
                (directory, own or Settings()) if own or is_top else self._nearest(os.path.dirname(directory))
            )
        return self._found[directory]

    def _read(self, path: str) -> Settings | None:
        if not os.path.isfile(path) or path == site_path():
            return None
        self.files.append(path)
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read()
            is_shared = path.endswith("pyproject.toml")
            if is_shared and "rankdoctor" not in text:
                return None
            table = msgspec.toml.decode(text)
            table = table.get("tool", {}).get("rankdoctor", None if is_shared else table)
            settings = msgspec.convert(table, Settings | None)
        except (OSError, msgspec.MsgspecError) as error:
            raise UsageError(f"{path}: {error}") from None
        named = [*settings.ignore, *(r for rs in settings.per_file_ignores.values() for r in rs)] if settings else []
        if unknown := [name for name in named if name not in self._rules]:
            raise UsageError(f"{path}: there is no rule {unknown[0]!r}; see `rankdoctor rules`")
        return settings


def is_silenced(finding: Finding, source: Source) -> bool:
    """Tell whether a comment silences a finding: on one of its lines, on the line above, or for the whole file."""
    if "rankdoctor:" not in source.text:
        return False
    is_elsewhere = finding.location is None or finding.location.path != source.path
    places = finding.evidence if is_elsewhere else [finding.location]
    lines = {each.line for each in places if each and each.path == source.path}
    comments = (c for c in _COMMENT.finditer(source.text) if c[2] is None or finding.rule in re.split(r"[\s,]+", c[2]))
    return any(each[1] or lines & _covered_lines(source, each.start()) for each in comments)


def _covered_lines(source: Source, offset: int) -> set[int]:
    """Return the lines that a comment applies to: its own or, if it stands alone, the next, with continuations."""
    lines, place = source.text.split("\n"), source.locate(offset)
    first = last = place.line + (not lines[place.line - 1][: place.column - 1].strip())
    while first > 1 and lines[first - 2].rstrip().endswith("\\"):
        first -= 1
    while last < len(lines) and lines[last - 1].rstrip().endswith("\\"):
        last += 1
    return set(range(first, last + 1))


def _matches(path: str, pattern: str) -> bool:
    """Tell whether a pattern names a path or one of its directories. A pattern with no slash matches at any depth."""
    parts, pattern = path.split("/"), pattern.removeprefix("./").rstrip("/")
    starts = ("/".join(parts[:end]) for end in range(1, len(parts) + 1))
    return any(fnmatchcase(each, pattern.lstrip("/")) for each in (starts if "/" in pattern else parts))
