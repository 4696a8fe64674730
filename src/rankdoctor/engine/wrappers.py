"""Recognises a program that only starts another one, so that the job's real program cannot be examined."""

from functools import cache
from itertools import pairwise

from msgspec import Struct

from rankdoctor.data import load
from rankdoctor.model.questions import Facts
from rankdoctor.text.words import name_of


class _Table(Struct, forbid_unknown_fields=True):
    source: str
    names: str
    modules: str
    starts: dict[str, str]


@cache
def _table() -> _Table:
    return load("wrappers", _Table)


def wrapper_reason(facts: Facts, words: list[str]) -> str | None:
    """Return why the real program is hidden behind this one, or None if this is the real one or does not exist."""
    program = facts.program
    module = next((name for option, name in pairwise(words[:6]) if option == "-m"), None)
    if facts.python and module in _table().modules.split():
        return f"`-m {module}` is a wrapper that checks do not follow"
    if program is None or program.kind in ("absent", "denied", "headless", "python"):
        return None
    if program.kind == "unknown":
        return "its file cannot be read"
    if program.kind == "script":
        return "it is a script that is not Python"
    if program.mpi_launcher or name_of(program.word) in _table().names.split():
        return "it is a wrapper that checks do not follow"
    if starts := _table().starts.get(" ".join([name_of(program.word), *words[1:2]])):
        return f"it starts {starts}"
    if facts.wrapped:
        return f"it seems to be a wrapper around `{facts.wrapped}`"
    if program.interpreter and program.interpreter.kind not in ("absent", "denied", "python"):
        return f"its interpreter `{program.interpreter.word}` is a wrapper"
    return None
