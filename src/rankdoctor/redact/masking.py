"""Masks the credentials in a model. One that is recognised in one place is masked everywhere."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import takewhile

from rankdoctor.data.variables import is_allowed
from rankdoctor.model.report import Private
from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.arguments import first_own_argument, is_ordinary, masked_argument, unusual_strings
from rankdoctor.redact.detect.credentials import HARMLESS, holds_secret, masked_by_name, shaped, spans, without
from rankdoctor.redact.rewriting import Rewriter, parts

_PREFIX_LENGTH = 6
"""The minimum length of a value that is searched for elsewhere. Values are indexed by a prefix of this length."""
_BETWEEN_WORDS = r"""[\s\0"',\\]*(?:- ["']?)?"""
"""What separates an option from its value in shell text, in a list of words, and in YAML."""


class Masker(Rewriter):
    """Masks credentials. Those in `env`, the environment of this process, are masked wherever they occur.

    If the text is to be `shared`, assignments of the other variables in `env` are masked too, unless the variable is on
    the allow-list.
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
        self._prefixes: re.Pattern[str] | None = None
        self._spans = cache(lambda text: tuple(spans(text)))  # A text is learnt from, and then masked.
        self.learn(dict(env))

    def learn(self, model: object) -> None:
        """Record the credentials in a model, so that they are also masked where no name or shape marks them."""
        for name, part in parts(model):
            if isinstance(part, list | tuple) and all(isinstance(each, str) for each in part):
                part = "\0".join(part)
            if isinstance(part, str):
                self._remember(part[start:end] for start, end in self._spans(part))
                if name.isupper() and holds_secret(name, part):
                    self._remember([part])

    def withhold(self, values: Iterable[Private]) -> None:
        """Record values that may be credentials. They may also be names, so paths that contain them are left alone."""
        for each in values:
            if not each.after:
                if each.value not in self._known.get(each.value[:_PREFIX_LENGTH], ()):
                    self._guessed.add(each.value)
                    self._remember([each.value])
            elif self._shared:
                self._arguments[each] = None

    def _remember(self, values: Iterable[str]) -> None:
        for value in values:
            # Masking a short plain word everywhere would damage innocent text.
            if len(value) >= (11 if value.isalpha() and value.islower() else _PREFIX_LENGTH):
                self._known.setdefault(value[:_PREFIX_LENGTH], set()).add(value)
                self._prefixes = None

    def text(self, text: str) -> str:
        return without(text, self.places(text))

    def places(self, text: str) -> list[tuple[int, int]]:
        """Return where each value that is to be masked starts and ends."""
        known = self._known_spans(text)
        return [*self._spans(text), *known, *self._assigned_spans(text), *self._argument_spans(text)]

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
        """Mask only what is certainly a credential, so that code stays valid and paths stay correct."""
        whole = ((start, end) for start, end in self._known_spans(word) if end - start >= 12)
        return without(word, [*shaped(word), *whole])

    def _assigned_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Find the values of this process's private variables, where the text assigns them."""
        if "=" not in text:
            return
        for start, value in self._private:
            if value in text:
                yield from (each.span(1) for each in re.finditer(f"{re.escape(start)}[\"']?({re.escape(value)})", text))

    def _argument_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Find the job's private argument values, where they follow their option or preceding word."""
        for each in self._arguments:
            if each.value[:3] in text and each.after in text:
                for lead in re.finditer(rf"(?<![\w-]){re.escape(each.after)}{_BETWEEN_WORDS}", text):
                    start = lead.end()
                    # The value may itself start with a separator character.
                    start = next(
                        (at for at in range(lead.start() + len(each.after), start) if text.startswith(each.value, at)),
                        start,
                    )
                    if (end := _end_of(each.value, text, start)) and not re.match(r"\w", text[end : end + 1]):
                        yield start, end

    def _known_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Find each occurrence of a recorded credential."""
        if not self._known:
            return
        self._prefixes = self._prefixes or re.compile(f"(?=({'|'.join(map(re.escape, self._known))}))")
        for found in self._prefixes.finditer(text):
            start = found.start()
            for value in self._known[found[1]]:
                end = _end_of(value, text, start)
                if end and not (
                    value in self._guessed and re.search(r"[\w/]", text[start - 1 : start] + text[end : end + 1])
                ):
                    yield start, end


def _end_of(value: str, text: str, start: int) -> int | None:
    """Return the end of `value` if it occurs at `start`, even if a quotation has cut it short, or else None."""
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
