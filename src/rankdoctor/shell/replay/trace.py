"""Finds out which line, module or activation gave a variable its value.

A traced replay calls `__rd_at` before each statement. That function logs what has changed since the last call, using
only shell built-ins. Only search paths are logged with their values, so no credential is logged.
"""

from collections.abc import Sequence
from posixpath import normpath
from typing import NamedTuple

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")
_MODULES = "LOADEDMODULES"
_END = "@rankdoctor-end@"


class Statement(NamedTuple):
    text: str
    path: str | None
    """None for text from the command line."""
    line: int
    column: int
    program: str
    """Its first word, which names it where its arguments are not shown."""


class Origin(NamedTuple):
    """A statement that changed a variable."""

    name: str
    statement: Statement
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    """`added` and `removed` are the entries of a search path."""
    modules: tuple[str, ...] = ()
    """The environment modules that it loaded, with their versions and what they depend on."""


def prelude(watched: Sequence[str]) -> list[str]:
    """Return the shell text that defines `__rd_at NUMBER NAMES`.

    NAMES are the variables that the statement assigns. The function preserves `$?`.
    """
    listed = "|".join((*SEARCH_PATHS, _MODULES))
    names = " ".join((_MODULES, *SEARCH_PATHS, *watched))
    changes = (
        'eval "__rd_new=\\${$__rd_name-} __rd_old=\\${__rd_was_$__rd_name-}"; '
        '[ "$__rd_new" = "$__rd_old" ] && continue; eval "__rd_was_$__rd_name=\\$__rd_new"; '
        f'case $__rd_name in {listed}) case :$__rd_new: in *:"${{__rd_old:-{_END}}}":*) '
        '__rd_new=+${__rd_new%%"$__rd_old"*}:${__rd_new#*"$__rd_old"};; *) __rd_new==$__rd_new;; esac;; '
        f'*) __rd_new==;; esac; __rd_log="$__rd_log$__rd_here $__rd_name $__rd_new{_END}"'
    )
    return [
        "__rd_log= __rd_here= __rd_own=",
        f'__rd_at() {{ __rd_status=$? __rd_next=$1 __rd_names=${{2-}}; eval "set -- {names} $__rd_own"; '
        f'for __rd_name in "$@"; do {changes}; done; '
        "__rd_here=$__rd_next __rd_own=$__rd_names; return $__rd_status; }",
        "trap '__rd_note stopped \"$__rd_here\"' EXIT",
    ]


def statement_at(number: str, statements: Sequence[Statement]) -> Statement | None:
    return statements[int(number)] if number.isdecimal() and int(number) < len(statements) else None


def origins(log: str, statements: Sequence[Statement]) -> list[Origin]:
    """Parse the trace log into the changes of each variable, in the order in which the statements ran."""
    found: list[Origin] = []
    now: dict[str, list[str]] = {}
    modules: dict[str, tuple[str, ...]] = {}
    for number, name, value in (entry.split(" ", 2) for entry in log.split(_END) if entry.count(" ") > 1):
        before = now.get(name, [])
        listed = [each if name == _MODULES else normpath(each) for each in value[1:].split(":") if each]
        now[name] = [*before, *listed] if value.startswith("+") else listed
        # A directory that is added again has moved in the search order, which may be what matters.
        added = tuple(each for each in listed if value.startswith("+") or each not in before)
        if name == _MODULES:
            modules[number] = added
        elif statement := statement_at(number, statements):
            removed = tuple(each for each in before if each not in now[name])
            found.append(Origin(name, statement, added, removed, modules.get(number, ())))
    return found
