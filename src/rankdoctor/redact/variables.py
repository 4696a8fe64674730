"""Filters a snapshot's variables by allow-list. Of the others, it keeps only what the rules can tell apart."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from rankdoctor.data.variables import is_allowed
from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.model.questions import Setting
from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.credentials import holds_secret
from rankdoctor.redact.rewriting import Rewriter, parts

_ENVIRONMENTS = ("env", "own")
_ASSIGNED = re.compile(
    r"""(?m)^([ \t]*(?:export +)?([A-Z_][A-Z\d_]*)=["']?)([^$`"'\\\n;&|()]{4,}?)(?=["']?[ \t\r]*$)"""
)
"""A line of a stored file that only gives a variable a fixed value, as in a `.env` file."""
_NUMBER_OR_PATH = re.compile(r"[\d.,-]{0,8}|/[a-z][a-z\d_-]*(/.*)?")


class VariableFilter(Rewriter):
    """Keeps a variable that is not on the allow-list only if the rest of `model` names it, as when the job reads it.

    Its value is then kept only if it is a small number or a path, or appears in the rest of `model` anyway.
    """

    def __init__(self, model: object) -> None:
        super().__init__()
        self._other_text = "\0".join({part for _, part in parts(_Emptier().rewrite(model)) if isinstance(part, str)})
        self._named = set(re.findall(r"\w+", self._other_text))
        self._values: dict[tuple[str, str], str] = {}

    def field(self, owner: object, name: str, value: Any) -> Any:
        if name in _ENVIRONMENTS and isinstance(value, dict):
            return {each: self._value(each, text) for each, text in value.items() if self._is_kept(each)}
        return self.rewrite(_with_values(owner, name, value, self._value))

    def copy(self, value: Any) -> object:
        if not _are_settings(value):
            return super().copy(value)
        return tuple(
            each if kept == each.value else replace(each, value=kept, place=replace(each.place, text=""))
            for each in value
            if self._is_kept(each.name)
            for kept in [self._value(each.name, each.value)]
        )

    def _is_kept(self, name: str) -> bool:
        return is_allowed(name) or name in self._named

    def _value(self, name: str, value: str) -> str:
        if (name, value) not in self._values:
            shown = is_allowed(name) or _NUMBER_OR_PATH.fullmatch(value) or value in self._other_text
            if shown and not holds_secret(name, value):
                self._values[name, value] = value
            else:
                self._values[name, value] = UNKNOWN if UNKNOWN in value else MASK
        return self._values[name, value]


class _Emptier(Rewriter):
    """Removes the variables from a model, to leave the rest of its text."""

    def field(self, owner: object, name: str, value: Any) -> Any:
        if name in _ENVIRONMENTS and isinstance(value, dict):
            return {}
        return self.rewrite(_with_values(owner, name, value, lambda *_: ""))

    def copy(self, value: Any) -> object:
        return () if _are_settings(value) else super().copy(value)


def _with_values(owner: object, name: str, value: Any, replacement: Callable[[str, str], str]) -> Any:
    """Return a field's value. If it holds the text of files, replace the values that they assign."""

    def changed(text: str) -> str:
        return _ASSIGNED.sub(lambda found: found[1] + replacement(found[2], found[3]), text)

    if name == "texts" and isinstance(value, dict):
        return {path: changed(text) for path, text in value.items()}
    return changed(value) if isinstance(owner, Note) and name == "text" else value


def _are_settings(value: object) -> bool:
    """Return whether the value is a tuple of assignments from the shells' start-up files."""
    return isinstance(value, tuple) and bool(value) and isinstance(value[0], Setting)
