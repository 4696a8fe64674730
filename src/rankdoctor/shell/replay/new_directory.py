"""Follows a script into a directory that one of its skipped `mkdir` lines makes.

The replay cannot enter it, so it stays where it is and keeps the directory's path in a variable. A path that leads out
of the directory, such as `../app`, is resolved against that variable.
"""

import posixpath
import re

from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.text.words import Argv, name_of

# A variable can expand to no word or to several, which the shell's own command must then judge.
_UNLESS_ONE_WORD = '[ $# = 2 ] || { __rd_made=; "$@"; return; }; '
FUNCTIONS = (
    # Prints its argument as seen from the new directory, if it leads out of that.
    '__rd_from() { case ${__rd_made:+in}:${1-} in in:..|in:../*) ;; *) printf %s "${1-}"; return;; esac; '
    '__rd_up=$__rd_made __rd_rest=$1/; while [ ! -d "$__rd_up/" ] && [ "${__rd_rest#../}" != "$__rd_rest" ]; do '
    "__rd_up=${__rd_up%/*} __rd_rest=${__rd_rest#../}; done; "
    '__rd_up=$__rd_up/$__rd_rest; printf %s "${__rd_up%/}"; }',
    # Runs `cd` or `pushd` for a directory that the script has made. The part that exists is kept free of links.
    f"__rd_into() {{ {_UNLESS_ONE_WORD}"
    '__rd_up=$(__rd_from "$2"); case $__rd_up in /*) ;; *) __rd_up=${__rd_made:-$PWD}/$__rd_up;; esac; '
    '__rd_made=; "$1" "$__rd_up" 2>/dev/null && return; while [ ! -d "$__rd_up/" ]; do '
    "case ${__rd_up##*/} in ''|.) ;; *) __rd_made=/${__rd_up##*/}$__rd_made;; esac; __rd_up=${__rd_up%/*}; done; "
    '__rd_made=$(cd "$__rd_up/" && pwd -P)$__rd_made; }',
    # Runs `cd` or `pushd` for any other directory. One inside the new directory is not known to exist.
    f'__rd_leave() {{ {_UNLESS_ONE_WORD}__rd_up=$(__rd_from "$2"); __rd_made=; "$1" "$__rd_up"; }}',
)
FORGET = "__rd_made="
REPORT = '__rd_note inside "${__rd_made-}"'

_MOVES = re.compile(r"(-D|-C|--?(chdir|wd|wdir|pwd|cwd|workdir|container-workdir))(=.*)?|-D.+")
_STARTS_ELSEWHERE = ("ssh", "pdsh", "clush", "docker", "podman", "kubectl", "enroot", "sudo")


def seen_from_it(word: str) -> str:
    """Return shell text that gives a word's path as the script would find it."""
    return f'"$(__rd_from {word})"'


def directory_at_launch(notes: list[Note]) -> str | None:
    """Return the new directory in which a launch line runs.

    It is empty if the script has left the directory again, and None if that is not known or the hosts disagree.
    """
    found = {note.subject for note in notes if note.kind == "inside"}
    return found.pop() if len(found) == 1 else None


def keeps_directory(words: Argv) -> bool:
    """Tell whether a launch line's relative paths are all meant from the shell's own directory."""
    return not any(_MOVES.fullmatch(word) or name_of(word) in _STARTS_ELSEWHERE for word in words)


def resolved(word: str, directory: str) -> str:
    """Return a word, or an option with its value, with an absolute path in place of one that starts with `..`."""
    found = re.fullmatch(r"(--?[\w-]+=)?(\.\.(/\S*)?)", word)
    if not found or UNKNOWN in word:
        return word
    return (found[1] or "") + posixpath.normpath(posixpath.join(directory, found[2]))
