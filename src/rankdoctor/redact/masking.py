"""Masks the credentials in a model, also where nothing marks them but that they were met elsewhere."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile

from rankdoctor.data.variables import is_allowed
from rankdoctor.model.report import Private
from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.arguments import first_own_argument, is_ordinary, masked_argument, unusual_strings
from rankdoctor.redact.detect.credentials import HARMLESS, holds_secret, masked_by_name, shaped, spans, without
from rankdoctor.redact.rewriting import Rewriter, parts

_HEAD = 6
"""The least length of a value that is looked for wherever else it occurs."""
_BETWEEN_WORDS = r"""[\s\0"',\\]*(?:- ["']?)?"""
"""What parts an option from its value in shell text, in a list of words, and in YAML."""


class Masker(Rewriter):
    """`env` is the environment of this process. Its credentials are masked wherever they occur.

    In text that is to be `shared`, so is any other variable of it that is not on the allow-list, where it is assigned.
    """

    def __init__(self, env: Mapping[str, str], shared: bool = False) -> None:
        super().__init__()
        private = {name: value for name, value in env.items() if shared and not is_allowed(name)}
        self._private = [
            (f"{name}=", value) for name, value in private.items() if len(value) >= 8 and not HARMLESS.match(value)
        ]
        self._shared = shared
        self._arguments: dict[Private, None] = {}
        self._guessed: set[str] = set()
        self._known: dict[str, set[str]] = {}
        self._heads: re.Pattern[str] | None = None
        self.learn(dict(env))

    def learn(self, model: object) -> None:
        """Note the credentials that a model gives away, so that they are known where nothing marks them."""
        for name, part in parts(model):
            if isinstance(part, list | tuple) and all(isinstance(each, str) for each in part):
                part = "\0".join(part)
            if isinstance(part, str):
                self._know(part[start:end] for start, end in spans(part))
                self._know([part] if name.isupper() and holds_secret(name, part) else [])

    def withhold(self, values: Iterable[Private]) -> None:
        """Note values that may be credentials. Since they may also be names, paths that hold them are left alone."""
        for each in values:
            if not each.after:
                if each.value not in self._known.get(each.value[:_HEAD], ()):
                    self._guessed.add(each.value)
                    self._know([each.value])
            elif self._shared:
                self._arguments[each] = None

    def _know(self, values: Iterable[str]) -> None:
        for value in values:
            # A short plain word would take innocent text with it.
            if len(value) >= (11 if value.isalpha() and value.islower() else _HEAD):
                self._known.setdefault(value[:_HEAD], set()).add(value)
                self._heads = None

    def text(self, text: str) -> str:
        return without(text, self.places(text))

    def places(self, text: str) -> list[tuple[int, int]]:
        """Return where each value that is to be masked starts and ends."""
        return [*spans(text), *self._met(text), *self._assigned(text), *self._given(text)]

    def words(self, words: list[str]) -> list[str]:
        safe = self.text("\0".join(words)).split("\0")
        if len(safe) != len(words):
            return super().words(words)
        for at, (before, word) in enumerate(zip(["", *words], words, strict=False)):
            # Here the word is one setting, and not shell text that begins with one, so spaces do not end its value.
            name, _, value = word.partition("=")
            is_setting = word.startswith("-") or before in ("env", "-x", "-e", "--env") or "=" in before
            if is_setting and " " in value and " " not in name and holds_secret(name, value):
                safe[at] = f"{name}={MASK}"
        return safe

    def unmistakable(self, word: str) -> str:
        """Less only what cannot be anything else, so that code stays valid and paths stay right."""
        whole = ((start, end) for start, end in self._met(word) if end - start >= 12)
        return without(word, [*shaped(word), *whole])

    def _assigned(self, text: str) -> Iterator[tuple[int, int]]:
        for start, value in self._private if "=" in text else ():
            if value in text:
                yield from (each.span(1) for each in re.finditer(f"{re.escape(start)}[\"']?({re.escape(value)})", text))

    def _given(self, text: str) -> Iterator[tuple[int, int]]:
        for each in self._arguments:
            if each.value[:3] in text and each.after in text:
                for lead in re.finditer(rf"(?<![\w-]){re.escape(each.after)}{_BETWEEN_WORDS}", text):
                    start = lead.end()
                    # The value may itself start with what can part two words.
                    start = next(
                        (at for at in range(lead.start() + len(each.after), start) if text.startswith(each.value, at)),
                        start,
                    )
                    if (end := _end_of(each.value, text, start)) and not re.match(r"\w", text[end : end + 1]):
                        yield start, end

    def _met(self, text: str) -> Iterator[tuple[int, int]]:
        if not self._known:
            return
        self._heads = self._heads or re.compile(f"(?=({'|'.join(map(re.escape, self._known))}))")
        for found in self._heads.finditer(text):
            start = found.start()
            for value in self._known[found[1]]:
                end = _end_of(value, text, start)
                if end and not (
                    value in self._guessed and re.search(r"[\w/]", text[start - 1 : start] + text[end : end + 1])
                ):
                    yield start, end


def _end_of(value: str, text: str, start: int) -> int | None:
    """Return where a value that starts here ends. A quotation may have been cut short in the middle of it."""
    end = start + sum(takewhile(bool, map(str.__eq__, value, text[start : start + len(value)])))
    if end - start == len(value) or (end > start and text.startswith(("...", "…"), end)):
        return end
    return None


def as_arguments(words: list[str]) -> list[str]:
    """Mask a program's words for the probe, whose arguments `ps` shows.

    Only ordinary values stay. Python code stays valid, and a script keeps its name.
    """
    known = Masker(os.environ)
    first = first_own_argument(words)
    result = []
    for at, (word, safe) in enumerate(zip(words, Masker({}).words(masked_by_name(words)), strict=True)):
        if word.endswith(".py") and "://" not in word:
            result.append(word)
        elif at >= first:
            result.append(masked_argument(known.unmistakable(safe), is_ordinary))
        elif at > 0 and re.fullmatch("-[A-Za-z]*c", words[at - 1]):
            result.append(known.unmistakable(without(word, unusual_strings(word))))
        else:
            result.append(known.unmistakable(safe))
    return result
