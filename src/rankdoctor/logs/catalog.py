"""The catalog holds every pattern that `explain` looks for.

Parsing the TOML files takes longer than explaining a pasted error, so the catalog is cached in the user's cache
directory.
"""

import fnmatch
import os
import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

from rankdoctor.data import advice, log_marks
from rankdoctor.data import signatures as schema
from rankdoctor.data.log_marks import Hint, Mark
from rankdoctor.data.signatures import BadSignatures, Cause, Signature, terms
from rankdoctor.logs import sieve

compiled = cache(re.compile)
_KEY_LENGTH = 5


class Pattern(Struct, frozen=True, array_like=True):
    text: str
    words: tuple[str, ...]
    owner: int
    """This indexes the signatures followed by the marks, as if they were one list."""


class Catalog(Struct, frozen=True, dict=True):
    stamp: str
    signatures: list[Signature]
    marks: tuple[Mark, ...]
    hints: tuple[Hint, ...]
    conclusions: dict[str, Signature]
    patterns: list[Pattern]
    advice: advice.Advice

    def by_id(self) -> dict[str, Signature]:
        return self.conclusions | {each.id: each for each in self.signatures}

    def matching(self, text: str) -> set[int]:
        """Return the indexes of the patterns that match a short text."""
        lowered = text.lower()
        starts = {lowered[at : at + _KEY_LENGTH] for at in range(len(lowered))}
        by_start = self._words_by_start
        words = (each for start in (by_start.keys() & starts) | {""} for each in by_start[start])
        found = {number for word, number in words if word in lowered}
        return {number for number in found if compiled(self.patterns[number].text).search(text)}

    @cached_property
    def _words_by_start(self) -> dict[str, list[tuple[str, int]]]:
        """Return each word with its pattern's index, by its first characters. Shorter words are under ""."""
        by_start: dict[str, list[tuple[str, int]]] = {"": []}
        for number, pattern in enumerate(self.patterns):
            for word in pattern.words:
                by_start.setdefault(word[:_KEY_LENGTH] if len(word) >= _KEY_LENGTH else "", []).append((word, number))
        return by_start

    def owner(self, pattern: Pattern) -> Signature | Mark:
        """Return the signature or mark that the pattern belongs to."""
        mark_index = pattern.owner - len(self.signatures)
        return self.signatures[pattern.owner] if mark_index < 0 else self.marks[mark_index]


def catalog() -> Catalog:
    """Return the catalog, from the cache if no source file has changed. Raises BadSignatures."""
    files = tuple(schema.signature_files())
    tables = [Path(log_marks.__file__), Path(advice.__file__)]
    tables += [path.with_suffix(".toml") for path in tables]
    tables.append(tables[0].with_name("exit_reports.toml"))
    sources = [*files, *tables, Path(schema.__file__), Path(sieve.__file__), Path(__file__)]
    try:
        stamp = " ".join(f"{zlib.crc32(path.read_bytes()):x}" for path in sources)
    except OSError as error:
        raise BadSignatures(f"{error.filename}: {error.strerror}") from None
    return _load_or_build(files, stamp)


@lru_cache(1)
def _load_or_build(files: tuple[Path, ...], stamp: str) -> Catalog:
    path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rankdoctor", "signatures.msgpack")
    with suppress(OSError, msgspec.DecodeError):
        if (cached := msgspec.msgpack.decode(path.read_bytes(), type=Catalog)).stamp == stamp:
            return cached
    from rankdoctor.text.atomic_write import replacing

    built = _build(files, stamp)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(msgspec.msgpack.encode(built))
    return built


def _build(files: tuple[Path, ...], stamp: str) -> Catalog:
    by_id: dict[str, Signature] = {}
    of_site: list[tuple[Signature, Path]] = []
    for path in files:
        for signature in schema.read_signatures(path):
            if path.parent != files[0].parent:
                _validate(signature, path)
                of_site.append((signature, path))
            by_id[signature.id] = signature
    signatures, marks, wordings = list(by_id.values()), log_marks.read_marks(), advice.read_advice()
    for signature, path in of_site:
        if unknown := unknown_names(signature, wordings, by_id):
            raise BadSignatures(f"{path}: {signature.id}: no trait, signature or cause is named {unknown[0]!r}")
    owners: list[Signature | Mark] = [*signatures, *marks.mark]
    patterns = [Pattern(text, sieve.words(text), n) for n, owner in enumerate(owners) for text in owner.patterns]
    conclusions = {each.id: each for each in marks.conclusion}
    return Catalog(stamp, signatures, marks.mark, marks.hint, conclusions, patterns, wordings)


def unknown_names(signature: Signature, wordings: advice.Advice, ids: Collection[str]) -> list[str]:
    """Return the names in a signature's conditions and list of candidates that refer to nothing."""
    causes = [each for each in signature.candidates if isinstance(each, Cause)]
    conditions = [each.when for each in signature.variants] + [f"{each.when}, {each.likelier}" for each in causes]
    known = [*wordings.traits, *advice.RANK_FACTS, *ids]
    names = [name for condition in conditions for _, group in terms(condition) for name in group]
    unknown = [name for name in names if not fnmatch.filter(known, name)]
    return unknown + [each for each in signature.candidates if isinstance(each, str) and each not in wordings.causes]


def _validate(signature: Signature, path: Path) -> None:
    """Check that a site's signature compiles and matches its examples. Tests check the built-in ones."""
    of_variants = [text for variant in signature.variants for text in variant.match.values()]
    for text in (*signature.patterns, *signature.details, *of_variants):
        try:
            pattern = compiled(text)
        except re.error as error:
            raise BadSignatures(f"{path}: {signature.id}: {text!r} is not a regular expression: {error}") from None
        lines = (line for example in signature.examples for line in example.splitlines())
        if text in signature.patterns and not any(map(pattern.search, lines)):
            raise BadSignatures(f"{path}: {signature.id}: {text!r} matches none of its examples")
